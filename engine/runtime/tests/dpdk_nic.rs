//! The NIC path, through af_packet on a veth pair in a network namespace of the test's own.

#![cfg(feature = "dpdk")]

mod dpdk_support;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;
use std::thread;

use chelate::transport::dpdk::{self, Fabric, Plan};
use chelate::transport::{Losses, Port};
use chelate_core::NodeId;
use dpdk_support::*;

const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const A: NodeId = NodeId(0);
const B: NodeId = NodeId(1);
const C: NodeId = NodeId(2);
/// The only node at [`FAR`].
const PEER: NodeId = NodeId::SWITCH;

fn address(node: NodeId) -> SocketAddrV4 {
    SocketAddrV4::new(if node == PEER { FAR } else { NEAR }, 7000 + node.0)
}

/// A plan for the nodes of `loops` in a group of those and `others`.
fn plan(device: &str, mtu: usize, loops: &[&[NodeId]], others: &[NodeId], cabled: bool) -> Plan {
    let here = loops.concat();
    let fabric = Fabric::Nic {
        device: device.parse().unwrap(),
        ip: *address(here[0]).ip(),
        addresses: here.iter().chain(others).map(|&node| (node, address(node))).collect(),
        cabled_to_switch: cabled,
    };
    Plan { mtu, loops: loops.iter().map(|nodes| nodes.to_vec()).collect(), fabric }
}

fn ip(arguments: &str) {
    let status = Command::new("ip").args(arguments.split(' ')).status().expect("install iproute2");
    assert!(status.success(), "ip {arguments}");
}

/// Joins `near` and `far`, with no IPv6 chatter on them.
fn cable(mtu: usize) {
    ip("link add name near type veth peer name far");
    for end in ["near", "far"] {
        ip(&format!("link set {end} mtu {mtu} addrgenmode none"));
        ip(&format!("link set {end} up"));
    }
}

/// Runs `test` in a namespace with a cable in it.
fn isolated(mtu: usize, test: impl FnOnce()) {
    roles(|_, _| {
        cable(mtu);
        test();
    });
    spawn_isolated("all", scratch().path()).finish();
}

