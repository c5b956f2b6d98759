//! What all nodes of a group agree on before it starts.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::keys::FRAME_TAG_BYTES;
use crate::wire::{ENTRY_PREFIX_BYTES, HEADER_BYTES};
use crate::{
    CLIENT_TAG_BYTES, ClientId, DIGEST_BLOCK, Epoch, HashKind, NodeId, Quorums, ReplicaId, View,
};

/// The largest request, and the largest reply.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The MTUs that a group can use.
pub const MTU_RANGE: RangeInclusive<usize> = 1500..=9000;
/// The most requests in a batch or a bundle.
pub const MAX_BATCH: usize = 65_535;

/// A frame uses up a batch at least this fast, so that a turn of large messages stays in the cache.
pub(crate) const BYTES_PER_REQUEST: usize = 256;
const IP_AND_UDP_BYTES: usize = 28;

/// One replicated log and the nodes that serve it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// Tells this cluster's frames from another's.
    pub cluster: u32,
    /// The group's number in its cluster.
    pub number: u16,
    /// The life of the switch's state that frames belong to.
    pub epoch: Epoch,
    /// The number of replicas, and how many may fail in what way.
    pub quorums: Quorums,
    /// The number of client identities.
    pub clients: usize,
    /// The largest IPv4 packet, in bytes.
    pub mtu: usize,
    /// The most requests in a proposal or a turn.
    pub batch: usize,
    /// The most requests in a bundle.
    pub bundle: usize,
    /// The hash of a bundle's digest.
    pub hash: HashKind,
    /// What a client adds to a bundle.
    pub seal: Seal,
    /// How frames travel and are authenticated.
    pub links: Links,
    /// Sizes and times.
    pub limits: Limits,
}

/// What a client adds to a bundle, so that a replica can check one that a peer passes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seal {
    /// Nothing: replicas trust each other.
    None,
    /// Its digest, which the switch keeps.
    Digest,
    /// A MAC of its digest for each replica.
    Tags,
}

/// How frames travel and are authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links {
    /// The switch's part.
    pub route: Route,
    /// Whether frames carry a MAC. Without one, the transport must prove who sent each frame.
    pub mac: bool,
}

/// The switch's part in carrying frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// There is no switch.
    Direct,
    /// Every frame crosses a switch that only forwards. MACs are from end to end.
    Forwarded,
    /// Every frame crosses a switch that is part of the protocol. It multicasts, and MACs cover
    /// the links to and from it.
    Sequenced,
}

/// Sizes and times. The defaults suit a data centre; the simulator shrinks them to reach the edges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Rows in the switch, and how far past its first hole a replica stores slots. A power of two.
    pub window_slots: u64,
    /// The distance between checkpoints, at most half a window.
    pub checkpoint_slots: u64,
    /// A checkpoint takes a snapshot once the log has grown by this much, or by the size of the
    /// last snapshot if that is more.
    pub snapshot_bytes: u64,
    /// A log takes no more slots when it holds this much, plus room for large snapshots' intervals.
    pub log_bytes: u64,
    /// The most bytes of unfinished requests, and of unacknowledged replies, in one session.
    pub session_bytes: usize,
    /// The most unfinished bundles, and unacknowledged reply frames, in one session.
    pub session_frames: u64,
    /// The first wait before anything is sent again.
    pub retry: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            window_slots: 1 << 16,
            checkpoint_slots: 256,
            snapshot_bytes: 8 << 20,
            log_bytes: 96 << 20,
            session_bytes: 4 << 20,
            session_frames: 4096,
            retry: Duration::from_micros(500),
        }
    }
}

impl Group {
    /// Every replica.
    pub fn replicas(&self) -> impl Iterator<Item = ReplicaId> + Clone + use<> {
        (0..self.quorums.n).map(|index| ReplicaId(index as u8))
    }

    /// Every client.
    pub fn clients(&self) -> impl Iterator<Item = ClientId> + Clone + use<> {
        (0..self.clients).map(|index| ClientId(index as u16))
    }

    /// Whether the id names a node of this group.
    #[inline]
    pub fn has(&self, node: NodeId) -> bool {
        match (node.replica(), node.client()) {
            (Some(replica), _) => replica.index() < self.quorums.n,
            (_, Some(client)) => client.index() < self.clients,
            _ => node == NodeId::SWITCH || node == NodeId::CONTROLLER,
        }
    }

    /// The length of a table that [`NodeId::index`] indexes.
    pub fn node_table_len(&self) -> usize {
        NodeId::from(ClientId(self.clients as u16)).index()
    }

    /// The replica that leads in a view.
    #[inline]
    pub fn leader(&self, view: View) -> ReplicaId {
        ReplicaId((view.0 % self.quorums.n as u32) as u8)
    }

    /// About how many frames make a turn when bundles are full.
    pub fn turn_frames(&self) -> usize {
        self.batch.div_ceil(self.bundle.min(self.mtu / BYTES_PER_REQUEST))
    }

    /// The largest frame, which is a UDP payload.
    pub fn frame_bytes(&self) -> usize {
        self.mtu - IP_AND_UDP_BYTES
    }

    /// The largest body of a frame. There is always room for a MAC, so that what fits does not
    /// depend on the transport.
    pub fn body_bytes(&self) -> usize {
        self.frame_bytes() - HEADER_BYTES - FRAME_TAG_BYTES
    }

    /// The bytes of client's tags that follow each bundle.
    pub fn tag_bytes(&self) -> usize {
        if self.seal == Seal::Tags { self.quorums.n * CLIENT_TAG_BYTES } else { 0 }
    }

    /// The largest bundle without its tags. With them it still fits a frame of log entries.
    pub fn bundle_bytes(&self) -> usize {
        (self.body_bytes() - ENTRY_PREFIX_BYTES - self.tag_bytes()) / DIGEST_BLOCK * DIGEST_BLOCK
    }
}
