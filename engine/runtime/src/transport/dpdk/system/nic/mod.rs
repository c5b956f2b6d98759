//! One Ethernet port, shared by all the nodes of this process.
//!
//! Each loop has a queue pair, and the NIC steers a node's packets to it by UDP port. Whichever
//! node polls the queue takes its own frames in place, and posts the others to their nodes. Frames
//! between nodes of the port take the post too, since a NIC drops a packet to its own address.

mod arp;
mod host;
mod port;
mod post;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::sync::Arc;

use chelate_core::NodeId;
use dpdk_shim::{BURST, Counters, Driver, Eal, Memory, Pool, Port};

use self::arp::Hosts;
use self::post::Inbox;
use super::packet::{self, Mac, Template};
use super::{DpdkError, Index, PATIENCE, Plan, not_ready, refused, wait_until};
use crate::transport::OpenPorts;
use crate::transport::dpdk::Device;

/// A NIC's rings. The E810's vector paths need a power of two, up to 4,096.
const DESCRIPTORS: u16 = 2048;
/// The sizes to try for af_packet's rings, which count against the limit on locked memory.
const AF_PACKET_DESCRIPTORS: [u16; 3] = [1024, 256, 64];

const PCI_CURE: &str = "check that the NIC is bound to vfio-pci and used by no other process, that \
                        its NUMA node has free huge pages, and that `ulimit -l` covers them";
const AF_PACKET_CURE: &str =
    "run with CAP_NET_RAW and CAP_NET_ADMIN, and with a higher `ulimit -l`";

/// What the loops of one port share.
struct Shared {
    mac: Mac,
    ip: Ipv4Addr,
    largest_frame: usize,
    /// Who sent whatever comes over the cable, if that is known.
    cable_sender: Option<NodeId>,
    counters: Counters,
    /// The way to every node of the group.
    routes: Vec<Route>,
    route_by_hop: Index,
    /// One for each node here, in the plan's order.
    inboxes: Vec<Inbox>,
    inbox_by_port: Index,
    hosts: Hosts,
}

enum Route {
    Here { inbox: usize },
    Away { host: usize, template: Template },
}

pub fn start(
    plan: &Plan,
    device: &Device,
    ip: Ipv4Addr,
    addresses: &[(NodeId, SocketAddrV4)],
    cabled_to_switch: bool,
) -> Result<Vec<OpenPorts>, DpdkError> {
    // The UDP ports of each loop's nodes. A loop with no node gets no queue: nobody would poll it.
    let udp_port = |node: &NodeId| {
        addresses.iter().find(|(listed, _)| listed == node).expect("checked").1.port()
    };
    let loops: Vec<Vec<u16>> = (plan.loops.iter().filter(|nodes| !nodes.is_empty()))
        .map(|nodes| nodes.iter().map(udp_port).collect())
        .collect();

    let mtu = plan.mtu as u16;
    let (attached, cure) = match device {
        Device::Pci(address) => (attach_pci(address, mtu, &loops)?, PCI_CURE),
        Device::AfPacket(name) => (attach_af_packet(name, mtu, &loops)?, AF_PACKET_CURE),
    };
    let (mut port, pools) = attached;
    let mac = bring_up(&mut port, &pools, ip, &loops).map_err(|error| refused(error, cure))?;
    if !wait_until(|| port.link_is_up()) {
        return Err(not_ready(
            format!("{device} has no link after {PATIENCE:?}"),
            "check the cable, that the far port is enabled, and that both agree on speed and FEC",
        ));
    }

    let hosts = Hosts::new(addresses.iter().map(|(_, to)| *to.ip()).filter(|&host| host != ip));
    // Each node posts frames, and so does each loop's receive queue.
    let senders = loops.iter().map(|udp_ports| udp_ports.len() + 1).sum();
    let inbox_by_port = Index::new(loops.iter().flatten().copied());
    let route = |&(_, to): &(NodeId, SocketAddrV4)| match hosts.find(*to.ip()) {
        Some(host) => {
            let template = Template::new((mac, SocketAddrV4::new(ip, 0)), (Mac::default(), to));
            Route::Away { host, template }
        }
        None => Route::Here { inbox: inbox_by_port.get(to.port()).expect("checked") },
    };
    let shared = Arc::new(Shared {
        mac,
        ip,
        largest_frame: packet::largest_frame(plan.mtu),
        cable_sender: cabled_to_switch.then_some(NodeId::SWITCH),
        counters: port.counters(),
        routes: addresses.iter().map(route).collect(),
        route_by_hop: Index::new(addresses.iter().map(|(node, _)| node.0)),
        inboxes: loops.iter().flatten().map(|_| Inbox::new(senders)).collect(),
        inbox_by_port,
        hosts,
    });

    let queues = port.into_queues().map_err(|error| refused(error, cure))?;
    let mut queues = queues.into_iter().zip(pools).zip(loops).enumerate();
    let open = |nodes: &Vec<NodeId>| -> OpenPorts {
        if nodes.is_empty() {
            return Box::new(Vec::new);
        }
        let (index, ((queue, pool), udp_ports)) = queues.next().expect("a queue for each loop");
        let shared = shared.clone();
        Box::new(move || port::open(&shared, index, queue, pool, &udp_ports))
    };
    Ok(plan.loops.iter().map(open).collect())
}

