//! Agreement protocols, composed from [`elements`] over one [`ledger`], with one [`client`].
//!
//! A [`Registry`] names the protocols, and a [`Blueprint`] makes the nodes of a group. Nothing here
//! has a socket, a clock, a thread or a source of randomness.

#![forbid(unsafe_code)]

mod blueprint;
pub mod client;
pub mod elements;
pub mod ledger;
mod network;
mod registry;

pub mod nopaxos;
pub mod paxos;
pub mod pbft;
pub mod poe;
pub mod switchbft;
pub mod unreplicated;
pub mod zyzzyva;

pub use blueprint::{Blueprint, Medium, Settings, SettingsError};
pub use registry::{MakeNode, Protocol, Registry};
