//! From a protocol and settings to the nodes of a group.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use chelate_core::wire::SessionId;
use chelate_core::{
    ClientId, Endpoint, Epoch, Group, HashKind, Keys, Limits, Links, MAX_BATCH, MAX_CLIENTS,
    MAX_REPLICAS, MTU_RANGE, Node, NodeId, Quorums, ReplicaId, Route, Seal, Secret, Service,
};
use serde::{Deserialize, Serialize};

use crate::Protocol;
use crate::client::Client;
use crate::network::{Distant, Forwarder};

/// The choices that shape a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The number that tells this cluster's frames from another's, or `None` to have the secret
    /// name it.
    pub cluster_id: Option<u32>,
    /// The life of the switch's state.
    pub epoch: Epoch,
    /// The number of replicas, or `None` for the fewest that tolerate one fault.
    pub replicas: Option<usize>,
    /// The number of client identities.
    pub clients: usize,
    /// The largest IPv4 packet, in bytes.
    pub mtu: usize,
    /// The most requests in a proposal or a turn.
    pub batch: usize,
    /// The most requests in a bundle, or `None` for as many as fit a frame and a batch.
    pub bundle: Option<usize>,
    /// The hash of a bundle's digest.
    pub hash: HashKind,
    /// Sizes and times.
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_id: None,
            epoch: Epoch(0),
            replicas: None,
            clients: 1,
            mtu: 9000,
            batch: 400,
            bundle: None,
            hash: HashKind::default(),
            limits: Limits::default(),
        }
    }
}

/// What a transport gives a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Medium {
    /// Whether it proves which neighbour sent a frame. If not, every frame gets a MAC.
    pub proves_sender: bool,
    /// Whether every frame crosses a switch, even in a protocol that has no use for one.
    pub always_switched: bool,
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SettingsError {
    /// The setting.
    pub field: &'static str,
    /// What is wrong, and the cure.
    pub problem: String,
}

impl SettingsError {
    /// An error in this field.
    pub fn new(field: &'static str, problem: impl Into<String>) -> Self {
        Self { field, problem: problem.into() }
    }

    /// Passes a value that is in its range.
    pub fn check_range(
        field: &'static str,
        value: usize,
        range: RangeInclusive<usize>,
    ) -> Result<usize, Self> {
        let problem =
            || format!("{value} is out of range; use {} to {}", range.start(), range.end());
        if range.contains(&value) { Ok(value) } else { Err(Self::new(field, problem())) }
    }
}

/// A checked group of one protocol, from which any of its nodes can be made.
#[derive(Clone)]
pub struct Blueprint {
    protocol: Protocol,
    group: Arc<Group>,
    secret: Secret,
}

impl Blueprint {
    /// Checks the settings. All the cluster's keys come from the secret.
    pub fn new(
        protocol: Protocol,
        settings: &Settings,
        medium: Medium,
        secret: Secret,
    ) -> Result<Self, SettingsError> {
        let batch = SettingsError::check_range("batch", settings.batch, 1..=MAX_BATCH)?;
        let route = match (protocol.switch, medium.always_switched) {
            (Some(_), _) => Route::Sequenced,
            (None, true) => Route::Forwarded,
            (None, false) => Route::Direct,
        };
        let name = blake3::derive_key("chelate 1 cluster name", &secret.0);
        let group = Group {
            cluster: settings
                .cluster_id
                .unwrap_or(u32::from_be_bytes([name[0], name[1], name[2], name[3]])),
            number: 0,
            epoch: settings.epoch,
            quorums: quorums(&protocol, settings.replicas)?,
            clients: SettingsError::check_range("clients", settings.clients, 1..=MAX_CLIENTS)?,
            mtu: SettingsError::check_range("mtu", settings.mtu, MTU_RANGE)?,
            batch,
            bundle: SettingsError::check_range(
                "bundle",
                settings.bundle.unwrap_or(batch),
                1..=MAX_BATCH,
            )?
            .min(batch),
            hash: settings.hash,
            seal: protocol.seal,
            // A protocol whose paper trusts no link keeps its MACs on every transport.
            links: Links { route, mac: !medium.proves_sender || protocol.seal == Seal::Tags },
            limits: checked(&settings.limits, settings.mtu)?,
        };
        Ok(Self { protocol, group: Arc::new(group), secret })
    }

    /// The protocol.
    pub fn protocol(&self) -> &Protocol {
        &self.protocol
    }

