//! A node, and what its driver gives it.

use std::any::Any;

use serde::{Deserialize, Serialize};

use crate::wire::Frame;
use crate::{Digest, NodeId, Reject, Sink, Slot, Time};

/// A replica, a client, a switch or a controller: logic with no I/O of its own.
pub trait Node: Any + Send {
    /// Takes one authenticated frame of this group.
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject>;

    /// Ends a turn: does the work that the turn's frames made possible, and checks timers.
    ///
    /// It is called once at the start, after each burst of frames, and when the earliest time that
    /// the previous call gave to [`Sink::wake_at`] has come. It may be called more often.
    fn on_turn(&mut self, sink: &mut Sink<'_>);

    /// A replica's history and state, or `None` while it has run slots that are not final. It
    /// takes a snapshot, so it is for checks and not for the data path.
    fn fingerprint(&mut self) -> Option<Fingerprint> {
        None
    }
}

/// What replicas that agree have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The last final slot.
    pub slot: Slot,
    /// The requests run up to it.
    pub requests: u64,
    /// The hash of the log up to it.
    pub history: Digest,
    /// The hash of the sessions and the state machine.
    pub state: Digest,
}

/// Where a node's frames go.
pub trait Wire {
    /// Queues a frame of `len` bytes for the neighbour `hop`, and returns it for the caller to
    /// fill completely. `None` means that the link is full or unknown, and the frame is lost.
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]>;
}

/// Where a node's writes go. Records become durable in the order in which they were appended.
pub trait Disk: Send {
    /// Starts writing one record made of these parts.
    fn append(&mut self, parts: &[&[u8]], now: Time);

    /// How many records, counted from the first ever appended, are durable. It must not block.
    fn durable(&mut self, now: Time) -> u64;
}

/// Is told of each slot that becomes final at a replica, in order. Slots that the replica skips by
/// installing a snapshot are left out.
pub type Observer = Box<dyn FnMut(Decision<'_>) + Send>;

/// A final slot.
#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    /// The slot.
    pub slot: Slot,
    /// The time that it was stamped with.
    pub time: Time,
    /// Its bundle, which is empty for a no-op.
    pub bundle: &'a [u8],
}
