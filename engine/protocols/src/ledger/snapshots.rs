//! A replica's own snapshots: when to take one, and writing and hashing it a step a turn.
//!
//! A snapshot is the totals, the sessions, the state machine's bytes, and the history's digest. One
//! is begun when its slot runs, which may be speculatively, and is attested once that slot is final.

use std::collections::VecDeque;

use chelate_core::{Digest, Output, Slot};

use super::executor::Executor;
use super::{History, Link};
use crate::elements::Claim;

/// How much of a snapshot is written, or hashed, in one turn.
const STEP_BYTES: usize = 128 << 10;

struct Snapshot {
    slot: Slot,
    /// What the log had grown to, in all, at that slot.
    log_bytes: u64,
    /// The length without the history's digest, so far.
    state_len: usize,
    bytes: Vec<u8>,
    stage: Stage,
}

enum Stage {
    Writing,
    Written,
    Hashing,
    Attested(Claim),
}

impl Snapshot {
    fn claim(&self) -> Option<Claim> {
        match self.stage {
            Stage::Attested(claim) => Some(claim),
            _ => None,
        }
    }

    fn write_step(&mut self, executor: &mut Executor) {
        let stepped =
            executor.service.machine().stepped().expect("only such a machine is left writing");
        if stepped.step(STEP_BYTES, &mut Output::new(&mut self.bytes)) {
            self.stage = Stage::Written;
        }
        self.state_len = self.bytes.len();
    }
}

#[derive(Default)]
pub(super) struct Snapshots {
    /// Oldest first. Only the last can be [`Stage::Writing`].
    kept: VecDeque<Snapshot>,
    hasher: blake3::Hasher,
    spare: Vec<Vec<u8>>,
}

impl Snapshots {
    /// Begins a snapshot at the checkpoint that has just run, if the log has grown by `least_bytes`
    /// and by the size of the last snapshot. Every replica decides alike.
    pub fn on_checkpoint(&mut self, executor: &mut Executor, least_bytes: u64) {
        let totals = executor.totals;
        let grown = totals.log_bytes - self.kept.back().map_or(0, |last| last.log_bytes);
        if grown < least_bytes {
            return;
        }
        if let Some(last) = self.kept.back_mut() {
            // How far the writing has come differs between replicas, so it must not decide.
            while matches!(last.stage, Stage::Writing) && last.state_len as u64 <= grown {
                last.write_step(executor);
            }
            if last.state_len as u64 > grown {
                return;
            }
        }

        let mut bytes = self.spare.pop().unwrap_or_default();
        bytes.clear();
        executor.encode(&mut bytes);
        let machine = executor.service.machine();
        let stage = if let Some(stepped) = machine.stepped() {
            stepped.begin();
            Stage::Writing
        } else {
            machine.snapshot(&mut Output::new(&mut bytes));
            Stage::Written
        };
        let state_len = bytes.len();
        self.kept.push_back(Snapshot {
            slot: totals.slot,
            log_bytes: totals.log_bytes,
            state_len,
            bytes,
            stage,
        });
    }

    /// Whether [`step`](Self::step) has work to do.
    #[inline]
    pub fn busy(&self, settled: Slot) -> bool {
        let mut unfinished =
            self.kept.iter().rev().take_while(|snapshot| snapshot.claim().is_none());
        unfinished
            .any(|snapshot| snapshot.slot <= settled || matches!(snapshot.stage, Stage::Writing))
    }

    /// Does a step of writing and one of hashing. Returns the claim of a snapshot that this finished.
    pub fn step(&mut self, executor: &mut Executor, history: &History) -> Option<Claim> {
        if let Some(last) = self.kept.back_mut().filter(|last| matches!(last.stage, Stage::Writing))
        {
            last.write_step(executor);
        }
        let next = self.kept.iter_mut().find(|snapshot| snapshot.claim().is_none())?;
        if matches!(next.stage, Stage::Written) && next.slot <= executor.settled().slot {
            next.bytes.extend_from_slice(&history.at(next.slot).expect("a checkpoint is a link").0);
            next.stage = Stage::Hashing;
            self.hasher.reset();
        }
        if !matches!(next.stage, Stage::Hashing) {
            return None;
        }
        let rest = &next.bytes[self.hasher.count() as usize..];
        self.hasher.update(&rest[..rest.len().min(STEP_BYTES)]);
        if rest.len() <= STEP_BYTES {
            let snapshot_bytes = Some(next.bytes.len() as u64);
            next.stage = Stage::Attested(Claim {
                slot: next.slot,
                digest: self.hasher.finalize().into(),
                snapshot_bytes,
            });
        }
        next.claim()
    }

    /// Drops the snapshots after this slot.
    pub fn roll_back(&mut self, last: Slot, executor: &mut Executor) {
        while let Some(dropped) = self.kept.pop_back_if(|snapshot| snapshot.slot > last) {
            if let (Stage::Writing, Some(stepped)) =
                (dropped.stage, executor.service.machine().stepped())
            {
                stepped.abandon();
            }
            self.spare.push(dropped.bytes);
        }
    }

    /// Replaces the executor's state with an attested snapshot from a peer, keeps that as the only
    /// one, and returns the link that it ends at. One that cannot be restored changes nothing.
    pub fn install(
        &mut self,
        claim: Claim,
        bytes: Vec<u8>,
        executor: &mut Executor,
    ) -> Option<Link> {
        while let Some(last) =
            self.kept.back_mut().filter(|last| matches!(last.stage, Stage::Writing))
        {
            last.write_step(executor);
        }
        let (state, history) = bytes.split_last_chunk()?;
        executor.restore(claim.slot, state)?;
        self.kept.clear();
        let link = Link { slot: claim.slot, digest: Digest(*history) };
        let (log_bytes, state_len) = (executor.totals.log_bytes, state.len());
        self.kept.push_back(Snapshot {
            slot: claim.slot,
            log_bytes,
            state_len,
            bytes,
            stage: Stage::Attested(claim),
        });
        Some(link)
    }

    /// Drops the snapshots that are no longer needed now that the one at `stable` is stable, but
    /// for `grace` of them. Returns the slot of the oldest that is left, if the log up to it can go.
    #[inline]
    pub fn retire(&mut self, stable: Slot, grace: usize) -> Option<Slot> {
        let covered = self.claims().take_while(|claim| claim.slot <= stable).count();
        for _ in 0..covered.checked_sub(1 + grace)? {
            self.spare.extend(self.kept.pop_front().map(|snapshot| snapshot.bytes));
        }
        self.kept.front().map(|snapshot| snapshot.slot)
    }

    /// The claims of the finished snapshots, oldest first.
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.kept.iter().map_while(Snapshot::claim)
    }

    /// The bytes of the finished snapshot at this slot.
    pub fn bytes_at(&self, slot: Slot) -> Option<&[u8]> {
        let snapshot =
            self.kept.iter().find(|snapshot| snapshot.slot == slot && snapshot.claim().is_some());
        snapshot.map(|snapshot| snapshot.bytes.as_slice())
    }

    /// The length of the largest snapshot.
    pub fn largest(&self) -> u64 {
        self.kept.iter().map(|snapshot| snapshot.state_len as u64).max().unwrap_or(0)
    }
}
