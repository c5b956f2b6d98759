//! Property tests of the decoders and the tape, and tests of the state machine's abilities.

mod service;
mod tape;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 500,
        ..Config::default()
    }
}
