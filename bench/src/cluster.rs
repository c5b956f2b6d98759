//! A run on machines that are cabled to a Tofino.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;

use chelate::NodeId;
use chelate::config::{Config, Nic};
use chelate::transport::dpdk::{Device, Fabric};
use serde::{Deserialize, Serialize};

use crate::{Spec, Transport};

/// What a run needs of a `cluster.toml`. The switch and its controller are not the run's to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    /// One for each worker process.
    pub(crate) hosts: Vec<Host>,
    addresses: Vec<(NodeId, SocketAddrV4)>,
    /// Whether some nodes can speak for each other.
    pub(crate) is_weakened: bool,
    /// The share of copies that the switch loses on purpose, for the run's record.
    loss: f64,
}

/// A NIC, and the process that owns it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Host {
    pub nodes: Vec<NodeId>,
    pub cores: Vec<usize>,
    device: Device,
    ip: Ipv4Addr,
    command: Vec<String>,
}

impl Spec {
    /// The same load on a config's group. Of this spec's settings, the bundle and the hash stay.
    pub fn on_cluster(self, config: &Config) -> Self {
        let host = |Nic { nodes, cores, device, ip, command, .. }| Host {
            nodes,
            cores,
            device,
            ip,
            command,
        };
        let nodes = config.attachments().map(|it| (it.node, it.address));
        let cluster = Cluster {
            hosts: config.nics.iter().cloned().map(host).collect(),
            addresses: nodes.chain([(NodeId::SWITCH, config.tofino.address)]).collect(),
            is_weakened: config.is_weakened(),
            loss: config.tofino.loss,
        };
        let mut settings = config.settings();
        (settings.bundle, settings.hash) = (self.settings.bundle, self.settings.hash);
        Self {
            protocol: config.protocol.clone(),
            settings,
            transport: Transport::Dpdk,
            cluster: Some(cluster),
            ..self
        }
    }
}

impl Cluster {
    /// What carries one process's frames.
    pub(crate) fn fabric(&self, process: usize) -> Fabric {
        let Host { device, ip, .. } = self.hosts[process].clone();
        Fabric::Nic { device, ip, addresses: self.addresses.clone(), cabled_to_switch: true }
    }

    /// What starts one process on its machine, if that is not this one. It ends in the arguments
    /// that make `local` a worker.
    pub(crate) fn command(&self, process: usize, local: &Command) -> Option<Command> {
        let (program, arguments) = self.hosts[process].command.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).args(local.get_args());
        Some(command)
    }

    /// The NICs, in words.
    pub(crate) fn link(&self) -> String {
        let nics = self.hosts.iter().map(|host| format!("{} at {}", host.device, host.ip));
        nics.collect::<Vec<_>>().join(", ")
    }
}
