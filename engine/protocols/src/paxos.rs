//! Multi-Paxos with a stable leader (Lamport, "Paxos Made Simple", 2001).
//!
//! n = 2f+1 replicas, of which f may crash. A slot is final when a majority holds it, and the
//! client accepts the leader's reply.
//!
//! ```text
//! client --REQUEST--> leader --PROPOSE--> followers --PREPARE--> leader --REPLY--> client
//!                                                                leader --HEARTBEAT--> followers
//! ```
//!
//! Votes and commits are cumulative, and a commit rides on the next proposal when there is one.
//! Replica 0 leads: the first ballot needs no phase 1, and there is no leader change.

use chelate_core::wire::{Frame, Kind};
use chelate_core::{Faults, Fingerprint, Node, Reject, Seal, Sink, Slot};

use crate::Protocol;
use crate::client::Acceptance;
use crate::elements::{Phase, Proposal, Topology};
use crate::ledger::{Attestor, Ledger, Voice};

/// The protocol's entry in the registry.
pub const PROTOCOL: Protocol = Protocol {
    name: "paxos",
    formula: "Pr - V - Co - X",
    faults: Faults::Crash,
    replicas_per_fault: 2,
    seal: Seal::None,
    signs: false,
    emulated: false,
    acceptance: Acceptance::when_final,
    replica: |group, me, service| {
        Box::new(Replica {
            ledger: Ledger::new(group, me, service, Attestor::Peers),
            proposal: Proposal::new(group, me),
            vote: Phase::new(group, me, Kind::PREPARE, Topology::Star),
        })
    },
    switch: None,
    controller: None,
};

struct Replica {
    ledger: Ledger,
    proposal: Proposal,
    vote: Phase,
}

impl Node for Replica {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        match frame.header.kind {
            Kind::PREPARE => self.vote.on_frame(frame, &self.ledger, sink),
            _ => self.proposal.on_frame(frame, &mut self.ledger, sink),
        }
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let Self { ledger, proposal, vote } = self;
        // What the turn's votes decided goes out with the turn's proposals.
        ledger.decide(vote.reached(ledger));
        let accepted = proposal.on_turn(false, ledger, sink);
        ledger.decide(vote.on_turn(accepted, true, ledger, sink));
        ledger.advance(Slot(0), Voice { silent: !proposal.leads(), ..Voice::default() }, sink);
        proposal.announce(ledger, sink);
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.ledger.fingerprint()
    }
}
