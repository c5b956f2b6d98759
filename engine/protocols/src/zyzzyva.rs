//! Zyzzyva (Kotla, Alvisi, Dahlin, Clement and Wong, "Zyzzyva: Speculative Byzantine Fault
//! Tolerance", 2007).
//!
//! n = 3f+1 replicas, of which f may lie. Replicas execute the primary's order at once. The client
//! accepts n replies that match in view and history, or 2f+1 from replicas that hold a commit
//! certificate, or f+1 final ones.
//!
//! ```text
//! client --REQUEST--> primary --PROPOSE--> all --REPLY--> client
//! client --RECALL--> all --PREPARE--> all --REPLY (prepared)--> client        when replies are missing
//! ```
//!
//! In the paper the client gathers the certificate and hands it to the replicas. A MAC cannot be
//! handed on, so here the client asks for it and the replicas gather it, as they do in the paper for
//! a checkpoint. The same two rounds run behind the fast path, to make slots final without any
//! client. Replica 0 is the primary, with no view change.

use chelate_core::wire::Frame;
use chelate_core::{Faults, Fingerprint, Node, Reject, Seal, Sink, Slot};

use crate::Protocol;
use crate::client::Acceptance;
use crate::elements::{Rounds, Topology};
use crate::ledger::Voice;

/// The protocol's entry in the registry.
pub const PROTOCOL: Protocol = Protocol {
    name: "zyzzyva",
    formula: "Pr - X(speculative)",
    faults: Faults::Byzantine,
    replicas_per_fault: 3,
    seal: Seal::Tags,
    signs: false,
    emulated: false,
    acceptance: |quorums| Acceptance {
        speculative: Some(quorums.n),
        prepared: Some(quorums.intersecting()),
        ..Acceptance::when_final(quorums)
    },
    replica: |group, me, service| {
        Box::new(Zyzzyva {
            rounds: Rounds::new(group, me, service, Topology::Clique),
            certified: Slot(0),
        })
    },
    switch: None,
    controller: None,
};

struct Zyzzyva {
    rounds: Rounds,
    certified: Slot,
}

impl Node for Zyzzyva {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        self.rounds.on_frame(frame, sink)
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let Rounds { ledger, proposal, prepare, commit } = &mut self.rounds;
        let ordered = proposal.on_turn(false, ledger, sink);
        let certified = prepare.on_turn(ordered, ledger.is_urgent(), ledger, sink);
        ledger.vouch(
            std::mem::replace(&mut self.certified, certified),
            certified,
            proposal.view(),
            sink,
        );
        ledger.decide(commit.on_turn(certified, true, ledger, sink));
        ledger.advance(
            ordered,
            Voice { view: proposal.view(), with_history: true, ..Voice::default() },
            sink,
        );
        proposal.announce(ledger, sink);
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.rounds.ledger.fingerprint()
    }
}
