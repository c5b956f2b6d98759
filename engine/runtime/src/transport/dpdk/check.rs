//! Refuses impossible plans without starting DPDK.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use chelate_core::NodeId;

use super::{DpdkError, Fabric, Plan};

/// `RTE_MAX_ETHPORTS` in DPDK's default build, and in Debian's.
const MEMIF_DEVICES: usize = 32;
/// The most queue pairs that the memif driver gives one device.
const MEMIF_QUEUES: usize = 255;
/// A socket's path takes 107 bytes, and a slash and its name up to 16 of them.
const MEMIF_DIR_BYTES: usize = 91;
/// `RTE_MAX_LCORE` in the default build, less the main lcore.
const LOOPS: usize = 127;

macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(DpdkError::Plan(format!($($message)+)));
        }
    };
}

impl Plan {
    /// Refuses a plan that no host could carry out. It touches neither DPDK nor the host.
    pub fn check(&self) -> Result<(), DpdkError> {
        let (mtu, loops) = (self.mtu, self.loops.len());
        require!((576..=9000).contains(&mtu), "the MTU is {mtu}: choose one from 576 to 9000");
        require!(loops <= LOOPS, "the plan has {loops} loops: use at most {LOOPS} in a process");
        let here = distinct(self.loops.iter().flatten().copied(), "loops")?;
        require!(!here.is_empty(), "the plan has no node: put at least one on a loop");
        match &self.fabric {
            Fabric::Memif { dir, processes, .. } => {
                check_dir(dir)?;
                check_processes(&here, processes)
            }
            Fabric::Nic { device, ip, addresses, cabled_to_switch } => {
                device.canonical()?;
                require!(
                    !(*cabled_to_switch && here.contains(&NodeId::SWITCH)),
                    "the switch cannot be on a port that is cabled to the switch: clear \
                     `cabled_to_switch`, or give the switch a port of its own"
                );
                check_addresses(&here, *ip, addresses)
            }
        }
    }
}

fn distinct(
    nodes: impl Iterator<Item = NodeId>,
    field: &str,
) -> Result<BTreeSet<NodeId>, DpdkError> {
    let mut seen = BTreeSet::new();
    for node in nodes {
        require!(node != NodeId::REPLICAS, "`{field}` lists `{node}`: list single nodes only");
        require!(seen.insert(node), "`{field}` lists {node} twice: list each node once");
    }
    Ok(seen)
}

fn check_dir(dir: &Path) -> Result<(), DpdkError> {
    let plain = |text: &str| {
        (1..=MEMIF_DIR_BYTES).contains(&text.len()) && !text.contains([',', '=', '[', ']', '\0'])
    };
    require!(
        dir.to_str().is_some_and(plain),
        "{dir:?} cannot hold memif's sockets: choose a path of at most {MEMIF_DIR_BYTES} bytes \
         of UTF-8, without `,`, `=`, `[` or `]` (a temporary directory follows TMPDIR)"
    );
    Ok(())
}

fn check_processes(here: &BTreeSet<NodeId>, processes: &[Vec<NodeId>]) -> Result<(), DpdkError> {
    let all = distinct(processes.iter().flatten().copied(), "processes")?;
    require!(all.contains(&NodeId::SWITCH), "memif links end at the switch: add it to a process");
    require!(
        processes.iter().any(|nodes| *here == nodes.iter().copied().collect()),
        "no entry of `processes` has exactly the nodes of `loops`: make the two agree"
    );
    let mut devices = 0;
    for nodes in processes {
        let links = nodes.iter().filter(|&&node| node != NodeId::SWITCH).count();
        require!(
            links <= MEMIF_QUEUES,
            "a process has {links} nodes, and memif links at most {MEMIF_QUEUES}: use more processes"
        );
        // The switch's process holds both ends of its own nodes' links.
        if links != 0 {
            devices += if nodes.contains(&NodeId::SWITCH) { 2 } else { 1 };
        }
    }
    require!(
        devices <= MEMIF_DEVICES,
        "the switch would need {devices} memif devices, and DPDK has {MEMIF_DEVICES}: put the \
         nodes in fewer processes"
    );
    Ok(())
}

fn check_addresses(
    here: &BTreeSet<NodeId>,
    ip: Ipv4Addr,
    addresses: &[(NodeId, SocketAddrV4)],
) -> Result<(), DpdkError> {
    let listed = distinct(addresses.iter().map(|&(node, _)| node), "addresses")?;
    for node in here {
        require!(listed.contains(node), "{node} has no address: add it to `addresses`");
    }
    let mut taken = BTreeSet::new();
    for &(node, address) in addresses {
        let host = *address.ip();
        let special = host.is_unspecified() || host.is_multicast() || host.is_broadcast();
        require!(
            !special && address.port() != 0,
            "{node} cannot listen on {address}: give it a unicast address and a port"
        );
        require!(taken.insert(address), "two nodes listen on {address}: give {node} another port");
        if here.contains(&node) {
            require!(host == ip, "{node} runs here but listens on {host}: give it the port's {ip}");
        } else {
            require!(
                host != ip,
                "{node} listens on this port's {ip} but is on no loop: one process owns a port, so \
                 add it to a loop or give it another address"
            );
        }
    }
    Ok(())
}
