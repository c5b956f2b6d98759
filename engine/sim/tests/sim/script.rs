//! What the scenarios share.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use chelate_core::wire::{Flags, Header, Kind};
use chelate_core::{ClientId, Count, Limits, NodeId, ReplicaId, Slot};
use chelate_protocols::{Protocol, Registry};
use chelate_sim::{Cluster, Command, Ending, Fate, Packet, Session, Setup, Violation};

pub type Outcome = Result<(), Violation>;

pub const R0: NodeId = NodeId(0);
pub const R1: NodeId = NodeId(1);
pub const R2: NodeId = NodeId(2);
pub const R3: NodeId = NodeId(3);
pub const SWITCH: NodeId = NodeId::SWITCH;
pub const CLIENT: NodeId = NodeId(256);
pub const OTHER_CLIENT: NodeId = NodeId(257);

/// Long enough for frames to cross the network and back, and too short for any retry.
pub const MOMENT: Duration = Duration::from_micros(50);
/// Long enough for several retries.
pub const WHILE: Duration = Duration::from_millis(20);

/// A cluster with one session.
pub struct Script {
    pub cluster: Cluster,
    pub session: Session,
    seen: Rc<RefCell<Vec<Packet>>>,
}

impl Script {
    pub fn new(protocol: Protocol) -> Self {
        Self::with(protocol, |_| {})
    }

    pub fn with(protocol: Protocol, change: impl FnOnce(&mut Setup)) -> Self {
        let mut setup = Setup::new(protocol);
        setup.settings.clients = 2;
        change(&mut setup);
        let mut cluster = Cluster::new(setup).unwrap();
        let session = cluster.connect(ClientId(0));
        let mut script = Self { cluster, session, seen: Rc::default() };
        script.lose(|_| false);
        script
    }

    /// Sets the rule, and keeps a copy of every packet for [`Self::sent`].
    pub fn rule(&mut self, mut rule: impl FnMut(&Packet) -> Fate + 'static) {
        let seen = self.seen.clone();
        self.cluster.set_rule(move |packet, _| {
            seen.borrow_mut().push(packet.clone());
            rule(packet)
        });
    }

    pub fn lose(&mut self, mut is_lost: impl FnMut(&Packet) -> bool + 'static) {
        self.rule(move |packet| if is_lost(packet) { Fate::Drop } else { Fate::Deliver });
    }

    /// Loses nothing more, and demands all that a settled cluster promises.
    pub fn heal(&mut self) -> Outcome {
        self.lose(|_| false);
        self.cluster.settle()
    }

    pub fn kill(&mut self, replica: NodeId) {
        self.cluster.kill(replica.replica().unwrap());
    }

    pub fn submit(&mut self, command: Command) -> usize {
        self.cluster.submit(self.session, command, self.cluster.now())
    }

    /// Submits a small write, and lets this much time pass.
    pub fn write(&mut self, wait: Duration) -> Result<usize, Violation> {
        let id = self.submit(Command::default());
        self.cluster.run_for(wait).map(|()| id)
    }

    /// Finishes this many writes, each in a slot of its own.
    pub fn writes(&mut self, count: usize) -> Outcome {
        (0..count).try_for_each(|_| {
            self.submit(Command::default());
            self.cluster.finish_requests()
        })
    }

    /// Speaks for a node, and lets a moment pass.
    pub fn say(&mut self, from: NodeId, to: NodeId, header: Header, body: &[u8]) -> Outcome {
        self.cluster.speak(from, to, header, body);
        self.cluster.run_for(MOMENT)
    }

    /// Delivers the packets that were held.
    pub fn release(&mut self) {
        for packet in self.cluster.take_held() {
            self.cluster.inject(packet);
        }
    }

    /// Hands over all the packets that have been sent, and forgets them.
    pub fn take_sent(&mut self) -> Vec<Packet> {
        self.seen.take()
    }

    /// The packets of this kind that have been sent so far, whatever became of them.
    pub fn sent(&self, kind: Kind) -> Vec<Packet> {
        self.seen.borrow().iter().filter(|packet| packet.header.kind == kind).cloned().collect()
    }

    /// The `slot` and `mark` of each of those that were sent to this neighbour.
    pub fn told(&self, hop: NodeId, kind: Kind) -> Vec<(u64, u64)> {
        let packets = self.sent(kind).into_iter().filter(|packet| packet.hop == hop);
        packets.map(|packet| (packet.header.slot.0, packet.header.mark.0)).collect()
    }

    pub fn has_reply(&self, id: usize) -> bool {
        matches!(self.cluster.ending(id), Some(Ending::Reply(_)))
    }

    pub fn count(&self, node: NodeId, what: Count) -> u64 {
        self.cluster.counters(Some(node)).events[what]
    }

    /// The slots and the requests that a replica has run, if all that it holds is final.
    pub fn settled(&mut self, replica: NodeId) -> Option<(u64, u64)> {
        let state = self.cluster.fingerprint(ReplicaId(replica.0 as u8))?;
        Some((state.slot.0, state.requests))
    }
}

pub fn protocols() -> Vec<Protocol> {
    Registry::default().all().to_vec()
}

pub fn replicated() -> Vec<Protocol> {
    protocols().into_iter().filter(|protocol| protocol.min_replicas() > 1).collect()
}

pub fn header(kind: Kind, slot: u64, mark: u64, flags: Flags) -> Header {
    Header { mark: Slot(mark), flags, ..Header::new(kind, Slot(slot)) }
}

/// Whether the packet is of this kind and on its way into this node.
pub fn is(packet: &Packet, kind: Kind, hop: NodeId) -> bool {
    packet.header.kind == kind && packet.hop == hop
}

/// Whether the packet is on one of this node's links.
pub fn touches(packet: &Packet, node: NodeId) -> bool {
    packet.source == node || packet.hop == node
}

/// A window of 8 slots, with a checkpoint every 4.
pub fn small_window(setup: &mut Setup) {
    setup.settings.limits = Limits { window_slots: 8, checkpoint_slots: 4, ..Limits::default() };
}

/// As [`small_window`], with a snapshot whenever one can be taken.
pub fn many_snapshots(setup: &mut Setup) {
    small_window(setup);
    setup.settings.limits.snapshot_bytes = 1;
}
