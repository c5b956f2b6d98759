//! What every part of Chelate shares: identifiers, quorums, the wire format, digests and keys, and
//! the traits that join a node to its driver and to the user's state machine.
//!
//! Nothing here has a socket, a clock, a thread or a source of randomness.

#![forbid(unsafe_code)]

mod counters;
mod digest;
mod endpoint;
mod group;
mod ids;
mod keys;
mod machine;
mod node;
mod quorum;
mod sink;
mod tape;
mod time;
pub mod wire;

pub use counters::{Count, Counters, Reject};
pub use digest::{DIGEST_BLOCK, Digest, Digester, HashKind};
pub use endpoint::Endpoint;
pub use group::*;
pub use ids::*;
pub use keys::{CLIENT_TAG_BYTES, FRAME_TAG_BYTES, Keys, Secret, Signature};
pub use machine::*;
pub use node::{Decision, Disk, Fingerprint, Node, Observer, Wire};
pub use quorum::{Faults, Quorums, ReplicaSet};
pub use sink::Sink;
pub use tape::Tape;
pub use time::{Backoff, Time};
