//! SwitchBFT's replica.

use std::sync::Arc;

use chelate_core::wire::{Bundle, Entry, Flags, Frame, Header, Kind};
use chelate_core::{
    Backoff, Count, Digest, Fingerprint, Group, Node, NodeId, Reject, ReplicaId, Service, Sink,
    Slot, Time,
};

use crate::elements::{Intake, NoOps, Pace, REPAIR_REACH, Repair, TurnBatch};
use crate::ledger::{Attestor, Ledger, Voice, weight};

pub(super) struct Replica {
    group: Arc<Group>,
    ledger: Ledger,
    intake: Intake<Stamp>,
    batch: TurnBatch,
    repair: Repair,
    no_ops: NoOps,
    pace: Pace,
    /// The oldest position that was told and is not final.
    oldest_vote: Slot,
    idle: Backoff,
}

/// What the switch says of a slot.
struct Stamp {
    slot: Slot,
    time: Time,
    digest: Digest,
}

impl Node for Replica {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let Header { kind, slot, mark, .. } = frame.header;
        match kind {
            // Only the switch makes these four, and it lets nobody else's through.
            Kind::ORDERED => return self.on_ordered(frame),
            Kind::FINAL => self.no_ops.decide(slot, mark, &mut self.ledger),
            Kind::TAIL => self.no_ops.hear_of(mark),
            // Rules 6 and 7.
            Kind::NO_OP => {
                if self.no_ops.learn(slot, mark, &mut self.ledger, sink) {
                    self.ledger.owe_replies();
                }
            }
            Kind::QUERY => return self.on_query(frame, sink),
            _ => return self.ledger.on_frame(frame, sink),
        }
        self.repair.hear_of(slot);
        Ok(())
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        self.batch.count(sink);
        self.check_arrivals(sink);
        self.recover(sink);

        // The switch would drop a reply that is behind on no-ops, so none is made.
        let held = self.ledger.log().held();
        let voice = Voice { last_no_op: self.no_ops.last(), ..Voice::default() };
        self.ledger.advance(if self.no_ops.is_complete() { held } else { Slot(0) }, voice, sink);

        self.vote(sink);
        // Rule 8.
        if sink.expired(&mut self.idle) {
            sink.send(NodeId::SWITCH, Header::new(Kind::POLL, Slot(0)), &[]);
        }
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.ledger.fingerprint()
    }
}

impl Replica {
    pub fn new(group: &Arc<Group>, me: ReplicaId, service: Service) -> Self {
        Self {
            group: group.clone(),
            ledger: Ledger::new(group, me, service, Attestor::Controller),
            intake: Intake::new(group),
            batch: TurnBatch::default(),
            repair: Repair::new(&group.limits),
            no_ops: NoOps::new(&group.limits),
            pace: Pace::new(&group.limits),
            oldest_vote: Slot(0),
            idle: Backoff::new(group.limits.retry),
        }
    }

    /// Rule 2. The frame's sender is the row's, whichever peer supplied the bundle.
    #[inline]
    fn on_ordered(&mut self, frame: &Frame<'_>) -> Result<(), Reject> {
        let Header { slot, mark, time, digest, .. } = frame.header;
        self.repair.hear_of(slot);
        self.no_ops.hear_of(mark);
        self.idle.reset();
        if self.ledger.log().is_hole(slot) {
            let bundle = Bundle::parse_from(frame.client()?, frame.body, &self.group)?;
            self.batch.add(&bundle);
            self.intake.push(Stamp { slot, time, digest }, &bundle);
        }
        Ok(())
    }

    /// Rule 2.
    #[inline]
    fn check_arrivals(&mut self, sink: &mut Sink<'_>) {
        self.intake.drain(|stamp, bundle, digest| {
            if digest == stamp.digest {
                self.ledger.store(
                    stamp.slot,
                    Entry { time: stamp.time, ends_batch: false, bundle },
                    digest,
                    sink,
                );
            } else {
                sink.reject(Reject::WrongDigest);
            }
        });
    }

    /// Rule 5, for a peer.
    fn on_query(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let (peer, Header { slot: first, mark: last, .. }) = (frame.replica()?, frame.header);
        // The window can still cover slots that lie behind a stable snapshot.
        if first <= self.ledger.log().base() {
            sink.send(peer, Header { kind: Kind::GONE, ..frame.header }, &[]);
        }
        // What the peer lost may have come in this very turn.
        self.check_arrivals(sink);
        for slot in (first - 1).through(last).take(REPAIR_REACH as usize) {
            if let Some(entry) = self.ledger.log().get(slot) {
                // The switch answers for a no-op in place of this empty frame.
                let header =
                    Header { requests: weight(&entry) as u16, ..Header::new(Kind::SUPPLY, slot) };
                sink.send(peer, header, &[entry.bundle]);
            }
        }
        Ok(())
    }

    /// Rule 5, for this replica.
    #[inline]
    fn recover(&mut self, sink: &mut Sink<'_>) {
        let query = Header::new(Kind::QUERY, Slot(0));
        if let Some(no_op) = self.no_ops.poll(&mut self.ledger, sink) {
            sink.send(NodeId::REPLICAS, Header { slot: no_op, mark: no_op, ..query }, &[]);
            sink.count(Count::Repairs, 1);
        }
        if let Some(hole) = self.repair.poll(&self.ledger, NodeId::REPLICAS, query, sink) {
            sink.send(
                NodeId::SWITCH,
                Header { flags: Flags::MISSING, ..Header::new(Kind::POSITION, hole) },
                &[],
            );
        }
    }

    /// Rule 3: bare votes, which are what the switch answers with "final".
    #[inline]
    fn vote(&mut self, sink: &mut Sink<'_>) {
        let (held, decided) = (self.ledger.log().held(), self.ledger.decided());
        let Some(flags) = self.pace.poll(held, decided, self.ledger.is_urgent(), sink) else {
            return;
        };
        // Replicas that take turns in the lead never find a quorum for their newest position.
        if self.oldest_vote <= decided {
            self.oldest_vote = held;
        } else if flags.has(Flags::AGAIN) && self.oldest_vote < held {
            sink.send(NodeId::SWITCH, Header::new(Kind::POSITION, self.oldest_vote), &[]);
        }
        sink.send(NodeId::SWITCH, Header::new(Kind::POSITION, held), &[]);
    }
}
