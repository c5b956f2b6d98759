//! One server and no agreement: the ceiling of the data path.
//!
//! It keeps the log, the sessions and the checkpoints that every protocol has, so the distance from
//! it to another protocol is the price of replication alone.
//!
//! ```text
//! client --REQUEST--> server --REPLY--> client
//! ```

use chelate_core::wire::Frame;
use chelate_core::{Faults, Fingerprint, Node, Reject, Seal, Sink, Slot};

use crate::Protocol;
use crate::client::Acceptance;
use crate::elements::Proposal;
use crate::ledger::{Attestor, Ledger, Voice};

/// The protocol's entry in the registry.
pub const PROTOCOL: Protocol = Protocol {
    name: "unreplicated",
    formula: "X",
    faults: Faults::None,
    replicas_per_fault: 0,
    seal: Seal::None,
    signs: false,
    emulated: false,
    acceptance: Acceptance::when_final,
    replica: |group, me, service| {
        Box::new(Server {
            ledger: Ledger::new(group, me, service, Attestor::Peers),
            proposal: Proposal::new(group, me),
        })
    },
    switch: None,
    controller: None,
};

struct Server {
    ledger: Ledger,
    proposal: Proposal,
}

impl Node for Server {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        self.proposal.on_frame(frame, &mut self.ledger, sink)
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let ordered = self.proposal.on_turn(false, &mut self.ledger, sink);
        self.ledger.decide(ordered);
        self.ledger.advance(Slot(0), Voice::default(), sink);
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.ledger.fingerprint()
    }
}
