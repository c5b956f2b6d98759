//! Counting cumulative votes.

use arrayvec::ArrayVec;
use chelate_core::{MAX_REPLICAS, ReplicaId, Slot};

/// The highest slot that enough replicas have reached. A vote for a slot is one for all before it.
#[derive(Clone, Debug)]
pub struct Tally {
    positions: Vec<Slot>,
    needed: usize,
    reached: Slot,
    /// How many positions are past `reached`.
    ahead: usize,
}

impl Tally {
    /// A tally among `replicas`, of which `needed`, at least one, make a quorum.
    pub fn new(replicas: usize, needed: usize) -> Self {
        Self { positions: vec![Slot(0); replicas], needed, reached: Slot(0), ahead: 0 }
    }

    /// The highest slot with a quorum.
    #[inline]
    pub fn reached(&self) -> Slot {
        self.reached
    }

    /// The highest slot that this replica has voted for.
    #[inline]
    pub fn position(&self, replica: ReplicaId) -> Slot {
        self.positions[replica.index()]
    }

    /// Counts a vote. One below the replica's position changes nothing.
    #[inline]
    pub fn raise(&mut self, replica: ReplicaId, slot: Slot) {
        let position = &mut self.positions[replica.index()];
        self.ahead += usize::from(*position <= self.reached && slot > self.reached);
        *position = slot.max(*position);
        if self.ahead >= self.needed {
            self.recount();
        }
    }

    /// Takes back every vote for a slot after this one.
    pub fn cap(&mut self, slot: Slot) {
        self.positions.iter_mut().for_each(|position| *position = slot.min(*position));
        self.recount();
    }

    fn recount(&mut self) {
        let mut sorted: ArrayVec<Slot, MAX_REPLICAS> = self.positions.iter().copied().collect();
        self.reached = *sorted.select_nth_unstable(self.positions.len() - self.needed).1;
        self.ahead = self.positions.iter().filter(|&&position| position > self.reached).count();
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_reaches_the_highest_slot_with_enough_votes(
            needed in 1..=7usize,
            steps in vec((0..8u8, 0..20u64), 0..80),
        ) {
            let (mut tally, mut votes) = (Tally::new(7, needed), [0; 7]);
            for (replica, slot) in steps {
                if let Some(vote) = votes.get_mut(usize::from(replica)) {
                    *vote = slot.max(*vote);
                    tally.raise(ReplicaId(replica), Slot(slot));
                } else {
                    votes = votes.map(|vote| vote.min(slot));
                    tally.cap(Slot(slot));
                }
                let has_quorum = |slot: &u64| votes.iter().filter(|&vote| vote >= slot).count() >= needed;
                prop_assert_eq!(Some(tally.reached().0), (0..20).rfind(has_quorum));
            }
        }
    }
}
