//! Nothing from the network may panic a node.

use std::time::Duration;

use chelate_core::wire::{Flags, Header, Kind};
use chelate_core::{Digest, NodeId, Reject, Service, Slot, Time, View};
use chelate_protocols::{Medium, Protocol, paxos};
use chelate_sim::{Cluster, Command, Packet, Property};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::script::*;

#[test]
fn bad_frames_are_dropped_and_counted_by_reason() -> Outcome {
    type Spoil = fn(&mut Packet);
    let cases: [(Reject, Spoil); 7] = [
        (Reject::Truncated, |it| it.bytes.truncate(10)),
        (Reject::Truncated, |it| it.bytes.truncate(it.bytes.len() - 1)),
        (Reject::Oversized, |it| it.bytes.push(0)),
        // Its version, its cluster, its receiver, and a sender that is another client.
        (Reject::Foreign, |it| it.bytes[2] ^= 1),
        (Reject::Foreign, |it| it.bytes[4] ^= 1),
        (Reject::Foreign, |it| it.bytes[18] = 0xff),
        (Reject::Forged, |it| it.bytes[17] ^= 1),
    ];
    for (protocol, proves_sender) in
        protocols().into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let mut script = Script::with(protocol, |setup| setup.medium.proves_sender = proves_sender);
        script.writes(1)?;
        let genuine = script.sent(Kind::REQUEST).remove(0);
        let mut expected = script.cluster.counters(None).rejected;
        for (reason, spoil) in cases {
            let mut packet = genuine.clone();
            spoil(&mut packet);
            script.cluster.inject(packet);
            script.cluster.run_for(MOMENT)?;
            expected[reason] += 1;
            assert_eq!(script.cluster.counters(None).rejected, expected, "{}", protocol.name);
        }
        script.cluster.settle()?;
        assert_eq!(script.settled(R0), Some((1, 1)));
    }
    Ok(())
}

#[test]
fn a_frame_that_is_reflected_to_its_sender_is_refused() -> Outcome {
    let mut script = Script::with(paxos::PROTOCOL, |setup| setup.medium.proves_sender = false);
    script.writes(1)?;
    let mut packet = script.sent(Kind::PROPOSE).remove(0);
    (packet.source, packet.hop) = (packet.hop, packet.source);
    script.cluster.inject(packet.clone());
    // With its two ends swapped it is for this node, but its MAC is of the other direction.
    packet.bytes[16..20].rotate_left(2);
    script.cluster.inject(packet);
    script.cluster.run_for(MOMENT)?;
    let rejected = script.cluster.counters(Some(R0)).rejected;
    assert_eq!((rejected[Reject::Foreign], rejected[Reject::Forged]), (1, 1));
    Ok(())
}

/// Makes frames that any member of the group could authenticate, from the pieces of real ones.
struct Babbler {
    rng: SmallRng,
    members: Vec<NodeId>,
    most_body_bytes: usize,
}

impl Babbler {
    fn number(&mut self, near: u64) -> u64 {
        let step = self.rng.random_range(0..10);
        let choices = [0, near, near.wrapping_sub(step), near.wrapping_add(step), near / 4 * 4];
        let far = [u64::MAX, u64::MAX - step, 1 << 63, 1 << 32, self.rng.random()];
        *if self.rng.random_ratio(1, 4) { far } else { choices }.choose(&mut self.rng).unwrap()
    }

    fn member(&mut self) -> NodeId {
        *self.members.choose(&mut self.rng).unwrap()
    }

    fn babble(&mut self, real: &Packet, near: u64) -> (NodeId, Header, Vec<u8>) {
        let (mut source, mut header, mut body) = (real.source, real.header, real.body().to_vec());
        for _ in 0..self.rng.random_range(1..6) {
            let at = self.rng.random_range(0..=body.len());
            match self.rng.random_range(0..16) {
                0..3 => header.kind = Kind(self.rng.random_range(0..70)),
                3 | 4 => header.slot = Slot(self.number(near)),
                5 | 6 => header.mark = Slot(self.number(near)),
                7 => header.flags = Flags(self.rng.random()),
                8 => {
                    (header.view, header.time) = (View(self.number(0) as u32), Time(self.number(0)))
                }
                9 => (header.digest, header.requests) = (Digest::default(), self.number(0) as u16),
                10 => header.to = if self.rng.random() { self.member() } else { NodeId::REPLICAS },
                11 => {
                    source = self.member();
                    header.from = source;
                }
                12 => body.truncate(at * self.rng.random_range(0..2)),
                13 => body.extend(
                    (0..self.rng.random_range(1..6)).flat_map(|_| self.number(near).to_be_bytes()),
                ),
                _ => {
                    let word = self.number(near).to_be_bytes();
                    body.iter_mut()
                        .skip(at.min(48) / 4 * 4)
                        .zip(word)
                        .for_each(|(old, new)| *old = new);
                }
            }
        }
        body.truncate(self.most_body_bytes);
        (source, header, body)
    }
}

/// With every member lying, no promise holds but that nodes neither panic nor spin.
fn endure(cluster: &mut Cluster, span: Duration, context: &str) {
    let end = cluster.now() + span;
    while let Err(violation) = cluster.run_for(end - cluster.now()) {
        let is_fatal = matches!(violation.property, Property::NoPanic | Property::Quiet);
        assert!(!is_fatal, "{context}: {violation}");
    }
}

fn babble_at(protocol: Protocol, seed: u64) -> u64 {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut script = Script::with(protocol, |setup| {
        many_snapshots(setup);
        setup.medium = Medium { proves_sender: rng.random(), always_switched: rng.random() };
        setup.service = if rng.random() { Service::speculative } else { Service::committed };
    });
    let mut loss = SmallRng::from_rng(&mut rng);
    script.lose(move |_| loss.random_ratio(1, 10));
    let group = script.cluster.group();
    let others = [SWITCH, NodeId::CONTROLLER, CLIENT, OTHER_CLIENT];
    let members = group.replicas().map(NodeId::from).chain(others).collect();
    let mut babbler = Babbler { rng, members, most_body_bytes: group.body_bytes() };

    let (context, mut real) = (format!("{}, seed {seed}", protocol.name), Vec::new());
    for round in 0..40 {
        script.submit(Command::default());
        endure(&mut script.cluster, 4 * MOMENT, &context);
        real.extend(script.take_sent());
        for _ in 0..seed % 8 + 1 {
            let recent = &real[real.len().saturating_sub(100)..];
            let template = recent.choose(&mut babbler.rng).unwrap();
            let (source, header, body) = babbler.babble(template, round);
            for packet in script.cluster.forge(source, header, &body) {
                script.cluster.inject(packet);
            }
        }
    }
    endure(&mut script.cluster, WHILE, &context);
    script.cluster.counters(None).rejected[Reject::Malformed]
}

#[test]
fn authenticated_nonsense_amid_real_traffic_panics_and_hangs_no_node() {
    for protocol in protocols() {
        let seeds = if protocol.signs { 40 } else { 300 };
        let malformed: u64 = (0..seeds).map(|seed| babble_at(protocol, seed)).sum();
        assert!(malformed > 0, "no nonsense reached a decoder of {}", protocol.name);
    }
}
