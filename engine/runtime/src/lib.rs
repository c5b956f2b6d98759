//! Chelate's runtime: the loops that drive nodes, and the transports between them.
//!
//! A [`Blueprint`] makes the nodes of a group. Each gets a [`transport::Port`], and a [`Loop`] runs
//! any number of them, on a pinned thread of its own or a [turn](Loop::turn) at a time.
//!
//! ```
//! use chelate::transport::ring::Rings;
//! use chelate::{Blueprint, Loop, Medium, NodeId, Registry, Secret, Settings, now};
//!
//! let protocol = Registry::default().find("nopaxos")?;
//! let medium = Medium { proves_sender: true, always_switched: false };
//! let blueprint = Blueprint::new(protocol, &Settings::default(), medium, Secret([7; 32]))?;
//! let rings = Rings::new(&blueprint.nodes());
//! let mut host = Loop::new([(blueprint.switch(), rings.port(NodeId::SWITCH))]);
//! host.turn(now);
//! # Ok::<(), chelate::SettingsError>(())
//! ```

mod clock;
pub mod config;
mod idle;
mod pinned;
mod run_loop;
pub mod transport;

pub use chelate_core::wire::{Frame, SessionId};
pub use chelate_core::*;
pub use chelate_protocols::client::{Client, Outcome, RequestError, SubmitError, Ticket};
pub use chelate_protocols::{Blueprint, Medium, Protocol, Registry, Settings, SettingsError};
pub use clock::now;
pub use pinned::{Core, LoopThread, usable_cores};
pub use run_loop::{Loop, NodeStats, Turn};
