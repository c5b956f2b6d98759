//! Counting replicas' claims about checkpoints.

use chelate_core::wire::{Flags, Frame, Header, Kind};
use chelate_core::{Digest, Group, Reject, ReplicaId, Slot};

use crate::ledger::Link;

/// How many checkpoints of each replica are remembered.
const DEPTH: u64 = 32;

/// A replica's word on its final history, or on its snapshot, at a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// The checkpoint.
    pub slot: Slot,
    /// The digest of the history or of the snapshot.
    pub digest: Digest,
    /// The length of the snapshot, if it is about one.
    pub snapshot_bytes: Option<u64>,
}

impl Claim {
    /// Reads the claim in a header.
    pub fn parse(frame: &Frame<'_>, group: &Group) -> Result<Self, Reject> {
        let Header { slot, digest, mark, flags, .. } = frame.header;
        let claim =
            Self { slot, digest, snapshot_bytes: flags.has(Flags::SNAPSHOT).then_some(mark.0) };
        slot.0
            .is_multiple_of(group.limits.checkpoint_slots)
            .then_some(claim)
            .ok_or(Reject::Malformed)
    }

    /// A header that carries the claim.
    pub fn header(&self, kind: Kind) -> Header {
        let (flags, mark) =
            (Flags::SNAPSHOT.when(self.is_snapshot()), Slot(self.snapshot_bytes.unwrap_or(0)));
        Header { flags, mark, digest: self.digest, ..Header::new(kind, self.slot) }
    }

    /// Whether it is about a snapshot.
    pub fn is_snapshot(&self) -> bool {
        self.snapshot_bytes.is_some()
    }

    /// The link that a claim about the history names.
    pub fn link(&self) -> Link {
        Link { slot: self.slot, digest: self.digest }
    }
}

/// The latest claim of each sort. One at slot 0 stands for none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latest {
    /// About the history.
    pub history: Claim,
    /// About a snapshot.
    pub snapshot: Claim,
}

impl Latest {
    /// Keeps the claim if it is the latest of its sort, and says whether it was.
    pub fn raise(&mut self, claim: Claim) -> bool {
        let kept = if claim.is_snapshot() { &mut self.snapshot } else { &mut self.history };
        let is_later = claim.slot > kept.slot;
        if is_later {
            *kept = claim;
        }
        is_later
    }

    /// The claims that there are.
    pub fn claims(&self) -> impl Iterator<Item = Claim> + use<> {
        [self.history, self.snapshot].into_iter().filter(|claim| claim.slot > Slot(0))
    }
}

/// Each replica's recent claims. A replica can only ever displace its own.
pub struct Attestations {
    replicas: usize,
    checkpoint_slots: u64,
    /// A row for each recent checkpoint, and in it a place for each replica.
    rows: Vec<Latest>,
}

impl Attestations {
    /// No claims yet.
    pub fn new(group: &Group) -> Self {
        let replicas = group.quorums.n;
        let rows = vec![Latest::default(); DEPTH as usize * replicas];
        Self { replicas, checkpoint_slots: group.limits.checkpoint_slots, rows }
    }

    /// Records a claim, and returns how many replicas have made the same one.
    pub fn add(&mut self, replica: ReplicaId, claim: Claim) -> usize {
        let row = (claim.slot.0 / self.checkpoint_slots % DEPTH) as usize;
        let row = &mut self.rows[row * self.replicas..][..self.replicas];
        row[replica.index()].raise(claim);
        row.iter().filter(|made| made.history == claim || made.snapshot == claim).count()
    }
}
