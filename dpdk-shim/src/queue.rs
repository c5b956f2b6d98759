//! The data path: one receive queue and one transmit queue, a burst at a time.

use std::ops::ControlFlow;
use std::slice;

use crate::{BURST, Buffers, sys};

/// The sole right to one queue pair of a started port. It can move to the thread that will use it.
#[derive(Debug)]
pub struct Queue {
    pub(crate) port: u16,
    pub(crate) index: u16,
}

impl Queue {
    /// Opens both directions on this thread. Packets to send are built in `buffers`.
    pub fn open(self, buffers: &Buffers) -> (RxQueue, TxQueue) {
        let Self { port, index } = self;
        let burst = sys::shim_burst::EMPTY;
        (
            RxQueue { port, index, next: 0, count: 0, burst },
            TxQueue { port, index, count: 0, buffers: buffers.clone(), burst },
        )
    }
}

/// A receive queue.
pub struct RxQueue {
    port: u16,
    index: u16,
    next: usize,
    /// The queue owns this many buffers of `burst`.
    count: usize,
    burst: sys::shim_burst,
}

impl RxQueue {
    /// Hands one burst to `each`, or the rest of the burst on which it last broke. Unless it
    /// breaks, returns whether more packets may be waiting.
    ///
    /// A packet that did not fit in one buffer comes as an empty slice.
    #[inline]
    pub fn burst(
        &mut self,
        mut each: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> ControlFlow<(), bool> {
        let resumed = self.count != 0;
        if !resumed {
            // SAFETY: the port has started and never stops, nothing else polls this queue, and
            // `burst` owns nothing that this overwrites.
            self.count =
                unsafe { sys::shim_receive(self.port, self.index, &mut self.burst) }.into();
            if self.count == 0 {
                return ControlFlow::Continue(false);
            }
        }
        while self.next < self.count {
            let (data, len) = (self.burst.data[self.next], self.burst.lens[self.next]);
            self.next += 1;
            // SAFETY: the driver put `len` bytes there, in a buffer that we own until `release`.
            each(unsafe { slice::from_raw_parts(data, len.into()) })?;
        }
        let more = resumed || self.count == BURST;
        self.release();
        ControlFlow::Continue(more)
    }

    #[inline]
    fn release(&mut self) {
        // SAFETY: we own these, no slice of them outlives `each`, and the next line forgets them.
        unsafe { sys::free(&mut self.burst.mbufs[..self.count]) };
        (self.next, self.count) = (0, 0);
    }
}

impl Drop for RxQueue {
    fn drop(&mut self) {
        self.release();
    }
}

/// A transmit queue, with up to a burst of packets staged in front of it.
pub struct TxQueue {
    port: u16,
    index: u16,
    /// The queue owns this many buffers of `burst`.
    count: usize,
    buffers: Buffers,
    burst: sys::shim_burst,
}

impl TxQueue {
    /// Another staging area in front of the same queue, for another sender on this thread.
    pub fn share(&self) -> Self {
        let (buffers, burst) = (self.buffers.clone(), sys::shim_burst::EMPTY);
        Self { port: self.port, index: self.index, count: 0, buffers, burst }
    }

    /// How many packets wait for [`Self::send`].
    #[inline]
    pub fn staged(&self) -> usize {
        self.count
    }

    /// Whether there is a place and a buffer for another packet.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.count < BURST && self.buffers.replenish()
    }

    /// Stages a packet of `len` bytes and returns it to be filled: it holds an old packet's bytes.
    /// `None` means that there is no room, or that `len` is 0 or more than a buffer holds.
    #[inline]
    pub fn stage(&mut self, len: usize) -> Option<&mut [u8]> {
        let at = self.count;
        if at >= BURST || len == 0 || len > self.buffers.room() {
            return None;
        }
        let (mbuf, data) = self.buffers.take()?;
        self.burst.mbufs[at] = mbuf;
        self.burst.lens[at] = len as u16;
        self.count += 1;
        // SAFETY: we own the buffer until `send`, which the borrow rules out, and `len` is within
        // its room. Pools are mapped memory, so every byte is initialised.
        Some(unsafe { slice::from_raw_parts_mut(data, len) })
    }

    /// Offers the staged packets to the device. Those that it has no room for stay, in order.
    #[inline]
    pub fn send(&mut self) {
        if self.count != 0 {
            // SAFETY: the port has started and never stops, and only this thread sends on this queue.
            // We own the first `count` buffers, all of one pool, and keep only those refused.
            let left = unsafe {
                sys::shim_transmit(self.port, self.index, &mut self.burst, self.count as u16)
            };
            self.count = left.into();
        }
    }
}

impl Drop for TxQueue {
    fn drop(&mut self) {
        // SAFETY: the device never took these.
        unsafe { sys::free(&mut self.burst.mbufs[..self.count]) }
    }
}
