//! PBFT (Castro and Liskov, "Practical Byzantine Fault Tolerance and Proactive Recovery", 2002).
//!
//! n = 3f+1 replicas, of which f may lie. A quorum is ceil((n+f+1)/2). Every frame has a MAC, and a
//! bundle has the client's tag for each replica; nothing is signed. The client accepts f+1
//! matching replies.
//!
//! ```text
//! client --REQUEST--> primary --PROPOSE--> all --PREPARE--> all --COMMIT--> all --REPLY--> client
//! ```
//!
//! A vote names the hash of the whole history up to a batch, so it stands for the votes on all
//! batches before it. The primary sends a prepare like everyone else. Replicas execute only
//! committed batches, and each sends its whole reply. Replica 0 is the primary, with no view change.

use chelate_core::wire::Frame;
use chelate_core::{Faults, Fingerprint, Node, Reject, Seal, Sink, Slot};

use crate::Protocol;
use crate::client::Acceptance;
use crate::elements::{Rounds, Topology};
use crate::ledger::Voice;

/// The protocol's entry in the registry.
pub const PROTOCOL: Protocol = Protocol {
    name: "pbft",
    formula: "Pr - Pp(clique) - Co(clique) - X",
    faults: Faults::Byzantine,
    replicas_per_fault: 3,
    seal: Seal::Tags,
    signs: false,
    emulated: false,
    acceptance: Acceptance::when_final,
    replica: |group, me, service| Box::new(Pbft(Rounds::new(group, me, service, Topology::Clique))),
    switch: None,
    controller: None,
};

struct Pbft(Rounds);

impl Node for Pbft {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        self.0.on_frame(frame, sink)
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let Rounds { ledger, proposal, prepare, commit } = &mut self.0;
        let proposed = proposal.on_turn(false, ledger, sink);
        let prepared = prepare.on_turn(proposed, true, ledger, sink);
        ledger.decide(commit.on_turn(prepared, true, ledger, sink));
        ledger.advance(Slot(0), Voice::default(), sink);
        proposal.announce(ledger, sink);
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.0.ledger.fingerprint()
    }
}
