//! What a run and its worker processes say to each other: one JSON value a line, on the worker's
//! standard input and output. Each order gets one answer, or an error as text.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use chelate::{Fingerprint, NodeId, NodeStats, Secret, Time};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::Spec;
use crate::load::{Progress, latency_histogram};
use crate::placement::Placement;

pub(crate) type Addresses = Vec<(NodeId, SocketAddr)>;

/// The first line that a worker gets. It answers with the [`Addresses`] that it has bound, then
/// gets all workers' addresses and answers when its loops run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub spec: Spec,
    pub secret: Secret,
    pub placement: Placement,
    pub process: usize,
    pub scratch: PathBuf,
}

/// What a running worker is told. It exits when its input ends.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Order {
    StartLoad,
    StopLoad,
    /// Answered with a [`Sample`].
    Sample,
    /// Answered with [`Fingerprints`].
    Fingerprint,
}

pub(crate) type Fingerprints = Vec<Option<Fingerprint>>;

/// The state of some processes at a moment.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub loops: Vec<LoopSample>,
    pub clients: Vec<ClientSample>,
    /// Since the last sample: nanoseconds, and how many requests took them.
    pub latencies: Vec<(u64, u64)>,
    pub peak_rss_bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoopSample {
    pub at: Time,
    pub cpu: Duration,
    pub nodes: Vec<NodeStats>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClientSample {
    pub at: Time,
    pub progress: Progress,
    /// Since the last sample.
    pub longest_stall: Duration,
}

impl Sample {
    pub fn merge(mut self, other: Self) -> Self {
        self.loops.extend(other.loops);
        self.clients.extend(other.clients);
        self.latencies.extend(other.latencies);
        Self { peak_rss_bytes: self.peak_rss_bytes.max(other.peak_rss_bytes), ..self }
    }

    pub fn histogram(&self) -> Histogram<u64> {
        let mut histogram = latency_histogram();
        self.latencies
            .iter()
            .for_each(|&(nanos, count)| histogram.saturating_record_n(nanos, count));
        histogram
    }

    /// The sum of one of the clients' counts.
    pub fn total(&self, count: impl Fn(&Progress) -> u64) -> u64 {
        self.clients.iter().map(|client| count(&client.progress)).sum()
    }
}
