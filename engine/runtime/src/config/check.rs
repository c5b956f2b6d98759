//! Refuses a config whose fields do not work together, or whose ports cannot prove who sends.

use std::collections::{BTreeMap, BTreeSet};

use chelate_core::{ClientId, NodeId};
use chelate_protocols::SettingsError;

use super::{Attachment, Config};

macro_rules! require {
    ($holds:expr, $field:literal, $($problem:tt)+) => {
        if !$holds {
            return Err(SettingsError::new($field, format!($($problem)+)));
        }
    };
}

impl Config {
    /// Whether any two nodes are behind one port, and so can speak for each other.
    pub fn is_weakened(&self) -> bool {
        self.neighbours().next().is_some()
    }

    pub(super) fn check(&self) -> Result<(), SettingsError> {
        let loss = self.tofino.loss;
        require!((0.0..1.0).contains(&loss), "tofino.loss", "use 0 to below 1, not {loss}");
        self.check_nodes()?;
        self.check_addresses()?;
        self.check_ports()
    }

    fn check_nodes(&self) -> Result<(), SettingsError> {
        for nic in &self.nics {
            let (ip, cores) = (nic.ip, BTreeSet::from_iter(&nic.cores));
            require!(!nic.nodes.is_empty(), "nic.nodes", "{ip} has none; list one, or remove it");
            require!(cores.len() == nic.cores.len(), "nic.cores", "list each core of {ip} once");
        }
        let mut listed = BTreeSet::new();
        for node in self.nodes() {
            let is_hosted = node.replica().is_some() || node.client().is_some();
            require!(is_hosted, "nic.nodes", "the {node} has its own table; remove it here");
            require!(listed.insert(node), "nic.nodes", "{node} is listed twice; list it once");
        }
        let settings = self.settings();
        let replicas = (0..settings.replicas.unwrap_or(0).max(1) as u16).map(NodeId);
        let clients = (0..settings.clients.max(1) as u16).map(|index| ClientId(index).into());
        for node in replicas.chain(clients) {
            require!(
                listed.contains(&node),
                "nic.nodes",
                "{node} is missing; number replicas and clients from 0, with no gap"
            );
        }
        Ok(())
    }

    fn check_addresses(&self) -> Result<(), SettingsError> {
        let ends = [
            (self.tofino.mac, self.tofino.address),
            (self.controller.mac, self.controller.address),
        ];
        for (_, address) in ends {
            require!(address.port() != 0, "address", "{address} has no UDP port; choose one");
        }
        let hosts = ends.into_iter().map(|(mac, address)| (mac, *address.ip()));
        let (mut macs, mut ips) = (BTreeSet::new(), BTreeSet::new());
        for (mac, ip) in hosts.chain(self.nics.iter().map(|nic| (nic.mac, nic.ip))) {
            let is_special = ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast();
            require!(!is_special, "ip", "{ip} is not one host's; use a unicast address");
            require!(ips.insert(ip), "ip", "{ip} is used twice; give each interface its own");
            let is_single = mac.is_unicast() && !mac.is_nil();
            require!(is_single, "mac", "{mac} is not one host's; use a unicast address");
            require!(macs.insert(mac), "mac", "{mac} is used twice; give each interface its own");
        }
        Ok(())
    }

    fn check_ports(&self) -> Result<(), SettingsError> {
        for (first, other) in self.neighbours() {
            let (name, one, another) = (first.port.name, first.node, other.node);
            require!(first.port == other.port, "port", "{name} is set up in two ways; choose one");
            // A client that speaks for another harms only that one, and no protocol trusts either.
            require!(
                self.shared_ports || one.client().is_some() && another.client().is_some(),
                "port",
                "{one} and {another} are both behind {name}, so each could speak for the other; \
                 give each a port, or accept that with `shared_ports = true`"
            );
        }
        Ok(())
    }

    /// Each node that is not the first behind its port, with the first.
    fn neighbours(&self) -> impl Iterator<Item = (Attachment, Attachment)> {
        let mut firsts = BTreeMap::new();
        self.attachments().filter_map(move |it| {
            let first = *firsts.entry(it.port.name).or_insert(it);
            (first.node != it.node).then_some((first, it))
        })
    }
}
