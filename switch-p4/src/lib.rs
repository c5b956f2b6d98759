//! Chelate's Tofino program, the table entries that make it serve a group, and an interpreter that
//! runs it in tests. `docs/tofino.md` describes all three.
//!
//! A [`Tenant`] is a group's place on the chip, and gives the [`Write`]s that set it up and move
//! its window. A controller sends those to a switch, and a test to an [`interpreter::Chip`].
//!
//! A [`Cabling`] makes a tenant from a `cluster.toml`. The feature `tofino` adds the controller,
//! and a stand-in for a switch that tests it.

#![forbid(unsafe_code)]

mod cabling;
pub mod conformance;
#[cfg(feature = "tofino")]
pub mod controller;
pub mod interpreter;
mod source;
#[cfg(feature = "tofino")]
pub mod stand_in;
mod tenant;
mod write;

pub use cabling::{Cabling, Unsuited};
pub use source::{SCHEMA, Source};
pub use tenant::{Address, GROUPS, Mode, REPLICAS, ROWS, STEPS, Station, Tenant, Unfit, set_clock};
pub use write::{Entry, Match, Member, Port, Write};
