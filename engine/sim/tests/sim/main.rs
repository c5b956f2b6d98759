//! Seeded sweeps and scripted scenarios, in one binary.

mod bad_input;
mod catching_up;
mod checks;
mod every_protocol;
mod full_logs;
mod nopaxos;
mod primaries;
mod script;
mod sessions;
mod sweep;
mod switchbft;
