//! The failure and quorum atoms.

use serde::{Deserialize, Serialize};

use crate::ReplicaId;

/// How a faulty replica may behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Faults {
    /// No replica may fail.
    None,
    /// It stops, pauses or restarts.
    Crash,
    /// It does anything, lying included.
    Byzantine,
}

/// The sizes of quorums among `n` replicas of which `f` may fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorums {
    /// How a faulty replica may behave.
    pub faults: Faults,
    /// Replicas in the group.
    pub n: usize,
    /// Replicas that may fail.
    pub f: usize,
}

impl Quorums {
    /// Any two sets of this size share a replica.
    pub fn majority(self) -> usize {
        self.n / 2 + 1
    }

    /// Any two sets of this size share a replica that tells the truth.
    pub fn intersecting(self) -> usize {
        (self.n + self.liars() + 1).div_ceil(2)
    }

    /// Any set of this size holds a replica that tells the truth.
    pub fn witness(self) -> usize {
        self.liars() + 1
    }

    /// The most replicas that one can wait for.
    pub fn live(self) -> usize {
        self.n - self.f
    }

    fn liars(self) -> usize {
        if self.faults == Faults::Byzantine { self.f } else { 0 }
    }
}

/// A set of replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicaSet(u128);

impl ReplicaSet {
    /// Adds a replica.
    pub fn insert(&mut self, replica: ReplicaId) {
        self.0 |= 1 << replica.0;
    }

    /// Takes a replica out.
    pub fn remove(&mut self, replica: ReplicaId) {
        self.0 &= !(1 << replica.0);
    }

    /// Whether the replica is in the set.
    pub fn contains(self, replica: ReplicaId) -> bool {
        self.0 >> replica.0 & 1 == 1
    }

    /// How many replicas the set holds.
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Whether the set holds none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_REPLICAS;

    #[test]
    fn quorums_intersect_and_stay_reachable_at_every_size() {
        for n in 1..=MAX_REPLICAS {
            let crash = Quorums { faults: Faults::Crash, n, f: (n - 1) / 2 };
            assert_eq!(crash.intersecting(), crash.majority());
            assert!(2 * crash.majority() > n && crash.majority() <= crash.live());

            let bft = Quorums { faults: Faults::Byzantine, n, f: (n - 1) / 3 };
            assert!(2 * bft.intersecting() - n > bft.f, "n = {n}");
            assert!(bft.intersecting() <= bft.live(), "n = {n}");
        }
        assert_eq!(Quorums { faults: Faults::Byzantine, n: 5, f: 1 }.intersecting(), 4);
    }

    #[test]
    fn a_set_counts_each_replica_once() {
        let mut set = ReplicaSet::default();
        for replica in [0, 127, 127, 5] {
            set.insert(ReplicaId(replica));
        }
        set.remove(ReplicaId(5));
        assert_eq!(set.len(), 2);
        assert!(set.contains(ReplicaId(127)) && !set.contains(ReplicaId(5)));
    }
}
