//! What a process asks of DPDK. These types exist in every build.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;

use chelate_core::NodeId;
use serde::{Deserialize, Serialize};

/// One process's part in a DPDK network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The largest IPv4 packet, in bytes.
    pub mtu: usize,
    /// The nodes on each loop of this process.
    pub loops: Vec<Vec<NodeId>>,
    /// What carries the frames.
    pub fabric: Fabric,
}

/// What carries the frames.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fabric {
    /// A point-to-point link from each node to the software switch.
    Memif {
        /// A private directory for the sockets, the same in every process.
        dir: PathBuf,
        /// The nodes of every process, in the same order in each.
        processes: Vec<Vec<NodeId>>,
        /// The most frames that a node usually takes in a turn, which sizes the rings.
        turn_frames: usize,
    },
    /// One Ethernet port, which all nodes of this process share.
    Nic {
        /// The port.
        device: Device,
        /// Its address.
        ip: Ipv4Addr,
        /// Where every node of the group listens, those of this process included.
        addresses: Vec<(NodeId, SocketAddrV4)>,
        /// Whether the cable ends at a switch that is the group's [`NodeId::SWITCH`], which
        /// proves that every frame comes from it.
        cabled_to_switch: bool,
    },
}

/// An Ethernet port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    /// A NIC by its PCI address, such as `0000:17:00.0`.
    Pci(String),
    /// A kernel interface by name, through DPDK's af_packet driver.
    AfPacket(String),
}
