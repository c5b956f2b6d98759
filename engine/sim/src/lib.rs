//! A deterministic simulator: the real nodes, on the real bytes, under a seed.
//!
//! [`run`] draws a [`Plan`] from a seed, runs it under faults, heals the network, and demands that
//! the group finishes, agrees and goes quiet. A [`Cluster`] is the same machinery for a script that
//! picks each fault itself. Nothing here has a socket, a clock, a thread or unseeded randomness.
//!
//! ```
//! let report = chelate_sim::run(chelate_protocols::switchbft::PROTOCOL, 7);
//! assert!(report.violation.is_none() && report.requests_completed > 0);
//! ```

#![forbid(unsafe_code)]

mod caller;
mod check;
mod cluster;
mod disk;
mod host;
mod network;
mod plan;
mod store;
mod trace;
mod violation;
mod weather;

use chelate_core::Counters;
use chelate_protocols::Protocol;

pub use caller::Ending;
pub use cluster::{Cluster, Session, Setup};
pub use network::{Fate, Packet};
pub use plan::Plan;
pub use store::{Command, Store};
pub use violation::{Property, Violation};

/// What one seed did.
#[derive(Clone, Debug)]
pub struct Report {
    /// The seed, which replays the run exactly.
    pub seed: u64,
    /// The first property that broke, if any did.
    pub violation: Option<Violation>,
    /// Frames lost, repeated, delayed or damaged, and nodes paused or stopped.
    pub faults_injected: u64,
    /// Requests whose client learnt that they ran.
    pub requests_completed: u64,
    /// The sum of all nodes' counters.
    pub counters: Counters,
    /// A hash of every frame that was sent, with its time and its fate.
    pub trace_hash: u64,
}

/// Runs one seed of a protocol.
pub fn run(protocol: Protocol, seed: u64) -> Report {
    Plan::new(protocol, seed).run()
}
