//! SwitchBFT, reconstructed from the slides of Zeno, Ben-David and Silberstein, "In Link We Trust:
//! BFT at the Speed of CFT Using Switches". It claims no compatibility with the authors' code.
//!
//! n = 2f+1 replicas, of which f may lie, and any client may. Every frame crosses one trusted
//! switch, which knows its sender, stores no payload and computes no hash. There is no leader and
//! no signature. The switch's controller is trusted and slow.
//!
//! ```text
//! client --REQUEST--> switch --ORDERED--> replicas --REPLY--> switch --REPLY--> client
//! replicas --POSITION--> switch --FINAL--> replicas                      now and then
//! replicas --ATTEST--> controller --ADVANCE--> switch                    at checkpoints
//! ```
//!
//! The code cites these rules by number.
//!
//! 1. **Order.** The switch gives a bundle the next slot and the time, and keeps its digest, its
//!    sender and that time in the slot's row. With the window full it refuses.
//! 2. **Receive.** A bundle that does not match its row counts as lost. Replicas execute in slot
//!    order, speculatively.
//! 3. **A reply is a vote.** The switch keeps a position for each replica, which only grows: `2k`
//!    for "I hold all up to k, or know it to be a no-op", and `2k-1` for "all before k, and k is
//!    missing". A reply raises it, and passes only if it names the switch's last no-op.
//! 4. **Accept.** The client takes f+1 replies that match in slot, last no-op and bytes.
//! 5. **Recover.** A replica asks its peers for its holes, and their answers get the row's stamp on
//!    the way. It votes "missing" for its first hole only, and moves on if the bundle turns up.
//! 6. **Lock.** f+1 positions at `2k-1` make k a no-op for ever. A replica that ran k undoes it and
//!    all after it, and runs those again.
//! 7. **Final.** f+1 positions at `2k` or above make k final. A replica believes that once it has
//!    every no-op that the switch had then. If a no-op came after a reply, the reply is sent again
//!    marked final. The client accepts f+1 of those, and never counts them with the others.
//! 8. **Tail.** An idle replica asks the switch for its highest slot and its last no-op.
//!
//! The window moves when f+1 replicas attest the same final history to the controller. The epoch
//! never changes, and a switch that has lost its state is not recovered.

mod controller;
mod replica;
mod switch;

use chelate_core::{Faults, Seal};

use crate::Protocol;
use crate::client::Acceptance;
use crate::ledger::Link;

pub use switch::{Row, Switch};

/// The protocol's entry in the registry.
pub const PROTOCOL: Protocol = Protocol {
    name: "switchbft",
    formula: "O(switch) - X(speculative) - V(switch)",
    faults: Faults::Byzantine,
    replicas_per_fault: 2,
    seal: Seal::Digest,
    signs: false,
    emulated: false,
    // Rule 4.
    acceptance: |quorums| Acceptance {
        speculative: Some(quorums.majority()),
        ..Acceptance::when_final(quorums)
    },
    replica: |group, me, service| Box::new(replica::Replica::new(group, me, service)),
    switch: Some(|group| Box::new(Switch::new(group, Link::default()))),
    controller: Some(|group| Box::new(controller::Controller::new(group))),
};
