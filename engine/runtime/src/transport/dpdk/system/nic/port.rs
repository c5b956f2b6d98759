//! A node's port on the queue pair that it shares with the other nodes of its loop.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use chelate_core::{NodeId, Wire};
use dpdk_shim::{Buffers, Drops, Pool, Queue, RxQueue};

use super::arp::{self, Uplink};
use super::post::{self, Origin};
use super::{Route, Shared};
use crate::transport::dpdk::system::BURSTS_PER_CALL;
use crate::transport::dpdk::system::outbox::Outbox;
use crate::transport::dpdk::system::packet::{self, Arp, HEADER_BYTES};
use crate::transport::{Doorbell, Losses, Port, Receive, Take, Transmit};

/// Opens the ports of the nodes that listen on `udp_ports`, on the port's queue pair `index`.
pub fn open(
    shared: &Arc<Shared>,
    index: usize,
    queue: Queue,
    pool: Pool,
    udp_ports: &[u16],
) -> Vec<Port> {
    let (incoming, outgoing) = queue.open(&Buffers::new(pool));
    let mut replies = Outbox::new(outgoing.share());
    if index == 0 {
        arp::announce(&mut replies, shared);
        replies.flush();
    }
    // As senders, the nodes have their inboxes' numbers, and the queues come after them.
    let post = post::Sender::new(shared.inboxes.len() + index, &shared.inboxes);
    let cable = Rc::new(RefCell::new(Cable { queue: incoming, replies, post }));

    let port = |&udp_port: &u16| {
        let inbox = shared.inbox_by_port.get(udp_port).expect("every node here has an inbox");
        let rx = Receiver {
            shared: shared.clone(),
            cable: cable.clone(),
            inbox,
            reader: post::Reader::default(),
            losses: Losses::default(),
        };
        let tx = Transmitter {
            shared: shared.clone(),
            udp_port,
            uplink: Uplink::new(shared, Outbox::new(outgoing.share())),
            post: post::Sender::new(inbox, &shared.inboxes),
            unsent: 0,
        };
        Port { rx: Box::new(rx), tx: Box::new(tx) }
    };
    udp_ports.iter().map(port).collect()
}

/// A loop's receive queue, which each of its nodes polls in turn.
struct Cable {
    queue: RxQueue,
    /// For answers to ARP.
    replies: Outbox,
    /// For frames that are not for the node that polls.
    post: post::Sender,
}

struct Receiver {
    shared: Arc<Shared>,
    cable: Rc<RefCell<Cable>>,
    inbox: usize,
    reader: post::Reader,
    losses: Losses,
}

impl Receive for Receiver {
    fn receive(&mut self, take: &mut Take<'_>) {
        let shared = &*self.shared;
        let Cable { queue, replies, post } = &mut *self.cable.borrow_mut();

        let read = self.reader.read(&shared.inboxes[self.inbox], |origin, frame| {
            take(shared.cable_sender.filter(|_| origin == Origin::Cable), frame)
        });
        // Frames from the cable must not overtake those in the post. If some are left there, one
        // burst joins them, so that neighbours on this port cannot keep the cable from being read.
        let in_place = read.is_continue() && !post.holds(self.inbox);
        let bursts = if in_place { BURSTS_PER_CALL } else { 1 };

        let mut sort = |packet: &[u8]| {
            let datagram = packet::unwrap(packet, shared.ip, shared.largest_frame);
            match datagram.and_then(|(to, frame)| Some((shared.inbox_by_port.get(to)?, frame))) {
                Some((inbox, frame)) if in_place && inbox == self.inbox => {
                    return take(shared.cable_sender, frame);
                }
                Some((inbox, frame)) => match post.frame(inbox, Origin::Cable, frame.len()) {
                    Some(copy) => copy.copy_from_slice(frame),
                    None => self.losses.missed += 1,
                },
                None => {
                    let arp = Arp::parse(packet);
                    let ours = arp.is_some_and(|arp| arp::on_message(replies, shared, arp));
                    self.losses.stray += u64::from(!ours);
                }
            }
            ControlFlow::Continue(())
        };
        for _ in 0..bursts {
            if queue.burst(&mut sort) != ControlFlow::Continue(true) {
                break;
            }
        }
        post.flush(&shared.inboxes);
        replies.flush();
    }

    fn doorbell(&self) -> Doorbell<'_> {
        Doorbell::Silent
    }

    /// The port's first node also answers for the NIC's own counters.
    fn losses(&self) -> Losses {
        let drops = if self.inbox == 0 { self.shared.counters.read() } else { Drops::default() };
        self.losses + Losses { unsent: drops.unsent, missed: drops.missed, stray: drops.damaged }
    }
}

struct Transmitter {
    shared: Arc<Shared>,
    udp_port: u16,
    uplink: Uplink,
    post: post::Sender,
    unsent: u64,
}

impl Wire for Transmitter {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        let shared = &*self.shared;
        let route = shared.route_by_hop.get(hop.0).filter(|_| len <= shared.largest_frame);
        let frame = match route.map(|route| &shared.routes[route]) {
            None => None,
            Some(Route::Here { inbox }) => self.post.frame(*inbox, Origin::Here, len),
            Some(Route::Away { host, template }) => {
                self.uplink.packet(shared, *host, HEADER_BYTES + len).map(|(mac, packet)| {
                    let (headers, frame) = template.wrap(packet);
                    headers.address(self.udp_port, mac);
                    frame
                })
            }
        };
        self.unsent += u64::from(frame.is_none());
        frame
    }
}

impl Transmit for Transmitter {
    fn flush(&mut self) -> bool {
        self.uplink.flush(&self.shared) | self.post.flush(&self.shared.inboxes)
    }

    fn losses(&self) -> Losses {
        Losses { unsent: self.unsent + self.uplink.unsent, ..Losses::default() }
    }
}
