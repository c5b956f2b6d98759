//! A whole group on one loop, on a clock that the caller moves.

use std::time::Duration;

use chelate::transport::Port;
use chelate::{Blueprint, Loop, NodeId, Time};

use crate::{Load, Spec};

/// A group under load whose every run is the same, for counting and for recording.
pub struct Rig {
    host: Loop,
    now: Time,
}

impl Rig {
    /// How far the clock moves with each turn.
    pub const TICK: Duration = Duration::from_micros(20);

    /// The nodes of `spec`, each on the port that `port` gives it, with the load started.
    pub fn new(spec: &Spec, blueprint: &Blueprint, mut port: impl FnMut(NodeId) -> Port) -> Self {
        let nodes = blueprint
            .nodes()
            .into_iter()
            .filter_map(|node| Some((spec.endpoint(node, blueprint)?, port(node))));
        let mut host = Loop::new(nodes);
        Load::all(&mut host).for_each(Load::start);
        Self { host, now: Time(0) }
    }

    /// Takes turns until this many requests have completed in all, and returns how many have.
    ///
    /// # Panics
    /// If none completes for a second on the rig's clock.
    pub fn run_until(&mut self, requests: u64) -> u64 {
        let (mut completed, mut moved) = (0, self.now);
        while completed < requests {
            self.now = self.now + Self::TICK;
            self.host.turn(|| self.now);
            let latest = Load::all(&mut self.host).map(|load| load.completed()).sum();
            if latest > completed {
                (completed, moved) = (latest, self.now);
            }
            assert!(self.now - moved < Duration::from_secs(1), "stuck after {completed} requests");
        }
        completed
    }

    /// The loop.
    pub fn host(&mut self) -> &mut Loop {
        &mut self.host
    }
}
