//! The one thing that a node needs of a transport.

use crate::NodeId;

/// Where a node's frames go.
pub trait Wire {
    /// Queues a frame of `len` bytes for the neighbour `hop`, and returns it for the caller to
    /// fill completely. `None` means that the link is full or unknown, and the frame is lost.
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]>;
}
