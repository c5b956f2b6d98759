//! Frames on DPDK ports: memif between the processes of one machine, or a NIC.

mod plan;

pub use plan::*;
