//! The run-to-completion loop.

use std::ops::ControlFlow;
use std::time::Duration;

use chelate_core::{Counters, Endpoint, NodeId, Time};
use serde::{Deserialize, Serialize};

use crate::transport::{Doorbell, Losses, Port};

/// Nodes that take turns on one thread. It takes no lock, and in steady state allocates nothing.
/// Frames between its nodes cross their transport like any others.
pub struct Loop {
    hosted: Vec<Hosted>,
    now: Time,
}

struct Hosted {
    endpoint: Endpoint,
    port: Port,
    batch: usize,
    has_backlog: bool,
    busy: Duration,
}

/// How a turn went.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// Whether any node had something to do.
    pub worked: bool,
    /// The last reading of the clock.
    pub now: Time,
    /// When the next turn is due even if no frame arrives.
    pub wake: Time,
}

/// What one node has done since its loop started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStats {
    /// The node.
    pub node: NodeId,
    /// The time spent in its turns, receiving and sending included.
    pub busy: Duration,
    /// Its own counters.
    pub counters: Counters,
    /// What its transport has lost.
    pub losses: Losses,
}

/// How soon frames that found their link full are tried again.
const BACKLOG_RETRY: Duration = Duration::from_micros(20);

impl Loop {
    /// A loop that serves these nodes in this order.
    pub fn new(nodes: impl IntoIterator<Item = (Endpoint, Port)>) -> Self {
        let host = |(endpoint, port): (Endpoint, Port)| {
            let batch = endpoint.group().batch;
            Hosted { endpoint, port, batch, has_backlog: false, busy: Duration::ZERO }
        };
        Self { hosted: nodes.into_iter().map(host).collect(), now: Time(0) }
    }

    /// Gives each node a burst of up to a batch, lets it finish, and flushes what it sent. It never
    /// blocks. The clock is read once, and again after each node that worked.
    #[inline]
    pub fn turn(&mut self, clock: impl Fn() -> Time) -> Turn {
        let mut turn = Turn { worked: false, now: self.now.max(clock()), wake: Time::NEVER };
        for hosted in &mut self.hosted {
            if hosted.serve(turn.now) {
                let finished = turn.now.max(clock());
                hosted.busy += finished - turn.now;
                (turn.worked, turn.now) = (true, finished);
            }
            let retry = if hosted.has_backlog { turn.now + BACKLOG_RETRY } else { Time::NEVER };
            turn.wake = turn.wake.min(hosted.endpoint.wake()).min(retry);
        }
        self.now = turn.now;
        turn
    }

    /// The nodes.
    pub fn endpoints(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        self.hosted.iter_mut().map(|hosted| &mut hosted.endpoint)
    }

    /// What each node has done so far.
    pub fn stats(&self) -> Vec<NodeStats> {
        let stats = self.hosted.iter().map(|Hosted { endpoint, port, busy, .. }| NodeStats {
            node: endpoint.id(),
            busy: *busy,
            counters: endpoint.counters().clone(),
            losses: port.rx.losses() + port.tx.losses(),
        });
        stats.collect()
    }

    pub(crate) fn doorbells(&self) -> impl Iterator<Item = Doorbell<'_>> {
        self.hosted.iter().map(|hosted| hosted.port.rx.doorbell())
    }
}

impl Hosted {
    /// Returns whether the node had a turn.
    #[inline]
    fn serve(&mut self, now: Time) -> bool {
        let Self { endpoint, port: Port { rx, tx }, batch, .. } = self;
        let mut taken = 0;
        rx.receive(&mut |link, frame| {
            taken += endpoint.receive(link, frame, now, tx.as_mut());
            if taken < *batch { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let is_due = endpoint.wake() <= now;
        if is_due {
            endpoint.turn(now, tx.as_mut());
        }
        if is_due || self.has_backlog {
            self.has_backlog = tx.flush();
        }
        is_due
    }
}
