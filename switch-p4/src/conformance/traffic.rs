//! Seeded frames that reach every rule and its edges.

use std::sync::Arc;

use chelate_core::wire::{Flags, HEADER_BYTES, Header, Kind};
use chelate_core::{ClientId, Digest, FRAME_TAG_BYTES, Group, NodeId, Slot, Time, View};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// What the generator aims at.
pub struct Landmarks {
    /// The checkpoint that the window starts after.
    pub base: Slot,
    /// The last slot given out.
    pub last: Slot,
    /// The last slot locked as a no-op.
    pub last_no_op: Slot,
}

/// An endless sequence of frames for one group, malformed and forged ones among them.
pub struct Traffic {
    rng: SmallRng,
    group: Arc<Group>,
    /// For a while most frames are this vote, or no majority would ever form.
    campaign: Option<(Slot, Flags)>,
    /// For a while this replica sends nothing.
    silent: NodeId,
}

impl Traffic {
    /// The sequence of this seed.
    pub fn new(group: &Arc<Group>, seed: u64) -> Self {
        let rng = SmallRng::seed_from_u64(seed);
        Self { rng, group: group.clone(), campaign: None, silent: NodeId(0) }
    }

    /// A frame, and the node whose cable it comes up.
    pub fn next(&mut self, landmarks: &Landmarks) -> (NodeId, Vec<u8>) {
        let mut header = self.header(landmarks);
        let mut link = header.from;
        match self.rng.random_range(0..40) {
            0 => link = self.station(),
            1 => header.from = self.any_id(),
            2 | 3 => header.to = self.any_id(),
            4 => (link, header.from) = [self.station(); 2].into(),
            _ => {}
        }
        let most = self.group.body_bytes();
        let length = self.pick(&[0, 0, 1, 31, 32, 33, 64, 64, 64, 200, 200, 200, most, most + 1]);
        let body = self.bytes(length);
        let mut frame = super::frame(&self.group, &header, &body);
        if self.group.links.mac {
            frame.extend(self.bytes(FRAME_TAG_BYTES));
        }
        match self.rng.random_range(0..50) {
            0 => frame.truncate(self.rng.random_range(0..frame.len())),
            1 => frame.push(0),
            2 => frame[self.rng.random_range(0..HEADER_BYTES)] ^= 1 << self.rng.random_range(0..8),
            3 => frame[self.rng.random_range(0..16)] ^= 1 << self.rng.random_range(0..8),
            _ => {}
        }
        (link, frame)
    }

    fn header(&mut self, landmarks: &Landmarks) -> Header {
        if self.rng.random_ratio(1, 400) {
            self.silent = self.replica();
        }
        if self.rng.random_ratio(1, 15) {
            let flags = self.pick(&[Flags::NONE, Flags::MISSING]);
            let slot = landmarks.last - self.pick(&[0, 0, 1]);
            self.campaign = self.rng.random_ratio(1, 3).then_some((slot, flags));
        }
        let (peer, client) = (self.replica(), self.client());
        let silent = self.silent;
        let replica = std::iter::repeat_with(|| self.replica()).find(|&it| it != silent).unwrap();
        let (kind, from, to) = match self.rng.random_range(0..20) {
            0..5 => (Kind::REQUEST, client, NodeId::SWITCH),
            5..8 => (Kind::REPLY, replica, client),
            8..11 => (Kind::POSITION, replica, NodeId::SWITCH),
            11..13 => (Kind::QUERY, replica, NodeId::REPLICAS),
            13..15 => (Kind::SUPPLY, replica, peer),
            15 => (Kind::POLL, replica, NodeId::SWITCH),
            16 => (Kind::ADVANCE, NodeId::CONTROLLER, NodeId::SWITCH),
            17 => (Kind(self.rng.random_range(0..40)), self.station(), self.any_id()),
            _ => (Kind(self.rng.random()), self.station(), self.any_id()),
        };
        let header = Header {
            kind,
            from,
            to,
            flags: Flags(self.rng.random::<u16>() & self.rng.random::<u16>()),
            requests: self.rng.random(),
            view: View(self.rng.random()),
            slot: self.slot(landmarks),
            mark: self.near(landmarks.last_no_op),
            time: Time(self.rng.random()),
            digest: Digest(self.rng.random()),
        };
        match self.campaign.filter(|_| self.rng.random_ratio(3, 4)) {
            Some((slot, flags)) => {
                Header { kind: Kind::POSITION, from: replica, slot, flags, ..header }
            }
            None => header,
        }
    }

    fn slot(&mut self, &Landmarks { base, last, last_no_op }: &Landmarks) -> Slot {
        let within = Slot(self.rng.random_range(base.0..=last.0));
        let slot = self.pick(&[within, within, within, base, base + 1, last, last + 1, last_no_op]);
        self.near(slot)
    }

    /// Mostly the slot itself, and otherwise one that 32 bits might mistake for it.
    fn near(&mut self, slot: Slot) -> Slot {
        let distance =
            self.pick(&[1, 1 << 14, 1 << 30, 1 << 31, 1 << 32, 1 << 32, 1 << 33, 1 << 63]);
        match self.rng.random_range(0..10) {
            0 => Slot(slot.0.wrapping_add(distance)),
            1 => Slot(slot.0.wrapping_sub(distance)),
            _ => slot,
        }
    }

    fn replica(&mut self) -> NodeId {
        NodeId(self.rng.random_range(0..self.group.quorums.n) as u16)
    }

    fn client(&mut self) -> NodeId {
        ClientId(self.rng.random_range(0..self.group.clients) as u16).into()
    }

    fn station(&mut self) -> NodeId {
        let choices = [self.replica(), self.replica(), self.client(), NodeId::CONTROLLER];
        self.pick(&choices)
    }

    fn any_id(&mut self) -> NodeId {
        let (station, stranger) = (self.station(), NodeId(self.rng.random_range(0..300)));
        self.pick(&[station, station, station, stranger, NodeId::SWITCH, NodeId::REPLICAS])
    }

    fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.rng.fill(&mut bytes[..]);
        bytes
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }
}
