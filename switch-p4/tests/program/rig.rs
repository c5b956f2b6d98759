//! A group cabled to an interpreted chip.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use chelate_core::{Group, NodeId, Secret, Slot, Time};
use chelate_protocols::ledger::Link;
use chelate_protocols::{Blueprint, Medium, Protocol, Settings};
pub use chelate_switch_p4::conformance::{frame, udp};
use chelate_switch_p4::interpreter::{Chip, Fault};
use chelate_switch_p4::{Address, Mode, Port, Source, Station, Tenant, Write};
use etherparse::{LinkSlice, NetSlice, SlicedPacket, TransportSlice};

pub const SECRET: Secret = Secret([7; 32]);
pub const CABLED: Medium = Medium { proves_sender: true, always_switched: true };

/// Frames, each with the node that it reaches.
pub type Deliveries = Vec<(NodeId, Vec<u8>)>;

pub struct Rig {
    pub tenant: Tenant,
    /// The checkpoint that the window starts after.
    pub base: Slot,
}

impl Rig {
    /// Sets a group up in the place of its number, with a port for each node.
    pub fn new(chip: &mut Chip, mode: Mode, group: &Arc<Group>, start: Link) -> Self {
        let (index, switch) = (group.number.into(), address(group, NodeId::SWITCH));
        let tenant = Tenant::new(index, mode, group.clone(), switch, stations(group)).unwrap();
        write(chip, &tenant.set_up(start));
        Self { tenant, base: start.slot }
    }

    pub fn station(&self, node: NodeId) -> Station {
        *self.tenant.stations().iter().find(|station| station.node == node).unwrap()
    }

    /// The packet in which a node sends a frame.
    pub fn wrap(&self, node: NodeId, frame: &[u8]) -> Vec<u8> {
        udp(self.station(node).address, self.tenant.switch(), frame)
    }

    /// Sends a frame up a node's cable.
    pub fn send(
        &self,
        chip: &mut Chip,
        node: NodeId,
        frame: &[u8],
        now: Time,
    ) -> Result<Deliveries, Fault> {
        let sent = chip.process(self.station(node).port, &self.wrap(node, frame), now.0)?;
        Ok(sent.iter().map(|(port, packet)| self.unwrap(*port, packet)).collect())
    }

    /// Checks a packet as the node behind this port would, and takes its frame out.
    fn unwrap(&self, port: Port, packet: &[u8]) -> (NodeId, Vec<u8>) {
        let station = self.tenant.stations().iter().find(|station| station.port == port).unwrap();
        let SlicedPacket {
            link: Some(LinkSlice::Ethernet2(ethernet)),
            net: Some(NetSlice::Ipv4(ip)),
            transport: Some(TransportSlice::Udp(udp)),
            ..
        } = SlicedPacket::from_ethernet(packet).unwrap()
        else {
            panic!("not a datagram: {packet:?}");
        };
        let ip = ip.header().to_header();
        let end =
            |mac, ip: [u8; 4], port| Address { mac, socket: SocketAddrV4::new(ip.into(), port) };
        assert_eq!(end(ethernet.source(), ip.source, udp.source_port()), self.tenant.switch());
        let destination = end(ethernet.destination(), ip.destination, udp.destination_port());
        assert_eq!(destination, station.address);
        assert_eq!((ip.header_checksum, udp.checksum()), (ip.calc_header_checksum(), 0));
        assert_eq!(ip.payload_len(), Ok(udp.length()));
        (station.node, udp.payload().into())
    }

    /// Does for an `ADVANCE` what a controller does: moves the window if the slot is in it.
    pub fn advance(&mut self, chip: &mut Chip, checkpoint: Link) {
        if (self.base + 1..=self.last_slot(chip)).contains(&checkpoint.slot) {
            write(chip, &self.tenant.advance(checkpoint));
            self.base = checkpoint.slot;
        }
    }

    pub fn last_slot(&self, chip: &Chip) -> Slot {
        let low = (self.register(chip, "next_slot") as u32).wrapping_sub(1);
        Slot(self.register(chip, "slot_high.cells") << 32 | u64::from(low))
    }

    /// The group's cell in a register.
    pub fn register(&self, chip: &Chip, name: &str) -> u64 {
        chip.register(&format!("pipe.Ingress.{name}"), self.tenant.index()).unwrap()
    }
}

pub fn shipped() -> Chip {
    Chip::load(&Source::shipped(), 1).unwrap()
}

pub fn write(chip: &mut Chip, writes: &[Write]) {
    writes.iter().for_each(|write| chip.write(write).unwrap());
}

/// A group with three clients and small frames.
pub fn group(protocol: Protocol, number: u16, replicas: usize, window_slots: u64) -> Arc<Group> {
    let settings =
        Settings { replicas: Some(replicas), clients: 3, mtu: 1500, ..Settings::default() };
    let mut group =
        Group::clone(Blueprint::new(protocol, &settings, CABLED, SECRET).unwrap().group());
    (group.number, group.limits.window_slots) = (number, window_slots);
    Arc::new(group)
}

pub fn stations(group: &Group) -> Vec<Station> {
    let nodes = group.replicas().map(NodeId::from).chain(group.clients().map(NodeId::from));
    let ports = (0..).map(|index| Port(128 + 32 * group.number + index));
    let station = |(node, port)| Station { node, port, address: address(group, node) };
    nodes.chain([NodeId::CONTROLLER]).zip(ports).map(station).collect()
}

pub fn address(group: &Group, node: NodeId) -> Address {
    let ([hi, lo], number) = (node.0.to_be_bytes(), group.number as u8);
    let socket = SocketAddrV4::new(Ipv4Addr::new(127, number, hi, lo), 7000 + node.0);
    Address { mac: [2, 0, 0, number, hi, lo], socket }
}
