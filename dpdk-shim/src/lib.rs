//! Safe ports, queues and buffers on the system's DPDK.
//!
//! The crate is empty without its `system` feature. With it:
//!
//! 1. [`Eal::start`] starts DPDK, once in a process.
//! 2. [`Port::attach`] takes a [`Driver`]'s device, and [`Port::configure`] gives it a queue pair
//!    for each [`Pool`].
//! 3. [`Port::start`], then [`Port::into_queues`] once the link is up.
//! 4. Each [`Queue`] moves to its thread and opens there as an [`RxQueue`] and a [`TxQueue`].
//!
//! Ports and pools last as long as the process, so nothing here can outlive what it points to.

#![cfg(feature = "system")]
#![allow(unsafe_code)]

mod eal;
mod error;
mod interface;
mod pool;
mod port;
mod queue;
mod sys;

pub use eal::{Eal, Memory};
pub use error::Error;
pub use interface::Interface;
pub use pool::{Buffers, Pool};
pub use port::{Counters, Driver, Drops, MemifRole, Port};
pub use queue::{Queue, RxQueue, TxQueue};

/// The most packets that move in one call to a driver.
pub const BURST: usize = sys::SHIM_BURST as usize;
