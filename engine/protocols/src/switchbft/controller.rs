//! SwitchBFT's controller: it keeps the checkpoints, and moves the switch's window past them.
//!
//! With f+1 replicas up to date, a laggard may find a single honest holder of the log and could not
//! tell it from a liar. So the attestation is kept by a node that it can trust.

use std::sync::Arc;

use chelate_core::wire::{Frame, HEADER_BYTES, Kind};
use chelate_core::{Backoff, Group, Node, NodeId, Reject, Sink, Slot};

use crate::elements::{Attestations, Claim, Latest};

pub(super) struct Controller {
    group: Arc<Group>,
    attestations: Attestations,
    stable: Latest,
    announced: Latest,
    /// Where the switch says that its window starts.
    base: Slot,
    unanswered: Backoff,
}

impl Controller {
    pub fn new(group: &Arc<Group>) -> Self {
        Self {
            group: group.clone(),
            attestations: Attestations::new(group),
            stable: Latest::default(),
            announced: Latest::default(),
            base: Slot(0),
            unanswered: Backoff::new(group.limits.retry * 8),
        }
    }
}

impl Node for Controller {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        match frame.header.kind {
            Kind::ATTEST => {
                let claim = Claim::parse(frame, &self.group)?;
                if self.attestations.add(frame.replica()?, claim) >= self.group.quorums.witness() {
                    self.stable.raise(claim);
                }
            }
            Kind::ASK_CHECKPOINTS => {
                let replica = frame.replica()?;
                self.announced
                    .claims()
                    .for_each(|claim| sink.send(replica, claim.header(Kind::STABLE), &[]));
            }
            Kind::ADVANCE => {
                frame.expect_from(NodeId::SWITCH)?;
                self.base = self.base.max(frame.header.slot);
            }
            _ => return Err(Reject::Forbidden),
        }
        Ok(())
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let mut moved = false;
        for claim in self.stable.claims().filter(|&claim| self.announced.raise(claim)) {
            let (stable, mut record) = (claim.header(Kind::STABLE), [0; HEADER_BYTES]);
            stable.write(&self.group, 0, &mut record);
            sink.persist(&[&record]);
            sink.send(NodeId::REPLICAS, stable, &[]);
            moved |= !claim.is_snapshot();
        }
        let is_behind = self.base < self.stable.history.slot;
        if moved || !is_behind {
            self.unanswered.reset();
        }
        if is_behind && (sink.expired(&mut self.unanswered) || moved) {
            sink.send(NodeId::SWITCH, self.stable.history.header(Kind::ADVANCE), &[]);
        }
    }
}
