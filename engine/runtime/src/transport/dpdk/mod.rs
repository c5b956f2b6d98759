//! Frames on DPDK ports: memif between the processes of one machine, or a NIC.
//!
//! The interface is the same in every build. Without the `dpdk` feature, [`start`] and
//! [`available`] say how to get it.

mod check;
mod device;
mod error;
mod plan;
#[cfg(feature = "dpdk")]
mod system;

pub use error::DpdkError;
pub use plan::*;

use super::OpenPorts;

/// Whether this build has DPDK. It starts nothing.
pub fn available() -> Result<(), DpdkError> {
    if cfg!(feature = "dpdk") { Ok(()) } else { Err(DpdkError::NotBuilt) }
}

/// Starts DPDK and waits, for a bounded time, until this process's links are up. Returns what
/// opens the ports of each of the plan's loops.
///
/// DPDK starts once in a process. Call this before pinning the thread: DPDK's control threads get
/// the caller's CPUs.
pub fn start(plan: &Plan) -> Result<Vec<OpenPorts>, DpdkError> {
    available()?;
    plan.check()?;
    #[cfg(feature = "dpdk")]
    return system::start(plan);
    #[cfg(not(feature = "dpdk"))]
    Err(DpdkError::NotBuilt)
}
