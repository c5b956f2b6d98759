//! What a node counts.

use std::ops::AddAssign;

use enum_map::{Enum, EnumMap};
use serde::{Deserialize, Serialize};

/// Why a frame was dropped as bad input. A late or repeated frame is not bad input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reject {
    /// Shorter than its header says.
    Truncated,
    /// Longer than its header says, or than the MTU allows.
    Oversized,
    /// Of another program, version, cluster, group or epoch, or for another node.
    Foreign,
    /// Not from the node that it names.
    Forged,
    /// Of a kind that its sender may not send, or that this node does not take.
    Forbidden,
    /// Its fields or its body make no sense.
    Malformed,
    /// Its bundle does not match the digest, the author or the client's tag.
    WrongDigest,
}

/// Things that happen in a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Count {
    /// Frames handed to the transport.
    FramesSent,
    /// Bytes of those frames.
    BytesSent,
    /// Bundles that a client sent for the first time.
    Bundles,
    /// Requests in those bundles.
    BundledRequests,
    /// Proposals that a leader made, or turns in which a sequenced replica took bundles.
    Batches,
    /// Requests in those batches.
    BatchedRequests,
    /// Bundles that a client sent again.
    Resends,
    /// Bundles refused because a window or a log was full.
    Refusals,
    /// Times that a replica asked for slots that it lacked.
    Repairs,
    /// Slots that a replica learnt to be no-ops.
    NoOps,
    /// Times that a replica undid speculative work.
    Rollbacks,
    /// Times that a replica trimmed its log behind a stable snapshot.
    Trims,
    /// Stretches of log that a lagging replica fetched and checked against a checkpoint.
    LogTransfers,
    /// Snapshots that a lagging replica installed, skipping the requests before them.
    StateTransfers,
}

/// A node's counters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Events, by kind.
    pub events: EnumMap<Count, u64>,
    /// Frames dropped as bad input, by reason.
    pub rejected: EnumMap<Reject, u64>,
}

impl AddAssign<&Counters> for Counters {
    fn add_assign(&mut self, other: &Counters) {
        self.events.iter_mut().for_each(|(key, sum)| *sum += other.events[key]);
        self.rejected.iter_mut().for_each(|(key, sum)| *sum += other.rejected[key]);
    }
}
