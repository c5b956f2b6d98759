//! Frames on their way to a node of the same port, on this loop or another.
//!
//! They travel in batches, so the two sides meet once a turn and never wait for each other. A few
//! batches circulate between each sender and each node, which bounds the memory.

use std::mem;
use std::ops::ControlFlow;

use crossbeam::queue::ArrayQueue;

use crate::transport::dpdk::system::batch::Batch;

/// The batches that a sender can have out with one node, beside the one that it is filling.
const IN_FLIGHT: usize = 2;

/// Where a frame entered this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Cable,
    Here,
}

/// One node's incoming batches.
pub struct Inbox {
    /// Each with the sender that it came from.
    full: ArrayQueue<(usize, Batch)>,
    /// For each sender, the batches that are back with it.
    empty: Vec<ArrayQueue<Batch>>,
}

impl Inbox {
    pub fn new(senders: usize) -> Self {
        let empty = |_| {
            let queue = ArrayQueue::new(IN_FLIGHT);
            while queue.push(Batch::default()).is_ok() {}
            queue
        };
        Self {
            full: ArrayQueue::new(senders * IN_FLIGHT),
            empty: (0..senders).map(empty).collect(),
        }
    }
}

/// The outgoing batches of a node, or of a loop's receive queue.
pub struct Sender {
    /// Its number among the port's senders.
    id: usize,
    /// For each inbox, the batch that is being filled.
    open: Vec<Batch>,
    /// The inboxes whose open batch is not empty.
    busy: Vec<usize>,
}

impl Sender {
    pub fn new(id: usize, inboxes: &[Inbox]) -> Self {
        let open = inboxes.iter().map(|_| Batch::default()).collect();
        Self { id, open, busy: Vec::with_capacity(inboxes.len()) }
    }

    /// Queues a frame of `len` bytes for the caller to fill, unless too many wait already.
    #[inline]
    pub fn frame(&mut self, inbox: usize, origin: Origin, len: usize) -> Option<&mut [u8]> {
        let batch = &mut self.open[inbox];
        if batch.is_empty() {
            self.busy.push(inbox);
        }
        let (tag, frame) = batch.push(1 + len)?.split_first_mut()?;
        *tag = origin as u8;
        Some(frame)
    }

    /// Hands over each open batch whose node has given one back. Returns whether some remain.
    #[inline]
    pub fn flush(&mut self, inboxes: &[Inbox]) -> bool {
        self.busy.retain(|&at| {
            let Some(empty) = inboxes[at].empty[self.id].pop() else { return true };
            let full = mem::replace(&mut self.open[at], empty);
            assert!(inboxes[at].full.push((self.id, full)).is_ok(), "every batch has a place");
            false
        });
        !self.busy.is_empty()
    }

    /// Whether frames for `inbox` have yet to be handed over.
    #[inline]
    pub fn holds(&self, inbox: usize) -> bool {
        !self.open[inbox].is_empty()
    }
}

/// A node's place in its inbox.
#[derive(Default)]
pub struct Reader {
    current: Option<(usize, Batch)>,
}

impl Reader {
    /// Hands frames to `each` until it breaks or the inbox is empty.
    #[inline]
    pub fn read(
        &mut self,
        inbox: &Inbox,
        mut each: impl FnMut(Origin, &[u8]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        loop {
            // `pop` on an empty queue costs a fence, and `is_empty` does not.
            if self.current.is_none() && !inbox.full.is_empty() {
                self.current = inbox.full.pop();
            }
            let Some((_, batch)) = &mut self.current else { return ControlFlow::Continue(()) };
            while let Some([tag, frame @ ..]) = batch.pop() {
                each(
                    if *tag == Origin::Cable as u8 { Origin::Cable } else { Origin::Here },
                    frame,
                )?;
            }
            if let Some((sender, batch)) = self.current.take() {
                assert!(inbox.empty[sender].push(batch).is_ok(), "every batch has a place");
            }
        }
    }
}
