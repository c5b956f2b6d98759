//! A kernel-bypass replication engine: loops and transports.

pub mod transport;
