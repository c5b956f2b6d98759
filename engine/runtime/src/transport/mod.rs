//! The burst interface, and the transports behind it.
//!
//! A transport carries frames between neighbours. It may lose, repeat or reorder them. It knows
//! nothing of their contents: a frame here is the UDP payload.

pub mod capture;
pub mod dpdk;
mod lossy;
pub mod ring;
mod train;
pub mod udp;

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;

use chelate_core::{NodeId, Wire};
use serde::{Deserialize, Serialize};

/// One node's attachment to a transport. It stays on the thread that opened it.
pub struct Port {
    /// The receiving half.
    pub rx: Box<dyn Receive>,
    /// The sending half, which the node uses while it holds a received frame.
    pub tx: Box<dyn Transmit>,
}

/// Opens the ports of one loop's nodes, in the order of those nodes. The loop calls it on its own
/// thread once that is pinned.
pub type OpenPorts = Box<dyn FnOnce() -> Vec<Port> + Send>;

/// Takes one frame, with the neighbour that sent it if the link proves that.
pub type Take<'a> = dyn FnMut(Option<NodeId>, &[u8]) -> ControlFlow<()> + 'a;

/// The receiving half of a [`Port`].
pub trait Receive {
    /// Hands waiting frames to `take` until it breaks or none is left, and never blocks. The frame
    /// on which `take` breaks is consumed; the rest wait for the next call.
    fn receive(&mut self, take: &mut Take<'_>);

    /// Says how the loop can sleep until a frame arrives.
    fn doorbell(&self) -> Doorbell<'_>;

    /// What this half has lost so far.
    fn losses(&self) -> Losses;
}

/// The sending half of a [`Port`].
pub trait Transmit: Wire {
    /// Sends the queued frames, and never blocks. Returns whether some still wait for room.
    fn flush(&mut self) -> bool;

    /// What this half has lost so far.
    fn losses(&self) -> Losses;
}

/// How a loop learns of a frame while it sleeps.
pub enum Doorbell<'a> {
    /// A frame is waiting already.
    Ringing,
    /// This descriptor becomes readable.
    Readable(BorrowedFd<'a>),
    /// The sender unparks this thread.
    Unpark,
    /// Nothing tells it, so it must poll.
    Silent,
}

/// Frames that a transport lost, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    /// Not sent: the link was full, down or unknown, or buffers ran out.
    pub unsent: u64,
    /// Dropped on arrival by the NIC, the kernel or a full queue.
    pub missed: u64,
    /// Arrived, but not as a well-formed packet for a node here.
    pub stray: u64,
}

impl std::ops::Add for Losses {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            unsent: self.unsent + other.unsent,
            missed: self.missed + other.missed,
            stray: self.stray + other.stray,
        }
    }
}
