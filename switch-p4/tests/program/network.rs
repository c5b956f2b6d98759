//! What the software switch has no part in: addresses, ARP, the clock, loss and the chip's limits.

use std::sync::Arc;

use chelate_core::wire::{Frame, HEADER_BYTES, Header, Kind};
use chelate_core::{ClientId, Group, NodeId, Slot, Time};
use chelate_protocols::ledger::Link;
use chelate_protocols::{paxos, switchbft};
use chelate_switch_p4::interpreter::Chip;
use chelate_switch_p4::{GROUPS, Mode, Port, REPLICAS, ROWS, Station, Tenant, Unfit, set_clock};
use etherparse::{ArpHardwareId, ArpOperation, ArpPacket, EtherType, PacketBuilder};

use crate::rig::{self, Rig};

const CLIENT: NodeId = NodeId(256);

/// A SwitchBFT group with the largest window, and a request for it.
fn start() -> (Chip, Rig, Vec<u8>) {
    let (mut chip, group) = (rig::shipped(), rig::group(switchbft::PROTOCOL, 1, 3, ROWS));
    let rig = Rig::new(&mut chip, Mode::SwitchBft, &group, Link::default());
    let header = Header { from: CLIENT, to: NodeId::SWITCH, ..Header::new(Kind::REQUEST, Slot(0)) };
    (chip, rig, rig::frame(&group, &header, &[1; 64]))
}

fn answer(chip: &mut Chip, rig: &Rig, node: NodeId, frame: &[u8], now: Time) -> Header {
    let sent = rig.send(chip, node, frame, now).unwrap();
    Frame::parse(&sent[0].1, rig.tenant.group()).unwrap().header
}

#[test]
fn the_largest_window_fills_without_reusing_a_row() {
    let (mut chip, rig, request) = start();
    for slot in 1..=ROWS {
        assert_eq!(answer(&mut chip, &rig, CLIENT, &request, Time(slot)).slot, Slot(slot));
    }
    assert_eq!(answer(&mut chip, &rig, CLIENT, &request, Time(0)).kind, Kind::REFUSED);
    for slot in 1..=ROWS {
        let supply = Header { to: NodeId(1), ..Header::new(Kind::SUPPLY, Slot(slot)) };
        let supply = rig::frame(rig.tenant.group(), &supply, &[]);
        assert_eq!(answer(&mut chip, &rig, NodeId(0), &supply, Time(0)).time, Time(slot));
    }
}

#[test]
fn only_whole_datagrams_to_the_switch_get_in() {
    let (mut chip, rig, request) = start();
    let (client, packet) = (rig.station(CLIENT), rig.wrap(CLIENT, &request));
    let mut copies = |port, packet: &[u8]| chip.process(port, packet, 0).unwrap().len();
    assert_eq!(copies(client.port, &packet), 3);
    assert_eq!(copies(Port(0), &packet), 0, "an unknown port");

    let damage = [
        ("another MAC address", 5, 1),
        ("another EtherType", 13, 1),
        ("IP options", 14, 3),
        ("a wrong IP length", 17, 1),
        ("a first fragment", 20, 0x20),
        ("a later fragment", 21, 1),
        ("another protocol", 23, 1),
        ("another IP address", 33, 1),
        ("another UDP port", 37, 1),
        ("a wrong UDP length", 39, 1),
    ];
    for (name, at, bits) in damage {
        let mut packet = packet.clone();
        packet[at] ^= bits;
        assert_eq!(copies(client.port, &packet), 0, "{name}");
    }
    for length in 0..packet.len() - request.len() + HEADER_BYTES {
        assert_eq!(copies(client.port, &packet[..length]), 0, "{length} bytes");
    }
    let direct = rig::udp(rig.tenant.switch(), rig.station(NodeId(0)).address, &request);
    assert_eq!(copies(client.port, &direct), 0, "straight to a replica, in the switch's name");
}