fn attach_pci(address: &str, mtu: u16, loops: &[Vec<u16>]) -> Result<(Port, Vec<Pool>), DpdkError> {
    let queues = loops.len();
    let driver = Driver::Pci { address, mtu, descriptors: DESCRIPTORS };
    // A NIC's two rings hold buffers too.
    let (buffers, room) =
        (2 * usize::from(DESCRIPTORS) + buffers_in_use(loops), driver.buffer_room());
    host::check_pci(Path::new("/"), address, queues * Pool::footprint(buffers, room))?;
    let attach = || {
        let eal = Eal::start(Memory::Huge { pci: address })?;
        with_pools(eal, Port::attach(eal, &driver)?, queues, buffers, room)
    };
    attach().map_err(|error| refused(error, PCI_CURE))
}

fn attach_af_packet(
    name: &str,
    mtu: u16,
    loops: &[Vec<u16>],
) -> Result<(Port, Vec<Pool>), DpdkError> {
    let queues = loops.len();
    host::check_interface(name, mtu.into())?;
    let [first, smaller @ ..] = AF_PACKET_DESCRIPTORS.map(|descriptors| Driver::AfPacket {
        interface: name,
        queues,
        mtu,
        descriptors,
    });
    let (buffers, room) = (buffers_in_use(loops), first.buffer_room());
    let attach = || {
        let pool_bytes = queues * Pool::footprint(buffers, room);
        let eal = Eal::start(Memory::Plain { pool_bytes })?;
        let port = smaller.iter().fold(Port::attach(eal, &first), |attached, driver| {
            attached.or_else(|_| Port::attach(eal, driver))
        })?;
        with_pools(eal, port, queues, buffers, room)
    };
    attach().map_err(|error| refused(error, AF_PACKET_CURE))
}

/// The most that one loop holds: a burst for each node, one that was received, and one of ARP.
fn buffers_in_use(loops: &[Vec<u16>]) -> usize {
    BURST * (loops.iter().map(Vec::len).max().unwrap_or(0) + 2)
}

fn with_pools(
    eal: Eal,
    port: Port,
    queues: usize,
    buffers: usize,
    room: usize,
) -> Result<(Port, Vec<Pool>), dpdk_shim::Error> {
    let pools = (0..queues).map(|_| Pool::new(eal, buffers, room, Some(&port)));
    let pools = pools.collect::<Result<_, _>>()?;
    Ok((port, pools))
}

/// Starts the port with each loop's UDP ports steered to its queue, and returns its address.
fn bring_up(
    port: &mut Port,
    pools: &[Pool],
    ip: Ipv4Addr,
    loops: &[Vec<u16>],
) -> Result<Mac, dpdk_shim::Error> {
    port.configure(pools)?;
    port.start()?;
    if loops.len() > 1 {
        for (queue, udp_ports) in loops.iter().enumerate() {
            for &udp_port in udp_ports {
                // Where the driver cannot steer, the post makes up for it.
                port.steer_udp(SocketAddrV4::new(ip, udp_port), queue)?;
            }
        }
    }
    port.mac()
}
