//! The tape against a queue of vectors.

use std::collections::VecDeque;

use chelate_core::Tape;
use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_tape_is_a_numbered_queue(steps in vec((0..20, 0..300usize), 0..200)) {
        let (mut tape, mut model, mut first) = (Tape::starting_at(5), VecDeque::new(), 5);
        for (label, (choice, size)) in steps.into_iter().enumerate() {
            // From before the first record to past the last.
            let number = first - 2 + (size % (model.len() + 4)) as u64;
            let place = (number.saturating_sub(first) as usize).min(model.len());
            let dropped = match choice {
                0 => { tape.clear(); model.len() }
                1 => { tape.trim(number); place }
                2 => { tape.truncate(number); model.truncate(place); 0 }
                3..9 => { tape.pop_front(); model.len().min(1) }
                _ => {
                    let len = if choice == 9 { size % 2 * 16 } else { size };
                    let bytes: Vec<u8> = (label..label + len).map(|byte| byte as u8).collect();
                    let (front, back) = bytes.split_at(len / 3);
                    prop_assert_eq!(tape.push(label, &[front, back]), first + model.len() as u64);
                    model.push_back((label, bytes));
                    0
                }
            };
            model.drain(..dropped);
            first += dropped as u64;

            let records = || model.iter().map(|(label, bytes)| (label, bytes.as_slice()));
            prop_assert_eq!((tape.first(), tape.end()), (first, first + model.len() as u64));
            prop_assert_eq!(tape.bytes(), records().map(|(_, bytes)| bytes.len()).sum::<usize>());
            prop_assert!(tape.since(0).eq(records()));
            let expected = number.checked_sub(first).and_then(|at| records().nth(at as usize));
            prop_assert_eq!(tape.get(number), expected);
        }
    }
}
