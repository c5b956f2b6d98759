//! The protocols that a program knows, by name.

use std::sync::Arc;

use chelate_core::{Faults, Group, Node, Quorums, ReplicaId, Seal, Service};

use crate::client::Acceptance;
use crate::{SettingsError, nopaxos, paxos, pbft, poe, switchbft, unreplicated, zyzzyva};

/// Makes a group's switch or controller.
pub type MakeNode = fn(&Arc<Group>) -> Box<dyn Node>;

/// All that the simulator, the benchmark and the runtime know of a protocol.
#[derive(Clone, Copy, Debug)]
pub struct Protocol {
    /// Its name on the command line.
    pub name: &'static str,
    /// The elements of its normal case: proposal (Pr), vote (V), prepare (Pp), commit (Co), order
    /// (O) and execute (X). A round is a star unless it says otherwise.
    pub formula: &'static str,
    /// How its faulty replicas may behave.
    pub faults: Faults,
    /// The k in n = kf+1. Zero means a single server.
    pub replicas_per_fault: usize,
    /// What its clients add to a bundle.
    pub seal: Seal,
    /// Whether its replicas need keys for signatures.
    pub signs: bool,
    /// Whether it needs trusted hardware for which only a software imitation exists here.
    pub emulated: bool,
    /// When its clients accept a reply.
    pub acceptance: fn(Quorums) -> Acceptance,
    /// Makes a replica.
    pub replica: fn(&Arc<Group>, ReplicaId, Service) -> Box<dyn Node>,
    /// Makes the software switch, if the protocol has rules for one.
    pub switch: Option<MakeNode>,
    /// Makes the switch's controller, if it has one.
    pub controller: Option<MakeNode>,
}

impl Protocol {
    /// The fewest replicas that tolerate one fault, or 1 for a single server.
    pub fn min_replicas(&self) -> usize {
        self.replicas_per_fault + 1
    }
}

/// A set of protocols. The default holds those of this crate.
#[derive(Clone, Debug)]
pub struct Registry(Vec<Protocol>);

impl Default for Registry {
    fn default() -> Self {
        Self(vec![
            unreplicated::PROTOCOL,
            switchbft::PROTOCOL,
            nopaxos::PROTOCOL,
            paxos::PROTOCOL,
            pbft::PROTOCOL,
            poe::PROTOCOL,
            zyzzyva::PROTOCOL,
        ])
    }
}

impl Registry {
    /// Adds a protocol, in place of any with the same name.
    pub fn with(mut self, protocol: Protocol) -> Self {
        self.0.retain(|known| known.name != protocol.name);
        self.0.push(protocol);
        self
    }

    /// Every protocol.
    pub fn all(&self) -> &[Protocol] {
        &self.0
    }

    /// The protocol with this name.
    pub fn find(&self, name: &str) -> Result<Protocol, SettingsError> {
        self.0.iter().find(|protocol| protocol.name == name).copied().ok_or_else(|| {
            let known: Vec<&str> = self.0.iter().map(|protocol| protocol.name).collect();
            SettingsError::new(
                "protocol",
                format!("there is no protocol {name:?}; use one of {}", known.join(", ")),
            )
        })
    }
}
