//! Proof-of-Execution, with check-commit (Hellings, Gupta, Rahnama and Sadoghi, "On the Correctness
//! of Speculative Consensus", 2022).
//!
//! n = 3f+1 replicas, of which f may lie. Replicas execute a batch once it is prepared, and the
//! client accepts 2f+1 matching replies of one view, or f+1 final ones. Check-commit makes batches
//! final behind the client's back.
//!
//! ```text
//! client --REQUEST--> primary --PROPOSE--> all --PREPARE--> primary --CERTIFICATE--> all --REPLY--> client
//!                                                                                    all --COMMIT--> all
//! ```
//!
//! The prepare round is a star, as in the experiment of "Chemistry behind Agreement". Its votes are
//! passed on, so they are signed: a certificate is a list of Ed25519 signatures, not a threshold
//! signature. Replica 0 is the primary, with no view change.

use chelate_core::wire::{Flags, Frame};
use chelate_core::{Faults, Fingerprint, Node, Reject, Seal, Sink};

use crate::Protocol;
use crate::client::Acceptance;
use crate::elements::{Rounds, Topology};
use crate::ledger::Voice;

/// The protocol's entry in the registry.
pub const PROTOCOL: Protocol = Protocol {
    name: "poe",
    formula: "Pr - V - Pp - X(speculative) - Co(clique)",
    faults: Faults::Byzantine,
    replicas_per_fault: 3,
    seal: Seal::Tags,
    signs: true,
    emulated: false,
    acceptance: |quorums| Acceptance {
        prepared: Some(quorums.intersecting()),
        ..Acceptance::when_final(quorums)
    },
    replica: |group, me, service| Box::new(Poe(Rounds::new(group, me, service, Topology::Star))),
    switch: None,
    controller: None,
};

struct Poe(Rounds);

impl Node for Poe {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        self.0.on_frame(frame, sink)
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let Rounds { ledger, proposal, prepare, commit: check_commit } = &mut self.0;
        // Each batch costs signatures, so a small one goes out only when no other is under way.
        let proposed = proposal.on_turn(prepare.is_waiting(ledger), ledger, sink);
        let prepared = prepare.on_turn(proposed, true, ledger, sink);
        let voice = Voice { view: proposal.view(), flags: Flags::PREPARED, ..Voice::default() };
        ledger.decide(check_commit.on_turn(prepared, ledger.is_urgent(), ledger, sink));
        ledger.advance(prepared, voice, sink);
        proposal.announce(ledger, sink);
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.0.ledger.fingerprint()
    }
}
