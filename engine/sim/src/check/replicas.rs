//! What replicas decide, run and write, checked as it happens.

use std::collections::{BTreeMap, VecDeque};

use chelate_core::{Group, ReplicaId, ReplicaSet, Slot, Time};
use chelate_protocols::ledger::parse_record;

use super::Run;
use crate::violation::ensure;
use crate::{Property, Violation};

pub(super) struct Replicas {
    /// The commands that have run for good, by position.
    pub order: Vec<Run>,
    slots: BTreeMap<Slot, (Time, Vec<u8>)>,
    each: Vec<Replica>,
    writes: BTreeMap<Slot, Vec<Write>>,
    disks_needed: usize,
}

#[derive(Clone, Default)]
struct Replica {
    decided: Slot,
    speculated: VecDeque<Run>,
}

struct Write {
    replica: ReplicaId,
    bundle: Vec<u8>,
    durable_at: Time,
}

impl Replicas {
    pub fn new(group: &Group, has_disks: bool) -> Self {
        let quorums = group.quorums;
        Self {
            order: Vec::new(),
            slots: BTreeMap::new(),
            each: vec![Replica::default(); quorums.n],
            writes: BTreeMap::new(),
            disks_needed: if has_disks { quorums.intersecting().min(quorums.live()) } else { 0 },
        }
    }

    pub fn ran(&mut self, replica: ReplicaId, run: Run, is_final: bool) -> Result<(), Violation> {
        if is_final {
            // All that it ran before is final too, though its observer is told later.
            self.settle(replica, run.context.slot)?;
            return self.place(replica, run);
        }
        self.each[replica.index()].speculated.push_back(run);
        Ok(())
    }

    pub fn undid(&mut self, replica: ReplicaId) -> Result<(), Violation> {
        let undone = self.each[replica.index()].speculated.pop_back();
        ensure!(undone.is_some(), Finality, "replica {} undid a final command", replica.0);
        Ok(())
    }

    pub fn decided(
        &mut self,
        replica: ReplicaId,
        slot: Slot,
        time: Time,
        bundle: Vec<u8>,
    ) -> Result<(), Violation> {
        let who = replica.0;
        let before = std::mem::replace(&mut self.each[replica.index()].decided, slot);
        ensure!(slot > before, Agreement, "replica {who} decided slot {slot} after {before}");
        let ran_here = self.order.binary_search_by_key(&slot, |run| run.context.slot).is_ok();
        ensure!(
            !(bundle.is_empty() && ran_here),
            Finality,
            "slot {slot} is a no-op at replica {who}, yet a command was applied in it"
        );
        let decision = (time, bundle);
        let first = self.slots.entry(slot).or_insert_with(|| decision.clone());
        ensure!(*first == decision, Agreement, "replica {who} decided slot {slot} differently");
        self.settle(replica, slot)
    }

    pub fn wrote(
        &mut self,
        replica: ReplicaId,
        record: &[u8],
        durable_at: Time,
    ) -> Result<(), Violation> {
        let (slot, entry) = parse_record(record).map_err(|reason| {
            let detail = format!("replica {} wrote a record that is {reason:?}", replica.0);
            Violation::new(Property::Durability, detail)
        })?;
        let write = Write { replica, bundle: entry.bundle.into(), durable_at };
        self.writes.entry(slot).or_default().push(write);
        Ok(())
    }

    /// Checks that what the slot came to hold was on enough disks when a client accepted it.
    pub fn check_durable(&self, slot: Slot, accepted: Time) -> Result<(), Violation> {
        let mut holders = ReplicaSet::default();
        for write in self.writes.get(&slot).into_iter().flatten() {
            // A record has the client's tags after the bundle, and a decision does not.
            let is_it = self.slots.get(&slot).is_some_and(|(_, it)| write.bundle.starts_with(it));
            if is_it && write.durable_at <= accepted {
                holders.insert(write.replica);
            }
        }
        let (found, needed) = (holders.len(), self.disks_needed);
        ensure!(
            found >= needed,
            Durability,
            "a reply of slot {slot} was accepted with the slot on {found} disks, not {needed}"
        );
        Ok(())
    }

    fn settle(&mut self, replica: ReplicaId, slot: Slot) -> Result<(), Violation> {
        while let Some(run) =
            self.each[replica.index()].speculated.pop_front_if(|run| run.context.slot <= slot)
        {
            self.place(replica, run)?;
        }
        Ok(())
    }

    fn place(&mut self, replica: ReplicaId, run: Run) -> Result<(), Violation> {
        let (who, position) = (replica.0, run.position as usize);
        if position == self.order.len() {
            let before = self.order.last().map_or(Time(0), |last| last.context.time);
            ensure!(run.context.time >= before, MonotonicTime, "{run:?} follows {before:?}");
            self.order.push(run);
        }
        let agreed = self.order.get(position);
        ensure!(agreed == Some(&run), Agreement, "replica {who} ran {run:?}, not {agreed:?}");
        Ok(())
    }
}
