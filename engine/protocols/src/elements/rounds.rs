//! A proposal with a prepare and a commit round behind it.

use std::sync::Arc;

use chelate_core::wire::{Frame, Kind};
use chelate_core::{Group, Reject, ReplicaId, Service, Sink};

use super::{Phase, Proposal, Topology};
use crate::ledger::{Attestor, Ledger};

/// The elements that PBFT and its descendants share. They differ in which round a client waits for.
pub struct Rounds {
    /// The log and the state.
    pub ledger: Ledger,
    /// The primary's batches.
    pub proposal: Proposal,
    /// A quorum here shows that no other history can gain one in this view.
    pub prepare: Phase,
    /// A quorum here makes the history final.
    pub commit: Phase,
}

impl Rounds {
    /// One replica's elements, with the prepare round in this topology and commits in a clique.
    pub fn new(group: &Arc<Group>, me: ReplicaId, service: Service, prepare: Topology) -> Self {
        Self {
            ledger: Ledger::new(group, me, service, Attestor::Peers),
            proposal: Proposal::new(group, me),
            prepare: Phase::new(group, me, Kind::PREPARE, prepare),
            commit: Phase::new(group, me, Kind::COMMIT, Topology::Clique),
        }
    }

    /// Hands a frame to the element that it is for.
    #[inline]
    pub fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        match frame.header.kind {
            Kind::PREPARE | Kind::CERTIFICATE => self.prepare.on_frame(frame, &self.ledger, sink),
            Kind::COMMIT => self.commit.on_frame(frame, &self.ledger, sink),
            _ => self.proposal.on_frame(frame, &mut self.ledger, sink),
        }
    }
}
