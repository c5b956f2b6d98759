//! Who takes part, and the counters that order their work.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The most replicas in one group.
pub const MAX_REPLICAS: usize = 128;
/// The most clients of one group.
pub const MAX_CLIENTS: usize = 16_384;

const FIRST_CLIENT: u16 = 256;

/// A node's address within its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u16);

/// A replica, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId(pub u8);

/// A client, numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u16);

/// A place in the log. The first is 1, so `Slot(0)` means "nothing yet".
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Slot(pub u64);

/// One leader's term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct View(pub u32);

/// One life of the switch's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u32);

impl NodeId {
    /// The switch.
    pub const SWITCH: Self = Self(128);
    /// The switch's controller.
    pub const CONTROLLER: Self = Self(129);
    /// As a destination: every replica but the sender.
    pub const REPLICAS: Self = Self(255);

    /// The replica that this names, if it names one.
    pub fn replica(self) -> Option<ReplicaId> {
        (self.index() < MAX_REPLICAS).then_some(ReplicaId(self.0 as u8))
    }

    /// The client that this names, if it names one.
    pub fn client(self) -> Option<ClientId> {
        self.0.checked_sub(FIRST_CLIENT).map(ClientId)
    }

    /// The id as an index into a table of nodes.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl ReplicaId {
    /// The id as an index into a table of replicas.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl ClientId {
    /// The id as an index into a table of clients.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl From<ReplicaId> for NodeId {
    fn from(replica: ReplicaId) -> Self {
        Self(replica.0.into())
    }
}

impl From<ClientId> for NodeId {
    fn from(client: ClientId) -> Self {
        Self(client.0.saturating_add(FIRST_CLIENT))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, self.replica(), self.client()) {
            (Self::SWITCH, ..) => f.write_str("switch"),
            (Self::CONTROLLER, ..) => f.write_str("controller"),
            (Self::REPLICAS, ..) => f.write_str("replicas"),
            (_, Some(replica), _) => write!(f, "replica-{}", replica.0),
            (_, _, Some(client)) => write!(f, "client-{}", client.0),
            _ => write!(f, "node-{}", self.0),
        }
    }
}

/// Reads a single node's name as it is displayed.
impl FromStr for NodeId {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let below = |limit, digits: &str| digits.parse().ok().filter(|&it| usize::from(it) < limit);
        let node = match name.split_once('-') {
            Some(("replica", digits)) => below(MAX_REPLICAS, digits).map(Self),
            Some(("client", digits)) => below(MAX_CLIENTS, digits).map(|it| ClientId(it).into()),
            _ => [Self::SWITCH, Self::CONTROLLER].into_iter().find(|it| it.to_string() == name),
        };
        node.ok_or("use a node's name, such as replica-0 or client-0")
    }
}

impl Slot {
    /// The slots after this one, up to and including `last`.
    pub fn through(self, last: Slot) -> impl DoubleEndedIterator<Item = Slot> + Clone {
        (self.0..last.0).map(|before| Slot(before + 1))
    }
}

/// Saturates, because slots come from the network.
impl Add<u64> for Slot {
    type Output = Slot;

    fn add(self, slots: u64) -> Slot {
        Slot(self.0.saturating_add(slots))
    }
}

/// Saturates, because slots come from the network.
impl Sub<u64> for Slot {
    type Output = Slot;

    fn sub(self, slots: u64) -> Slot {
        Slot(self.0.saturating_sub(slots))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
