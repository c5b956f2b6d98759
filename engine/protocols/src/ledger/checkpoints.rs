//! A replica's part in agreeing on checkpoints.

use std::sync::Arc;

use chelate_core::wire::{Frame, Header, Kind};
use chelate_core::{Backoff, Group, NodeId, Reject, ReplicaId, Sink, Slot};

use super::snapshots::Snapshots;
use crate::elements::{Attestations, Claim, Latest};

/// Who counts the replicas' claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attestor {
    /// Every replica, for itself.
    Peers,
    /// The switch's controller, for all.
    Controller,
}

pub(super) struct Checkpoints {
    group: Arc<Group>,
    me: ReplicaId,
    attestor: Attestor,
    attestations: Attestations,
    /// The latest claims that are known to be true.
    pub trusted: Latest,
    /// The latest snapshot that so many replicas hold that the log before it can go.
    pub stable: Slot,
    /// This replica's latest claims.
    own: Latest,
    unanswered: Backoff,
}

impl Checkpoints {
    pub fn new(group: Arc<Group>, me: ReplicaId, attestor: Attestor) -> Self {
        Self {
            attestations: Attestations::new(&group),
            // A controller is up to 10 ms away, and nothing waits for one checkpoint.
            unanswered: Backoff::new(group.limits.retry * 16),
            trusted: Latest::default(),
            stable: Slot(0),
            own: Latest::default(),
            group,
            me,
            attestor,
        }
    }

    /// Makes a claim of this replica's known.
    pub fn attest(&mut self, claim: Claim, sink: &mut Sink<'_>) {
        self.own.raise(claim);
        sink.send(self.counters(), claim.header(Kind::ATTEST), &[]);
        if self.attestor == Attestor::Peers {
            self.count(self.me, claim);
        }
    }

    /// Asks for the latest checkpoints.
    pub fn ask(&self, sink: &mut Sink<'_>) {
        sink.send(self.counters(), Header::new(Kind::ASK_CHECKPOINTS, Slot(0)), &[]);
    }

    pub fn on_frame(
        &mut self,
        frame: &Frame<'_>,
        snapshots: &Snapshots,
        sink: &mut Sink<'_>,
    ) -> Result<(), Reject> {
        match (frame.header.kind, self.attestor) {
            (Kind::ASK_CHECKPOINTS, Attestor::Peers) => {
                self.repeat(frame.replica()?.into(), snapshots, sink)
            }
            (Kind::ATTEST, Attestor::Peers) => {
                self.count(frame.replica()?, Claim::parse(frame, &self.group)?)
            }
            (Kind::STABLE, Attestor::Controller) => {
                frame.expect_from(NodeId::CONTROLLER)?;
                self.accept(Claim::parse(frame, &self.group)?, true);
            }
            (Kind::TRIMMED, Attestor::Controller) => {
                frame.expect_from(NodeId::SWITCH)?;
                self.accept(Claim::parse(frame, &self.group)?, false);
            }
            _ => return Err(Reject::Forbidden),
        }
        Ok(())
    }

    #[inline]
    pub fn on_turn(&mut self, snapshots: &Snapshots, sink: &mut Sink<'_>) {
        if self.own.history.slot <= self.trusted.history.slot
            && self.own.snapshot.slot <= self.stable
        {
            self.unanswered.answered(sink.now());
        } else if sink.expired(&mut self.unanswered) {
            self.repeat(self.counters(), snapshots, sink);
            self.ask(sink);
        }
    }

    fn repeat(&self, to: NodeId, snapshots: &Snapshots, sink: &mut Sink<'_>) {
        for claim in
            snapshots.claims().chain(self.own.claims().filter(|claim| !claim.is_snapshot()))
        {
            sink.send(to, claim.header(Kind::ATTEST), &[]);
        }
    }

    fn count(&mut self, replica: ReplicaId, claim: Claim) {
        let matching = self.attestations.add(replica, claim);
        if matching >= self.group.quorums.witness() {
            self.accept(claim, matching >= self.group.quorums.intersecting());
        }
    }

    fn accept(&mut self, claim: Claim, widely_held: bool) {
        self.trusted.raise(claim);
        if widely_held && claim.is_snapshot() && claim.slot > self.stable {
            self.stable = claim.slot;
            self.unanswered.reset();
        }
    }

    fn counters(&self) -> NodeId {
        match self.attestor {
            Attestor::Peers => NodeId::REPLICAS,
            Attestor::Controller => NodeId::CONTROLLER,
        }
    }
}