    /// The group.
    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }

    /// Every node: the replicas, the switch and its controller if there are such, and the clients.
    pub fn nodes(&self) -> Vec<NodeId> {
        let switch = (self.group.links.route != Route::Direct).then_some(NodeId::SWITCH);
        let controller = self.protocol.controller.map(|_| NodeId::CONTROLLER);
        let replicas = self.group.replicas().map(NodeId::from);
        replicas
            .chain(switch)
            .chain(controller)
            .chain(self.group.clients().map(NodeId::from))
            .collect()
    }

    /// How the group knows who sent what, in words.
    pub fn authentication(&self) -> String {
        let links = match self.group.links {
            Links { mac: false, .. } => "port",
            Links { route: Route::Sequenced, .. } => "link MACs",
            Links { .. } => "pairwise MACs",
        };
        let bundles = match self.protocol.seal {
            Seal::None => "",
            Seal::Digest => " + digests",
            Seal::Tags => " + client MAC vectors",
        };
        [links, bundles, if self.protocol.signs { " + Ed25519" } else { "" }].concat()
    }

    /// A replica that runs this service.
    pub fn replica(&self, id: ReplicaId, service: Service) -> Endpoint {
        self.endpoint(id.into(), (self.protocol.replica)(&self.group, id, service))
    }

    /// The software switch: the protocol's own, or one that only forwards.
    pub fn switch(&self) -> Endpoint {
        let node =
            self.protocol.switch.map_or_else(|| Box::new(Forwarder) as _, |make| make(&self.group));
        self.endpoint(NodeId::SWITCH, node)
    }

    /// The switch's controller, if the protocol has one, which frames take `delay` to reach.
    pub fn controller(&self, delay: Duration) -> Option<Endpoint> {
        let node = Distant::new(self.protocol.controller?(&self.group), delay);
        Some(self.endpoint(NodeId::CONTROLLER, Box::new(node)))
    }

    /// A client's node, which `around` builds around a new session. See [`Client::new`].
    pub fn client<N: Node>(
        &self,
        id: ClientId,
        session: SessionId,
        around: impl FnOnce(Client) -> N,
    ) -> Endpoint {
        let client =
            Client::new(&self.group, id, session, (self.protocol.acceptance)(self.group.quorums));
        self.endpoint(id.into(), Box::new(around(client)))
    }

    /// Any node, with the keys of `id`.
    pub fn endpoint(&self, id: NodeId, node: Box<dyn Node>) -> Endpoint {
        Endpoint::new(
            id,
            self.group.clone(),
            Keys::derive(&self.secret, &self.group, id, self.protocol.signs),
            node,
        )
    }
}

fn quorums(protocol: &Protocol, replicas: Option<usize>) -> Result<Quorums, SettingsError> {
    let (name, least) = (protocol.name, protocol.min_replicas());
    let n = replicas.unwrap_or(least);
    let problem = match (n - n.min(1)).checked_div(protocol.replicas_per_fault) {
        None if n != 1 => format!("{name} runs on one server, not {n}; use 1"),
        _ if n < least => format!(
            "{name} needs at least {least} to tolerate a fault, not {n}; use {least} or more"
        ),
        _ if n > MAX_REPLICAS => format!("{n} is over the limit; use at most {MAX_REPLICAS}"),
        f => return Ok(Quorums { faults: protocol.faults, n, f: f.unwrap_or(0) }),
    };
    Err(SettingsError::new("replicas", problem))
}

fn checked(limits: &Limits, mtu: usize) -> Result<Limits, SettingsError> {
    let Limits {
        window_slots,
        checkpoint_slots,
        snapshot_bytes,
        log_bytes,
        session_bytes,
        session_frames,
        retry,
    } = *limits;
    let interval = snapshot_bytes.saturating_add(checkpoint_slots.saturating_mul(mtu as u64));
    let rules = [
        (
            window_slots.is_power_of_two() && window_slots <= 1 << 24,
            "window_slots",
            "use a power of two, at most 16777216",
        ),
        (
            (1..=window_slots / 2).contains(&checkpoint_slots),
            "checkpoint_slots",
            "use 1 to half of window_slots",
        ),
        (
            log_bytes / 2 >= interval,
            "log_bytes",
            "use at least twice snapshot_bytes + checkpoint_slots x mtu",
        ),
        (session_bytes >= mtu, "session_bytes", "use at least the mtu"),
        ((2..=1 << 20).contains(&session_frames), "session_frames", "use 2 to 1048576"),
        (
            (Duration::from_micros(1)..=Duration::from_secs(1)).contains(&retry),
            "retry",
            "use 1 µs to 1 s",
        ),
    ];
    let broken = rules.into_iter().find(|(holds, ..)| !holds);
    broken
        .map_or_else(|| Ok(limits.clone()), |(_, field, cure)| Err(SettingsError::new(field, cure)))
}
