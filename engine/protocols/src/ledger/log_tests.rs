//! The log against a map. Only the ledger may change a log, so this cannot be an outside test.

use std::collections::BTreeMap;

use chelate_core::wire::Entry;
use chelate_core::{Digest, Slot, Time};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Log;
use super::log::cost;

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_log_is_a_map_from_slots(steps in vec((0..8, 1..12u64, vec(any::<u8>(), 0..100)), 0..100)) {
        let (mut log, mut model, mut base) = (Log::default(), BTreeMap::new(), Slot(0));
        for (index, (choice, ahead, bundle)) in (0..).zip(&steps) {
            let slot = base + *ahead;
            if *choice == 0 {
                let kept = model.split_off(&(slot + 1));
                prop_assert_eq!(log.trim(slot), model.values().map(cost).sum::<u64>());
                (model, base) = (kept, slot);
            } else {
                let entry = Entry { time: Time(index), ends_batch: *choice == 1, bundle };
                log.put(slot, entry, Digest::default());
                model.insert(slot, entry);
            }
            let held = base.through(Slot(u64::MAX)).take_while(|it| model.contains_key(it)).last();
            let end = model.keys().last().copied();
            prop_assert_eq!((log.base(), log.held(), log.end()), (base, held.unwrap_or(base), end.unwrap_or(base)));
            prop_assert_eq!(log.bytes(), model.values().map(cost).sum::<u64>());
            for slot in (base - 3).through(base + 14).chain([Slot(0), Slot(u64::MAX)]) {
                prop_assert_eq!(log.get(slot), model.get(&slot).copied());
                prop_assert_eq!(log.is_hole(slot), slot > base && !model.contains_key(&slot));
            }
        }
    }
}
