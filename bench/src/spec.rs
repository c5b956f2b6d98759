//! What to run.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use chelate::transport::dpdk::{self, Device};
use chelate::{
    Blueprint, Endpoint, Group, MAX_MESSAGE_BYTES, Medium, NodeId, Registry, Secret, Service,
    SessionId, Settings, SettingsError,
};
use serde::{Deserialize, Serialize};

use crate::{BenchError, Cluster, Echo, Load, Pacing};

/// Each client has a histogram, and on memif a link.
const MOST_CLIENTS: usize = 1024;
const LONGEST_SECONDS: f64 = 86_400.0;

/// What carries the frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// Rings inside one process.
    Ring,
    /// Kernel UDP on loopback.
    Udp,
    /// DPDK: memif, or the NICs that are named.
    Dpdk,
}

impl Default for Transport {
    fn default() -> Self {
        if dpdk::available().is_ok() { Self::Dpdk } else { Self::Ring }
    }
}

impl FromStr for Transport {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let all = [Self::Ring, Self::Udp, Self::Dpdk];
        all.into_iter()
            .find(|transport| transport.to_string() == name)
            .ok_or("use ring, udp or dpdk")
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One run of one protocol. Each field is a flag of `chelate bench`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The protocol's name.
    pub protocol: String,
    /// The group's settings.
    #[serde(flatten)]
    pub settings: Settings,
    /// What carries the frames.
    pub transport: Transport,
    /// Whether each node has a process of its own.
    pub processes: bool,
    /// The nodes of each loop, or `None` to have them placed.
    pub placement: Option<String>,
    /// On UDP, whether to use GSO and GRO.
    pub offload: bool,
    /// On UDP or a NIC, the first of the nodes' ports. `None` takes free ones.
    pub port: Option<u16>,
    /// The DPDK port of all nodes, in place of memif.
    pub nic: Option<Device>,
    /// A second port, cabled to that one, for the software switch.
    pub switch_nic: Option<Device>,
    /// The machines and the Tofino to run on, in place of this machine.
    pub cluster: Option<Cluster>,
    /// The length of a request.
    pub request_bytes: usize,
    /// The length of a reply.
    pub reply_bytes: usize,
    /// The load of all clients together, or `None` for a closed loop that saturates.
    pub pacing: Option<Pacing>,
    /// The chance that a link loses a frame.
    pub drop: f64,
    /// How long a frame takes to reach the switch's controller.
    pub controller_ms: f64,
    /// Where to write a pcap file of each node's frames.
    pub pcap: Option<PathBuf>,
    /// How long to run before measuring.
    pub warmup: f64,
    /// How long to measure.
    pub seconds: f64,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            protocol: "switchbft".into(),
            settings: Settings::default(),
            transport: Transport::default(),
            processes: false,
            placement: None,
            offload: true,
            port: None,
            nic: None,
            switch_nic: None,
            cluster: None,
            request_bytes: 128,
            reply_bytes: 128,
            pacing: None,
            drop: 0.0,
            controller_ms: 1.0,
            pcap: None,
            warmup: 0.5,
            seconds: 2.0,
        }
    }
}

impl Spec {
    /// The group that this runs.
    pub fn blueprint(
        &self,
        registry: &Registry,
        secret: Secret,
    ) -> Result<Blueprint, SettingsError> {
        let medium = Medium {
            proves_sender: self.transport != Transport::Udp && self.nic.is_none(),
            always_switched: self.transport == Transport::Dpdk,
        };
        Blueprint::new(registry.find(&self.protocol)?, &self.settings, medium, secret)
    }

