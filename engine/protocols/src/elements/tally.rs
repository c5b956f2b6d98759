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