#[test]
fn arp_is_answered_for_the_switch_alone() {
    let (mut chip, rig, _) = start();
    let Station { port, address: client, .. } = rig.station(CLIENT);
    let (switch, replica) = (rig.tenant.switch(), rig.station(NodeId(0)).address);
    let arp = |operation, from: ([u8; 6], [u8; 4]), to: ([u8; 6], [u8; 4]), destination| {
        let (hardware, protocol) = (ArpHardwareId::ETHERNET, EtherType::IPV4);
        let arp = ArpPacket::new(hardware, protocol, operation, &from.0, &from.1, &to.0, &to.1);
        let mut packet = Vec::new();
        PacketBuilder::ethernet2(from.0, destination).arp(arp.unwrap()).write(&mut packet).unwrap();
        packet
    };
    let [client, switch, replica] =
        [client, switch, replica].map(|it| (it.mac, it.socket.ip().octets()));
    let mut send = |operation, ip| {
        chip.process(port, &arp(operation, client, ([0; 6], ip), [0xff; 6]), 0).unwrap()
    };
    let reply = arp(ArpOperation::REPLY, switch, client, client.0);
    assert_eq!(send(ArpOperation::REQUEST, switch.1), [(port, reply)]);
    assert_eq!(send(ArpOperation::REQUEST, replica.1), []);
    assert_eq!(send(ArpOperation::REPLY, switch.1), []);
}

#[test]
fn stamps_follow_the_wall_clock_across_the_wrap_of_the_chips() {
    let (mut chip, rig, request) = start();
    let wall = 1_800_000_000_123_456_789;
    for reading in [5, (1 << 47) - 1000, 1 << 47, (1 << 48) - 1000] {
        rig::write(&mut chip, &set_clock(Time(wall), reading));
        let [first, later] = [0, 1 << 46]
            .map(|span| answer(&mut chip, &rig, CLIENT, &request, Time(reading + span)).time.0);
        assert!(first.abs_diff(wall) <= 1 << 31, "{first} at {reading}");
        assert_eq!(later - first, 1 << 46, "at {reading}");
    }
}

#[test]
fn copies_are_lost_at_the_set_rate_and_counted() {
    for (share, expected) in [(0.0, 0..=0), (0.1, 240..=360), (1.0, 3000..=3000)] {
        let (mut chip, rig, request) = start();
        chip.write(&rig.tenant.set_loss(share)).unwrap();
        let sent = (0..1000).map(|_| rig.send(&mut chip, CLIENT, &request, Time(0)).unwrap().len());
        let lost = 3000 - sent.sum::<usize>() as u64;
        assert!(expected.contains(&lost), "{lost} lost at {share}");
        let ports = rig.tenant.stations().iter().map(|station| station.port.0.into());
        let counted = ports.map(|port| chip.counter("pipe.Egress.lost", port).unwrap());
        assert_eq!(counted.sum::<u64>(), lost);
    }
}

#[test]
fn a_group_that_the_program_cannot_serve_is_refused() {
    let unfit = |index, mode, group: &Arc<Group>, recable: fn(&mut [Station])| {
        let mut stations = rig::stations(group);
        recable(&mut stations);
        Tenant::new(index, mode, group.clone(), rig::address(group, NodeId::SWITCH), stations).err()
    };
    let group = |replicas, window| rig::group(switchbft::PROTOCOL, 0, replicas, window);
    let (mode, fits) = (Mode::SwitchBft, group(REPLICAS, ROWS));
    let mut with_macs = Group::clone(&fits);
    with_macs.links.mac = true;

    assert_eq!(unfit(GROUPS - 1, mode, &fits, |_| {}), None);
    assert_eq!(unfit(GROUPS, mode, &fits, |_| {}), Some(Unfit::Groups));
    let (replicas, window) = (REPLICAS + 1, 2 * ROWS);
    assert_eq!(unfit(0, mode, &group(replicas, 8), |_| {}), Some(Unfit::Replicas(replicas)));
    assert_eq!(unfit(0, mode, &group(3, window), |_| {}), Some(Unfit::Window(window)));
    assert_eq!(unfit(0, mode, &with_macs.into(), |_| {}), Some(Unfit::LinkMacs));
    for node in [NodeId::SWITCH, NodeId(1), ClientId(9).into()] {
        let stations = rig::stations(&fits);
        let stations = [&stations[..], &[Station { node, ..stations[0] }]].concat();
        let tenant = Tenant::new(0, mode, fits.clone(), stations[0].address, stations);
        assert_eq!(tenant.err(), Some(Unfit::Station(node)));
    }

    let two_pipes: fn(&mut [Station]) = |stations| stations[2].port = Port(0);
    assert_eq!(unfit(0, mode, &fits, two_pipes), Some(Unfit::Pipes(NodeId(0), NodeId(2))));
    assert_eq!(unfit(0, Mode::Forwarder, &rig::group(paxos::PROTOCOL, 0, 3, 8), two_pipes), None);
}
