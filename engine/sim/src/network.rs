//! Frames on their way, and what can become of them.

use std::collections::BTreeMap;
use std::time::Duration;

use chelate_core::wire::{Frame, HEADER_BYTES, Header};
use chelate_core::{Group, Node, NodeId, Reject, Sink, Time, Wire};

/// How long a frame takes over one link.
const LATENCY: Duration = Duration::from_micros(2);

/// A frame on one link. One that crosses a switch is two packets.
#[derive(Clone, Debug)]
pub struct Packet {
    /// The node that put it on the link.
    pub source: NodeId,
    /// The node at the link's other end.
    pub hop: NodeId,
    /// Its header, as it was sent.
    pub header: Header,
    /// The whole frame.
    pub bytes: Vec<u8>,
    body_len: usize,
}

impl Packet {
    /// What follows the header, without the MAC.
    pub fn body(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..][..self.body_len]
    }
}

/// What becomes of a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It arrives, in order.
    Deliver,
    /// It is lost.
    Drop,
    /// It waits in [`Cluster::take_held`](crate::Cluster::take_held).
    Hold,
    /// It arrives this much later.
    Delay(Duration),
    /// It arrives, and does so again this much later.
    Repeat(Duration),
    /// These bytes arrive in its place.
    Damage(Vec<u8>),
    /// Its source lies: it sends this header and body instead, correctly authenticated.
    Replace(Header, Vec<u8>),
}

/// The packets in flight, in order of arrival.
#[derive(Default)]
pub(crate) struct Links {
    flying: BTreeMap<(Time, u64), Packet>,
    launched: u64,
}

impl Links {
    pub fn launch(&mut self, packet: Packet, at: Time) {
        self.launched += 1;
        self.flying.insert((at + LATENCY, self.launched), packet);
    }

    pub fn next_arrival(&self) -> Time {
        self.flying.first_key_value().map_or(Time::NEVER, |(&(at, _), _)| at)
    }

    pub fn land(&mut self, now: Time) -> Option<Packet> {
        self.flying.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}

/// What a node sends in one turn.
#[derive(Default)]
pub(crate) struct Outbox(Vec<(NodeId, Vec<u8>)>);

impl Outbox {
    pub fn into_packets(self, source: NodeId, group: &Group) -> Vec<Packet> {
        let packet = |(hop, bytes): (NodeId, Vec<u8>)| {
            let frame = Frame::parse(&bytes, group).expect("a node sends whole frames");
            Packet { source, hop, header: frame.header, body_len: frame.body.len(), bytes }
        };
        self.0.into_iter().map(packet).collect()
    }
}

impl Wire for Outbox {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        // Not zeros: a real buffer holds an old frame.
        self.0.push((hop, vec![0xa5; len]));
        self.0.last_mut().map(|(_, bytes)| bytes.as_mut_slice())
    }
}

/// A node that sends one given frame, under the keys of whoever it stands in for.
pub(crate) struct Puppet(pub Header, pub Vec<u8>);

impl Node for Puppet {
    fn on_frame(&mut self, _: &Frame<'_>, _: &mut Sink<'_>) -> Result<(), Reject> {
        Err(Reject::Forbidden)
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        sink.deliver(self.0, &[&self.1]);
    }
}
