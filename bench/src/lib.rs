//! Runs a protocol under load and measures it.
//!
//! A [`Spec`] says what to run. [`Run::plan`] checks it and places the nodes, and [`Run::execute`]
//! starts fresh processes that each [`serve`] their part, and returns a [`Report`].

mod cluster;
mod control;
mod crew;
mod echo;
mod error;
mod load;
mod placement;
mod record;
mod report;
mod rig;
mod run;
mod spec;
mod warnings;
mod worker;

pub use cluster::Cluster;
pub use echo::Echo;
pub use error::BenchError;
pub use load::{Load, Pacing};
pub use record::Recorder;
pub use report::{Busy, Latency, Report};
pub use rig::Rig;
pub use run::{Measured, Run, Watcher};
pub use spec::{Spec, Transport};
pub use worker::serve;
