//! Identifiers, quorums, wire format, digests, keys and the node traits of Chelate.

mod ids;
mod wire;

pub use ids::*;
pub use wire::Wire;