    /// Checks all that the blueprint does not.
    pub(crate) fn check(&self) -> Result<(), BenchError> {
        SettingsError::check_range("request-bytes", self.request_bytes, 0..=MAX_MESSAGE_BYTES)?;
        SettingsError::check_range("reply-bytes", self.reply_bytes, 0..=MAX_MESSAGE_BYTES)?;
        SettingsError::check_range("clients", self.settings.clients, 1..=MOST_CLIENTS)?;
        let on = |transport| self.transport == transport;
        let rules = [
            (
                (0.0..1.0).contains(&self.drop),
                "drop",
                "use a chance from 0 to below 1, such as 0.01",
            ),
            ((0.001..=LONGEST_SECONDS).contains(&self.seconds), "seconds", "use 0.001 to 86400"),
            ((0.0..=LONGEST_SECONDS).contains(&self.warmup), "warmup", "use 0 to 86400 seconds"),
            ((0.0..=1000.0).contains(&self.controller_ms), "controller-ms", "use 0 to 1000"),
            (
                !matches!(self.pacing, Some(Pacing::Rate(rate)) if !(0.001..=1e10).contains(&rate)),
                "rate",
                "use 0.001 to 1e10 requests a second",
            ),
            (
                !matches!(self.pacing, Some(Pacing::InFlight(most)) if most < self.settings.clients),
                "in-flight",
                "use at least 1 for each client",
            ),
            (
                !self.processes || !on(Transport::Ring),
                "processes",
                "rings stay in one process; add --transport udp or dpdk",
            ),
            (
                !self.processes || self.nic.is_none(),
                "processes",
                "one process owns a NIC; leave out --processes or --nic",
            ),
            (
                !self.processes || self.placement.is_none(),
                "placement",
                "--processes has placed the nodes; use only one of the two",
            ),
            (
                self.offload || on(Transport::Udp),
                "no-offload",
                "only kernel UDP has offloads; add --transport udp",
            ),
            (
                self.port.is_none() || on(Transport::Udp) || self.nic.is_some(),
                "port",
                "there are no ports here; add --transport udp",
            ),
            (
                self.nic.is_none() || on(Transport::Dpdk),
                "nic",
                "a NIC needs DPDK; add --transport dpdk",
            ),
            (
                self.switch_nic.is_none() || self.nic.is_some(),
                "switch-nic",
                "name the other nodes' port with --nic",
            ),
            (
                self.switch_nic.is_none() || self.switch_nic != self.nic,
                "switch-nic",
                "name another port than --nic's",
            ),
        ];
        if let Some((_, field, cure)) = rules.into_iter().find(|(holds, ..)| !holds) {
            return Err(SettingsError::new(field, cure).into());
        }
        // A cluster's workers may be other builds than this one.
        if on(Transport::Dpdk) && self.cluster.is_none() {
            dpdk::available()?;
        }
        Ok(())
    }

    /// The load of all clients together. By default enough frames are in flight to keep every node
    /// busy, and no more, since the rest would only wait in queues.
    pub(crate) fn pacing(&self, group: &Group) -> Pacing {
        const FRAMES: usize = 640;
        const BYTES: usize = 384 << 10;
        const REQUESTS: usize = 8192;
        self.pacing.unwrap_or_else(|| {
            let fitting = BYTES / self.request_bytes.max(self.reply_bytes).max(1);
            let in_flight = fitting.min(FRAMES * group.bundle).min(REQUESTS.max(4 * group.batch));
            Pacing::InFlight(in_flight.max(3).max(group.clients))
        })
    }

    /// One node of that group. A client is a [`Load`] that has not been started.
    pub fn endpoint(&self, node: NodeId, blueprint: &Blueprint) -> Option<Endpoint> {
        let Self { request_bytes, reply_bytes, .. } = *self;
        let group = blueprint.group();
        match (node.replica(), node.client()) {
            (Some(replica), _) => {
                Some(blueprint.replica(replica, Service::speculative(Echo::new(reply_bytes))))
            }
            (_, Some(id)) => {
                let pacing = self.pacing(group).share(id.index(), group.clients);
                Some(blueprint.client(id, SessionId(1), |client| {
                    Load::new(client, pacing, request_bytes, reply_bytes)
                }))
            }
            _ if node == NodeId::SWITCH => Some(blueprint.switch()),
            _ => blueprint.controller(Duration::from_secs_f64(self.controller_ms / 1e3)),
        }
    }
}

impl Pacing {
    /// One client's part.
    pub(crate) fn share(self, client: usize, clients: usize) -> Self {
        match self {
            Self::InFlight(most) => {
                Self::InFlight(most / clients + usize::from(client < most % clients))
            }
            Self::Rate(rate) => Self::Rate(rate / clients as f64),
        }
    }
}
