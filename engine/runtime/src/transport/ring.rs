//! Frames between the nodes of one process, through lock-free rings.
//!
//! A sender copies a turn's frames for one neighbour into a packet, and hands the packet over
//! whole. The packet names its sender, so a ring proves who sent a frame.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

use chelate_core::{NodeId, Wire};
use crossbeam::queue::ArrayQueue;

use super::train::Train;
use super::{Doorbell, Losses, Port, Receive, Take, Transmit};

/// A packet is handed over when the next frame would take it past this.
const PACKET_BYTES: usize = 64 << 10;
/// The most packets that wait for one node. Frames beyond them are lost.
const PACKETS: usize = 1024;
const LEN_BYTES: usize = size_of::<u32>();

/// A network of rings, with one into each node.
#[derive(Clone)]
pub struct Rings(Arc<[Option<Inbox>]>);

/// Packets belong to their receiver, so one that stops costs the others nothing.
struct Inbox {
    full: ArrayQueue<(NodeId, Train)>,
    empty: ArrayQueue<Train>,
    made: AtomicUsize,
    reader: OnceLock<Thread>,
}

impl Rings {
    /// Rings among these nodes.
    pub fn new(nodes: &[NodeId]) -> Self {
        let mut inboxes = Vec::new();
        for node in nodes {
            inboxes.resize_with(inboxes.len().max(node.index() + 1), || None);
            let (full, empty) = (ArrayQueue::new(PACKETS), ArrayQueue::new(PACKETS));
            inboxes[node.index()] =
                Some(Inbox { full, empty, made: AtomicUsize::new(0), reader: OnceLock::new() });
        }
        Self(inboxes.into())
    }

    /// A node's port, for use on this thread.
    ///
    /// # Panics
    /// If the node is not on these rings, or its port has been opened before.
    pub fn port(&self, me: NodeId) -> Port {
        let inbox = self.inbox(me).expect("the node is on these rings");
        inbox.reader.set(thread::current()).expect("a port is opened once");
        let open = self.0.iter().map(|_| None).collect();
        Port {
            rx: Box::new(Reader { rings: self.clone(), me, packet: None, offset: 0 }),
            tx: Box::new(Writer { rings: self.clone(), me, open, touched: Vec::new(), unsent: 0 }),
        }
    }

    #[inline]
    fn inbox(&self, node: NodeId) -> Option<&Inbox> {
        self.0.get(node.index())?.as_ref()
    }
}

impl Inbox {
    fn empty_packet(&self) -> Option<Train> {
        self.empty.pop().or_else(|| {
            let more = |made| (made < PACKETS).then_some(made + 1);
            self.made
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, more)
                .ok()
                .map(|_| Train::default())
        })
    }

    fn hand_over(&self, sender: NodeId, packet: Train) {
        assert!(self.full.push((sender, packet)).is_ok(), "a ring has room for all its packets");
        if let Some(reader) = self.reader.get() {
            reader.unpark();
        }
    }
}

struct Reader {
    rings: Rings,
    me: NodeId,
    packet: Option<(NodeId, Train)>,
    offset: usize,
}

impl Receive for Reader {
    fn receive(&mut self, take: &mut Take<'_>) {
        let Some(inbox) = self.rings.inbox(self.me) else { return };
        // Looking first is cheaper than a pop that fails.
        while let Some((sender, mut packet)) =
            self.packet.take().or_else(|| (!inbox.full.is_empty()).then(|| inbox.full.pop())?)
        {
            while let Some((len, rest)) = packet.bytes()[self.offset..].split_first_chunk() {
                let frame = &rest[..u32::from_ne_bytes(*len) as usize];
                self.offset += LEN_BYTES + frame.len();
                if take(Some(sender), frame).is_break() {
                    self.packet = Some((sender, packet));
                    return;
                }
            }
            self.offset = 0;
            packet.clear();
            assert!(inbox.empty.push(packet).is_ok(), "a ring has room for all its packets");
        }
    }

    fn doorbell(&self) -> Doorbell<'_> {
        let is_empty = self.packet.is_none()
            && self.rings.inbox(self.me).is_none_or(|inbox| inbox.full.is_empty());
        if is_empty { Doorbell::Unpark } else { Doorbell::Ringing }
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }
}

struct Writer {
    rings: Rings,
    me: NodeId,
    /// The packet that is being filled for each node.
    open: Vec<Option<Train>>,
    touched: Vec<NodeId>,
    unsent: u64,
}

impl Wire for Writer {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        let packet = self.rings.inbox(hop).and_then(|inbox| {
            let open = &mut self.open[hop.index()];
            if let Some(full) = open.take_if(|packet| packet.len() + LEN_BYTES + len > PACKET_BYTES)
            {
                inbox.hand_over(self.me, full);
            }
            if open.is_none() {
                *open = Some(inbox.empty_packet()?);
                self.touched.push(hop);
            }
            open.as_mut()
        });
        self.unsent += u64::from(packet.is_none());
        let (prefix, frame) = packet?.extend(LEN_BYTES + len).split_first_chunk_mut()?;
        *prefix = (len as u32).to_ne_bytes();
        Some(frame)
    }
}

impl Transmit for Writer {
    fn flush(&mut self) -> bool {
        for hop in self.touched.drain(..) {
            if let (Some(packet), Some(inbox)) =
                (self.open[hop.index()].take(), self.rings.inbox(hop))
            {
                inbox.hand_over(self.me, packet);
            }
        }
        false
    }

    fn losses(&self) -> Losses {
        Losses { unsent: self.unsent, ..Losses::default() }
    }
}
