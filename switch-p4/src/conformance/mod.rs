//! The frames with which the program is compared with the software switch, in the interpreter and
//! on a real chip.

mod traffic;

use chelate_core::wire::{HEADER_BYTES, Header};
use chelate_core::{Group, NodeId, Wire};
use etherparse::PacketBuilder;

pub use self::traffic::{Landmarks, Traffic};
use crate::Address;

/// Keeps the frames that a node sends, each with the neighbour that it is for.
#[derive(Default)]
pub struct Outbox(pub Vec<(NodeId, Vec<u8>)>);

impl Wire for Outbox {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        self.0.push((hop, vec![0; len]));
        self.0.last_mut().map(|(_, frame)| &mut frame[..])
    }
}

/// A frame without a MAC.
pub fn frame(group: &Group, header: &Header, body: &[u8]) -> Vec<u8> {
    let mut head = [0; HEADER_BYTES];
    header.write(group, body.len(), &mut head);
    [&head, body].concat()
}

/// The Ethernet frame of a datagram.
///
/// # Panics
/// If the payload does not fit one.
pub fn udp(from: Address, to: Address, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ethernet2(from.mac, to.mac)
        .ipv4(from.socket.ip().octets(), to.socket.ip().octets(), 64)
        .udp(from.socket.port(), to.socket.port())
        .write(&mut packet, payload)
        .expect("the payload fits a datagram");
    packet
}
