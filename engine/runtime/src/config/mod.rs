//! `cluster.toml`: a group whose machines are cabled to a Tofino. `docs/tofino.md` has the fields.

mod check;
mod port;

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;
use std::{fs, io};

use chelate_core::{Epoch, Limits, NodeId};
use chelate_protocols::{Medium, Settings, SettingsError};
pub use macaddr::MacAddr6;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub use self::port::{Fec, FrontPort, Speed, SwitchPort};
use crate::transport::dpdk::Device;

/// The largest window that the Tofino program has rows for.
const WINDOW_SLOTS: u64 = 1 << 14;
/// A NIC's nodes listen on the UDP ports from this one up, in their order.
const FIRST_UDP_PORT: u16 = 7000;

/// Why a config cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The file cannot be read as text.
    #[error("cannot read it: {0}; name a TOML file in UTF-8")]
    Unreadable(io::Error),
    /// It is not TOML, or a field is unknown, missing or of the wrong form.
    #[error(transparent)]
    Malformed(#[from] toml::de::Error),
    /// Its fields do not work together.
    #[error(transparent)]
    Setting(#[from] SettingsError),
}

/// A cluster. One that was parsed from text has a cabling that is safe, or says that it is not.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The protocol's name.
    pub protocol: String,
    /// Tells this cluster's frames from another's.
    pub cluster: u32,
    /// The life of the switch's state.
    #[serde(default)]
    pub epoch: Epoch,
    mtu: Option<usize>,
    batch: Option<usize>,
    /// Allows nodes to share a port, and so to speak for each other.
    #[serde(default)]
    pub shared_ports: bool,
    #[serde(default)]
    limits: LimitsTable,
    /// The switch.
    pub tofino: Tofino,
    /// The host that runs `chelate tofino`.
    pub controller: Controller,
    /// The NICs of the replicas and the clients.
    #[serde(rename = "nic")]
    pub nics: Vec<Nic>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitsTable {
    window_slots: Option<u64>,
    checkpoint_slots: Option<u64>,
    snapshot_bytes: Option<u64>,
    log_bytes: Option<u64>,
    session_bytes: Option<usize>,
    session_frames: Option<u64>,
    retry_us: Option<u64>,
}

/// The switch.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tofino {
    /// Where its BF Runtime server listens.
    #[serde(default = "local_grpc")]
    pub grpc: SocketAddrV4,
    /// The Ethernet address that nodes send to.
    #[serde(deserialize_with = "parsed")]
    pub mac: MacAddr6,
    /// The IPv4 address and UDP port that nodes send to.
    pub address: SocketAddrV4,
    /// The share of its outgoing copies that it loses on purpose.
    #[serde(default)]
    pub loss: f64,
}

/// The controller's kernel interface.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Controller {
    /// Its Ethernet address.
    #[serde(deserialize_with = "parsed")]
    pub mac: MacAddr6,
    /// The IPv4 address and UDP port that the controller listens on.
    pub address: SocketAddrV4,
    /// Where its cable ends.
    pub port: SwitchPort,
}

/// A NIC, which one process owns.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nic {
    /// The NIC, on its own machine.
    #[serde(deserialize_with = "parsed")]
    pub device: Device,
    /// Its Ethernet address.
    #[serde(deserialize_with = "parsed")]
    pub mac: MacAddr6,
    /// Its IPv4 address.
    pub ip: Ipv4Addr,
    /// Where its cable ends.
    pub port: SwitchPort,
    /// Its replicas and clients.
    #[serde(deserialize_with = "all_parsed")]
    pub nodes: Vec<NodeId>,
    /// The cores that their loops are pinned to. With none, they share one loop that is not pinned.
    #[serde(default)]
    pub cores: Vec<usize>,
    /// The program and arguments that start `chelate` on its machine, or none for this machine.
    #[serde(default)]
    pub command: Vec<String>,
}

/// One node's way to the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// The node.
    pub node: NodeId,
    /// Its Ethernet address.
    pub mac: MacAddr6,
    /// Where it listens.
    pub address: SocketAddrV4,
    /// Where its cable ends.
    pub port: SwitchPort,
}

impl Config {
    /// What cables to a Tofino give a group.
    pub const MEDIUM: Medium = Medium { proves_sender: true, always_switched: true };

    /// Reads and checks a file.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        fs::read_to_string(path).map_err(ConfigError::Unreadable)?.parse()
    }

    /// The group's settings. It has the replicas and clients that the NICs list.
    pub fn settings(&self) -> Settings {
        let (given, usual) = (&self.limits, Settings::default());
        let limits = Limits {
            window_slots: given.window_slots.unwrap_or(WINDOW_SLOTS),
            checkpoint_slots: given.checkpoint_slots.unwrap_or(usual.limits.checkpoint_slots),
            snapshot_bytes: given.snapshot_bytes.unwrap_or(usual.limits.snapshot_bytes),
            log_bytes: given.log_bytes.unwrap_or(usual.limits.log_bytes),
            session_bytes: given.session_bytes.unwrap_or(usual.limits.session_bytes),
            session_frames: given.session_frames.unwrap_or(usual.limits.session_frames),
            retry: given.retry_us.map_or(usual.limits.retry, Duration::from_micros),
        };
        Settings {
            cluster_id: Some(self.cluster),
            epoch: self.epoch,
            replicas: Some(self.nodes().filter_map(NodeId::replica).count()),
            clients: self.nodes().filter_map(NodeId::client).count(),
            mtu: self.mtu.unwrap_or(usual.mtu),
            batch: self.batch.unwrap_or(usual.batch),
            limits,
            ..usual
        }
    }

    /// Every node but the switch, with the controller last.
    pub fn attachments(&self) -> impl Iterator<Item = Attachment> {
        let on_nics = self.nics.iter().flat_map(|nic| {
            nic.nodes.iter().zip(FIRST_UDP_PORT..=u16::MAX).map(|(&node, udp_port)| Attachment {
                node,
                mac: nic.mac,
                address: SocketAddrV4::new(nic.ip, udp_port),
                port: nic.port,
            })
        });
        let Controller { mac, address, port } = self.controller;
        on_nics.chain([Attachment { node: NodeId::CONTROLLER, mac, address, port }])
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nics.iter().flat_map(|nic| nic.nodes.iter().copied())
    }
}

/// Parses and checks the text of a file.
impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let config: Self = toml::from_str(text)?;
        config.check()?;
        Ok(config)
    }
}

fn local_grpc() -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::LOCALHOST, 50052)
}

/// A value that is written as a string.
#[derive(Deserialize)]
#[serde(bound = "T: FromStr<Err: Display>")]
struct Parsed<T>(#[serde(deserialize_with = "parsed")] T);

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(input: D) -> Result<T, D::Error> {
    String::deserialize(input)?.parse().map_err(D::Error::custom)
}

fn all_parsed<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<NodeId>, D::Error> {
    Ok(Vec::deserialize(input)?.into_iter().map(|Parsed(node)| node).collect())
}
