//! A transmit queue with a bounded backlog, for the times when the device's ring is full.

use std::mem;

use dpdk_shim::{BURST, TxQueue};

use super::batch::{Batch, MOST_WAITING};

/// Sends packets in order. While the device keeps up, they are written straight into its buffers.
pub struct Outbox {
    queue: TxQueue,
    /// The backlog's older part, which only drains.
    older: Batch,
    /// The backlog's newer part, which only fills. The two change places, so the memory in use
    /// follows the backlog's size and not its age.
    newer: Batch,
}

impl Outbox {
    pub fn new(queue: TxQueue) -> Self {
        Self { queue, older: Batch::reserved(), newer: Batch::reserved() }
    }

    /// Queues a packet of `len` bytes for the caller to fill, unless the backlog is full. `len`
    /// must fit in a buffer. A complete burst of earlier packets leaves at once, while it is hot.
    #[inline(always)]
    pub fn packet(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.backlog() == 0 {
            if self.queue.staged() == BURST {
                self.queue.send();
            }
            if self.queue.has_room() {
                return self.queue.stage(len);
            }
        }
        self.defer(len)
    }

    /// Sends all that the device has room for, and returns whether some packets still wait.
    #[inline]
    pub fn flush(&mut self) -> bool {
        self.queue.send();
        if self.backlog() != 0 {
            self.drain();
        }
        self.queue.staged() + self.backlog() != 0
    }

    #[inline]
    fn backlog(&self) -> usize {
        self.older.len() + self.newer.len()
    }

    #[inline(never)]
    fn defer(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.backlog() == MOST_WAITING {
            self.flush();
        }
        if self.backlog() == MOST_WAITING { None } else { self.newer.push(len) }
    }

    fn drain(&mut self) {
        while self.queue.staged() == 0 && self.backlog() != 0 && self.queue.has_room() {
            while self.queue.has_room() {
                if self.older.is_empty() {
                    mem::swap(&mut self.older, &mut self.newer);
                }
                let Some(packet) = self.older.pop() else { break };
                self.queue.stage(packet.len()).expect("there is room").copy_from_slice(packet);
            }
            self.queue.send();
        }
    }
}
