//! A node's port on its memif links. The switch has many links, and any other node has one.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::ControlFlow;

use chelate_core::{NodeId, Wire};
use dpdk_shim::{Buffers, Queue, RxQueue};

use crate::transport::dpdk::system::outbox::Outbox;
use crate::transport::dpdk::system::packet::{self, HEADER_BYTES, Mac, Template};
use crate::transport::dpdk::system::{BURSTS_PER_CALL, Index};
use crate::transport::{Doorbell, Losses, Port, Receive, Take, Transmit};

const UDP_PORT: u16 = 7000;

/// Opens `node`'s port on a queue pair to each neighbour.
pub fn open(node: NodeId, links: Vec<(NodeId, Queue)>, buffers: &Buffers, mtu: usize) -> Port {
    let largest_frame = packet::largest_frame(mtu);
    let ip = *address(node).1.ip();
    let mut rx = Receiver { links: Vec::new(), next: 0, ip, largest_frame, stray: 0 };
    let mut tx = Transmitter {
        links: Vec::new(),
        by_hop: Index::new(links.iter().map(|(neighbour, _)| neighbour.0)),
        busy: Vec::with_capacity(links.len()),
        largest_frame,
        unsent: 0,
    };
    for (neighbour, queue) in links {
        let (incoming, outgoing) = queue.open(buffers);
        let template = Template::new(address(node), address(neighbour));
        rx.links.push((neighbour, incoming));
        tx.links.push(Link { template, busy: false, outbox: Outbox::new(outgoing) });
    }
    Port { rx: Box::new(rx), tx: Box::new(tx) }
}

/// Addresses that never leave shared memory, from the range that is reserved for benchmarks.
fn address(node: NodeId) -> (Mac, SocketAddrV4) {
    let [high, low] = node.0.to_be_bytes();
    ([2, 0, 0, 0, high, low], SocketAddrV4::new(Ipv4Addr::new(198, 18, high, low), UDP_PORT))
}

struct Receiver {
    links: Vec<(NodeId, RxQueue)>,
    /// The link whose turn it is. It carries over from call to call, so no link can starve another.
    next: usize,
    ip: Ipv4Addr,
    largest_frame: usize,
    stray: u64,
}

impl Receiver {
    /// Takes a burst from each link, and returns whether any of them may have more.
    #[inline]
    fn round(&mut self, take: &mut Take<'_>) -> ControlFlow<(), bool> {
        let (count, mut more) = (self.links.len(), false);
        for _ in 0..count {
            let (neighbour, queue) = &mut self.links[self.next];
            self.next = if self.next + 1 == count { 0 } else { self.next + 1 };
            more |= queue.burst(|packet| {
                if let Some((UDP_PORT, frame)) = packet::unwrap(packet, self.ip, self.largest_frame)
                {
                    return take(Some(*neighbour), frame);
                }
                self.stray += 1;
                ControlFlow::Continue(())
            })?;
        }
        ControlFlow::Continue(more)
    }
}

impl Receive for Receiver {
    fn receive(&mut self, take: &mut Take<'_>) {
        for _ in 0..BURSTS_PER_CALL {
            if self.round(take) != ControlFlow::Continue(true) {
                return;
            }
        }
    }

    fn doorbell(&self) -> Doorbell<'_> {
        Doorbell::Silent
    }

    fn losses(&self) -> Losses {
        Losses { stray: self.stray, ..Losses::default() }
    }
}

struct Transmitter {
    links: Vec<Link>,
    by_hop: Index,
    /// The links that have something to send, so that a flush costs nothing for the others.
    busy: Vec<usize>,
    largest_frame: usize,
    unsent: u64,
}

struct Link {
    template: Template,
    busy: bool,
    outbox: Outbox,
}

impl Wire for Transmitter {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        if let Some(at) = self.by_hop.get(hop.0).filter(|_| len <= self.largest_frame) {
            let link = &mut self.links[at];
            if !link.busy {
                link.busy = true;
                self.busy.push(at);
            }
            if let Some(packet) = link.outbox.packet(HEADER_BYTES + len) {
                return Some(link.template.wrap(packet).1);
            }
        }
        self.unsent += 1;
        None
    }
}

impl Transmit for Transmitter {
    fn flush(&mut self) -> bool {
        self.busy.retain(|&at| {
            let link = &mut self.links[at];
            link.busy = link.outbox.flush();
            link.busy
        });
        !self.busy.is_empty()
    }

    fn losses(&self) -> Losses {
        Losses { unsent: self.unsent, ..Losses::default() }
    }
}
