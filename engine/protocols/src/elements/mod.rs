//! The elements that protocols are composed from, after "Chemistry behind Agreement".
//!
//! An element counts or keeps state, and leaves the deciding to the protocol that holds it.
//!
//! | Survey | Here |
//! |---|---|
//! | proposal (Pr) | [`Proposal`], with [`Intake`] and [`Repair`] |
//! | order (O) | [`Sequencer`] in a switch, with [`NoOps`] in the replicas |
//! | vote, prepare, commit (V, Pp, Co) | [`Phase`], with [`Tally`] and [`Pace`] |
//! | execute (X) | [`Ledger`](crate::ledger::Ledger), with [`Attestations`] for its checkpoints |

mod attestations;
mod certificate;
mod intake;
mod no_ops;
mod pace;
mod phase;
mod proposal;
mod repair;
mod rounds;
mod sequencer;
mod tally;

pub use attestations::{Attestations, Claim, Latest};
pub use intake::Intake;
pub use no_ops::NoOps;
pub use pace::Pace;
pub use phase::{Phase, Topology};
pub use proposal::Proposal;
pub use repair::{REPAIR_REACH, Repair};
pub use rounds::Rounds;
pub use sequencer::{Sequencer, TurnBatch, refuse};
pub use tally::Tally;
