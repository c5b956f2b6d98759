//! Faults of the network, drawn from a seed.

use std::ops::Range;
use std::time::Duration;

use chelate_core::wire::Kind;
use chelate_core::{Group, NodeId, Slot, Time};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{Fate, Packet};

/// One of the choices, each as likely as the others.
pub(crate) fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).expect("there is a choice")
}

/// A stretch of time that starts before `end`, and is as often short as long.
pub(crate) fn spell(rng: &mut SmallRng, end: Time) -> Range<Time> {
    let start = rng.random_range(0..end.0);
    let longest = end.0 / pick(rng, &[1, 2, 20]);
    Time(start)..Time(start + rng.random_range(0..longest)).min(end)
}

/// The chance of each fault, and the times at which links are down. Each is absent from some seeds,
/// so that no fault always hides another.
pub(crate) struct Weather {
    rng: SmallRng,
    loss: f64,
    /// Nodes whose links lose more.
    lossy: Vec<(NodeId, f64)>,
    multicast_loss: f64,
    /// The multicast whose copies are all being lost.
    doomed: Option<(NodeId, Time, Kind, Slot)>,
    repeat: f64,
    delay: f64,
    longest_delay: Duration,
    damage: f64,
    has_macs: bool,
    outages: Vec<Outage>,
}

struct Outage {
    node: NodeId,
    when: Range<Time>,
    deaf: bool,
    mute: bool,
}

impl Weather {
    pub fn new(seeds: &mut SmallRng, group: &Group, end: Time) -> Self {
        let rng = &mut SmallRng::from_rng(seeds);
        let replicas: Vec<NodeId> = group.replicas().map(NodeId::from).collect();
        let mut nodes = replicas.clone();
        nodes.extend(group.clients().map(NodeId::from).chain([NodeId::SWITCH, NodeId::CONTROLLER]));
        let outage = |rng: &mut SmallRng| {
            let (deaf, mute) =
                pick(rng, &[(true, true), (true, true), (true, false), (false, true)]);
            let among = pick(rng, &[&replicas, &replicas, &nodes]);
            Outage { node: pick(rng, among), when: spell(rng, end), deaf, mute }
        };
        Self {
            loss: pick(rng, &[0.0, 0.0, 0.002, 0.02, 0.1, 0.25]),
            lossy: (0..rng.random_range(0..3))
                .map(|_| (pick(rng, &nodes), pick(rng, &[0.05, 0.3, 0.6])))
                .collect(),
            multicast_loss: pick(rng, &[0.0, 0.0, 0.005, 0.05]),
            doomed: None,
            repeat: pick(rng, &[0.0, 0.01, 0.1]),
            delay: pick(rng, &[0.0, 0.01, 0.1, 0.5]),
            longest_delay: Duration::from_micros(pick(rng, &[10, 300, 3000, 30_000])),
            damage: pick(rng, &[0.0, 0.0, 0.02]),
            has_macs: group.links.mac,
            outages: (0..rng.random_range(0..5)).map(|_| outage(rng)).collect(),
            rng: SmallRng::from_rng(rng),
        }
    }

    pub fn fate(&mut self, packet: &Packet, now: Time) -> Fate {
        if self.is_lost(packet, now) {
            Fate::Drop
        } else if self.rng.random_bool(self.damage) {
            Fate::Damage(self.damaged(packet.bytes.clone()))
        } else if self.rng.random_bool(self.repeat) {
            Fate::Repeat(self.lateness())
        } else if self.rng.random_bool(self.delay) {
            Fate::Delay(self.lateness())
        } else {
            Fate::Deliver
        }
    }

    fn is_lost(&mut self, packet: &Packet, now: Time) -> bool {
        let Packet { source, hop, header, .. } = *packet;
        let multicast = Some((source, now, header.kind, header.slot));
        if self.rng.random_bool(self.multicast_loss) {
            self.doomed = multicast;
        }
        let is_cut = |outage: &Outage| {
            outage.when.contains(&now)
                && (outage.deaf && outage.node == hop || outage.mute && outage.node == source)
        };
        let lossy = self.lossy.iter().filter(|(node, _)| [source, hop].contains(node));
        let loss = lossy.fold(self.loss, |loss, &(_, more)| loss.max(more));
        self.doomed == multicast || self.outages.iter().any(is_cut) || self.rng.random_bool(loss)
    }

    /// Without a MAC, nothing in a frame would catch a flipped bit: that is the link's job.
    fn damaged(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let at = self.rng.random_range(0..bytes.len());
        match self.rng.random_range(0..if self.has_macs { 4 } else { 2 }) {
            0 => bytes.truncate(at),
            1 => bytes.extend_from_within(at..),
            _ => bytes[at] ^= 1 << self.rng.random_range(0..8),
        }
        bytes
    }

    fn lateness(&mut self) -> Duration {
        self.rng.random_range(Duration::ZERO..self.longest_delay)
    }
}