/// Puts the kernel at the far end, as [`PEER`].
fn kernel_peer() -> UdpSocket {
    ip(&format!("address add {FAR}/24 dev far"));
    let socket = UdpSocket::bind(address(PEER)).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

/// Flushes and polls `port`, which must get no frame, until the kernel has a datagram.
fn next_datagram(port: &mut Port, socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let (mut bytes, mut got) = (vec![0; 10_000], None);
    until(|| {
        port.tx.flush();
        port.rx.receive(&mut |_, _| panic!("no frame is due"));
        got = socket.recv_from(&mut bytes).ok();
        got.is_some()
    });
    let (len, from) = got.unwrap();
    (bytes[..len].to_vec(), from)
}

#[test]
fn the_kernel_accepts_our_arp_ip_and_udp() {
    isolated(9000, || {
        let socket = kernel_peer();
        let mut port = open(&plan("af_packet:near", 9000, &[&[A]], &[PEER], false)).remove(0);
        let (stream, mut received) = (Stream::new(A, 9000), 0);
        for number in 0..100 {
            // Half-way, the kernel must ask for our address.
            if number == 50 {
                ip("neighbour flush dev far");
            }
            assert_eq!(stream.send(&mut port, PEER, number..number + 1), 1);
            let (frame, from) = next_datagram(&mut port, &socket);
            assert_eq!((&frame, from), (&stream.frame(number), address(A).into()));
            socket.send_to(&frame, from).unwrap();
            until(|| {
                stream.check(&mut port, None, &mut received);
                received > number
            });
        }
        assert_eq!(losses(&port), Losses::default());
    });
}

#[test]
fn frames_wait_for_arp_but_not_for_ever() {
    isolated(1500, || {
        let mut port = open(&plan("af_packet:near", 1500, &[&[A]], &[PEER], false)).remove(0);
        let stream = Stream::new(A, 1500);
        assert_eq!(stream.send(&mut port, PEER, 0..10), 10);
        until(|| !port.tx.flush());
        assert_eq!(losses(&port).unsent, 10);

        // The first question goes unanswered, so these arrive only if it is asked again.
        assert_eq!(stream.send(&mut port, PEER, 10..20), 10);
        assert!(port.tx.flush());
        let socket = kernel_peer();
        for number in 10..20 {
            assert_eq!(next_datagram(&mut port, &socket).0, stream.frame(number));
        }
    });
}

#[test]
fn strays_are_counted_and_never_delivered() {
    isolated(2000, || {
        let socket = kernel_peer();
        let mut port = open(&plan("af_packet:near", 1500, &[&[A]], &[PEER], false)).remove(0);
        Stream::new(A, 1500).send(&mut port, PEER, 0..1);
        next_datagram(&mut port, &socket);

        socket.send_to(b"for nobody", (NEAR, 6999)).unwrap();
        socket.send_to(&[1; 1473], address(A)).unwrap();
        // It leaves in fragments, which af_packet's sockets join into one oversized packet.
        socket.send_to(&[2; 3000], address(A)).unwrap();
        socket.send_to(b"good", address(A)).unwrap();
        let mut frames = Vec::new();
        until(|| {
            port.rx.receive(&mut |_, frame| {
                frames.push(frame.to_vec());
                ControlFlow::Continue(())
            });
            !frames.is_empty() && losses(&port).stray >= 3
        });
        assert_eq!(frames, [b"good"]);
        assert_eq!(losses(&port), Losses { stray: 3, ..Losses::default() });
    });
}

#[test]
fn each_frame_finds_its_node_whichever_queue_it_lands_on() {
    isolated(1500, || {
        let socket = kernel_peer();
        let nodes = [A, B, C];
        let mut ports = open(&plan("af_packet:near", 1500, &[&[A, B], &[], &[C]], &[PEER], true));
        // The kernel picks a queue by the flow's hash, so many flows reach both.
        let flows: Vec<_> = (0..32).map(|_| UdpSocket::bind((FAR, 0)).unwrap()).collect();
        let mut received = [0; 3];
        for (number, flow) in flows.iter().chain([&socket]).enumerate() {
            for node in nodes {
                flow.send_to(&Stream::new(node, 1500).frame(number), address(node)).unwrap();
            }
            until(|| {
                for ((port, node), received) in ports.iter_mut().zip(nodes).zip(&mut received) {
                    Stream::new(node, 1500).check(port, Some(NodeId::SWITCH), received);
                }
                received == [number + 1; 3]
            });
        }
        assert!(ports.iter().all(|port| losses(port) == Losses::default()));
    });
}

#[test]
fn nodes_on_one_port_reach_each_other_in_software() {
    const COUNT: usize = 5000;
    isolated(9000, || {
        // Even on a cable to the switch, a neighbour's frame must not pass for the switch's.
        let plan = plan("af_packet:near", 9000, &[&[A, B], &[C]], &[PEER], true);
        let [first, second] = dpdk::start(&plan).unwrap().try_into().ok().unwrap();
        let echoing = thread::spawn(|| echo_all(&mut second()[0], Some(A), COUNT));
        let [mut a, mut b] = first().try_into().ok().unwrap();
        let stream = Stream::new(A, 9000);
        stream.bounce(&mut a, (C, None), COUNT, 1000);
        echoing.join().unwrap();

        let (taken, mut received) = (stream.send(&mut a, B, 0..9000), 0);
        assert_eq!((taken, losses(&a).unsent), (8192, 9000 - 8192));
        until(|| {
            a.tx.flush();
            stream.check(&mut b, None, &mut received);
            received == taken
        });
        assert!(a.tx.frame(NodeId(9), 1).is_none() && a.tx.frame(B, 8973).is_none());
        assert_no_allocation((&mut a, B), (&mut b, A));
    });
}

#[test]
fn two_ports_on_one_cable_carry_jumbo_frames() {
    const COUNT: usize = 2000;
    let play = |role: &str, dir: &Path| match role {
        "namespace" => {
            cable(9000);
            let mut switch = spawn("switch", dir);
            assert_eq!(switch.line(), "open");
            spawn("node", dir).finish();
            switch.finish();
        }
        "switch" => {
            let mut port = open(&plan("af_packet:far", 9000, &[&[PEER]], &[A], false)).remove(0);
            println!("open");
            echo_all(&mut port, Some(A), COUNT);
        }
        _ => {
            let mut port = open(&plan("af_packet:near", 9000, &[&[A]], &[PEER], true)).remove(0);
            Stream::new(A, 9000).bounce(&mut port, (PEER, Some(PEER)), COUNT, 48);
            assert_eq!(losses(&port), Losses::default());
        }
    };
    roles(play);
    spawn_isolated("namespace", scratch().path()).finish();
}

#[test]
fn an_unfit_device_is_named_with_its_cure() {
    isolated(1500, || {
        let plan = |device, mtu| plan(device, mtu, &[&[A]], &[], false);
        assert_refused(&plan("af_packet:nowhere", 1500), &["no interface nowhere", "ip link"]);
        assert_refused(&plan("af_packet:near", 9000), &["is 1500", "ip link set near mtu 9000"]);
        ip("link set near down");
        assert_refused(&plan("af_packet:near", 1500), &["near is down", "ip link set near up"]);
        assert_refused(&plan("FFFE:ff:1f.7", 1500), &["no PCI device fffe:ff:1f.7", "lspci"]);
    });
}

/// The host checks come first in `start`, so this goes round them to reach DPDK's own refusal.
#[test]
fn dpdk_takes_the_flags_for_a_nic_and_says_why_it_stops() {
    use dpdk_shim::{Driver, Eal, Memory};

    roles(|_, _| {
        let address = "fffe:ff:1f.7";
        let driver = Driver::Pci { address, mtu: 9000, descriptors: 2048 };
        let eal = Eal::start(Memory::Huge { pci: address });
        let error = eal.and_then(|eal| dpdk_shim::Port::attach(eal, &driver)).unwrap_err();
        println!("{error} {:?}", error.log);
    });
    let dir = scratch();
    let said = spawn_unprivileged("all", dir.path()).line();
    // Which of the two depends on whether the host has huge pages.
    assert!(said.contains("hugepage") || said.contains("cannot attach fffe:ff:1f.7"), "{said}");
}

#[test]
fn a_user_without_permission_is_told_what_it_takes() {
    roles(|_, _| {
        let plan = plan("af_packet:nowhere", 1500, &[&[A]], &[], false);
        assert_refused(&plan, &["may not open a packet socket", "CAP_NET_RAW"]);
    });
    spawn_unprivileged("all", scratch().path()).finish();
}
