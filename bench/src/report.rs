//! From the workers' samples to a run's results.

use std::time::Duration;

use chelate::transport::Losses;
use chelate::{Count, Counters, NodeId, Route};
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::control::Sample;
use crate::load::{Progress, latency_histogram};
use crate::warnings::warnings;
use crate::{Cluster, Pacing, Run, Transport};

/// The results of one run, as `--json` prints them. `docs/benchmark.md` defines each field.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The protocol's name.
    pub protocol: String,
    /// What carried the frames.
    pub transport: Transport,
    /// The same in more detail, such as `memif`.
    pub link: String,
    /// `software`, `tofino`, or `none` where no frame crossed a switch.
    pub switch: &'static str,
    /// Whether the protocol's trusted hardware was imitated.
    pub emulated: bool,
    /// The number of replicas.
    pub replicas: usize,
    /// The load of all clients together.
    pub load: Pacing,
    /// Requests completed each second.
    pub requests_per_s: f64,
    /// Their latency.
    pub latency_us: Latency,
    /// Requests that got the right reply while the run measured.
    pub completed: u64,
    /// Requests that got a wrong reply or none, in the whole run.
    pub failed: u64,
    /// The longest that a client waited without any request finishing.
    pub longest_stall_ms: f64,
    /// Whether the replicas ended alike, having run each request once.
    pub states_agree: bool,
    /// The most resident memory of any process, in MiB.
    pub peak_rss_mb: f64,
    /// Time spent working, for each request.
    pub busy_ns_per_request: Busy,
    /// The nodes of each loop, with each process in brackets.
    pub placement: String,
    /// How senders and bundles were authenticated.
    pub authentication: String,
    /// Frames sent on all links, for each request.
    pub frames_per_request: f64,
    /// Requests in a client's frame, on average.
    pub requests_per_bundle: f64,
    /// Requests in a proposal, or in a sequenced replica's turn, on average.
    pub requests_per_batch: f64,
    /// All nodes' counters while the run measured.
    pub counters: Counters,
    /// What the transports lost in that time, apart from `--drop`.
    pub losses: Losses,
    /// Why the figures may not show what was asked for.
    pub warnings: Vec<String>,
}

/// Percentiles in microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    /// The median.
    pub p50: f64,
    /// The 99th.
    pub p99: f64,
    /// The 99.9th.
    pub p999: f64,
    /// The longest.
    pub max: f64,
}

/// Nanoseconds of work for each request, receiving and sending included.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Busy {
    /// Of the busiest replica.
    pub replica: f64,
    /// Of the software switch.
    pub switch: f64,
    /// Of all clients together.
    pub client: f64,
}

/// The measured part of a run.
pub(crate) struct Window {
    first: Sample,
    last: Sample,
    latencies: Histogram<u64>,
    longest_stall: Duration,
}

/// What one loop did in the window.
pub(crate) struct LoopWork {
    /// The part of the time that it worked.
    pub utilisation: f64,
    /// The seconds that each node worked.
    pub nodes: Vec<(NodeId, f64)>,
}

impl Window {
    pub fn new(first: Sample) -> Self {
        Self {
            last: first.clone(),
            first,
            latencies: latency_histogram(),
            longest_stall: Duration::ZERO,
        }
    }

    /// Adds a sample, whose latencies the caller has gathered.
    pub fn extend(&mut self, sample: Sample, latencies: &Histogram<u64>) {
        self.latencies += latencies;
        self.longest_stall = sample
            .clients
            .iter()
            .map(|client| client.longest_stall)
            .fold(self.longest_stall, Duration::max);
        self.last = sample;
    }

    /// How much one of the clients' counts grew.
    pub fn grown(&self, count: impl Fn(&Progress) -> u64 + Copy) -> u64 {
        self.last.total(count) - self.first.total(count)
    }

    /// A turn that was pre-empted looks longer than it was, so a loop is never charged more than
    /// the CPU time of its thread.
    pub fn work(&self) -> Vec<LoopWork> {
        let work = self.first.loops.iter().zip(&self.last.loops).map(|(first, last)| {
            let busy = first
                .nodes
                .iter()
                .zip(&last.nodes)
                .map(|(first, last)| (last.node, (last.busy - first.busy).as_secs_f64()));
            let all: f64 = busy.clone().map(|(_, busy)| busy).sum();
            let real = all.min((last.cpu - first.cpu).as_secs_f64());
            let nodes = busy.map(|(node, busy)| (node, busy * ratio(real, all))).collect();
            LoopWork { utilisation: ratio(real, (last.at - first.at).as_secs_f64()), nodes }
        });
        work.collect()
    }

    /// Each client is timed by its own samples.
    fn requests_per_s(&self) -> f64 {
        let clients = self.first.clients.iter().zip(&self.last.clients);
        let rates = clients.map(|(first, last)| {
            ratio(
                (last.progress.completed - first.progress.completed) as f64,
                (last.at - first.at).as_secs_f64(),
            )
        });
        rates.sum()
    }

    fn counts(&self) -> (Counters, Losses) {
        let sum = |sample: &Sample| {
            let (mut counters, mut losses) = (Counters::default(), Losses::default());
            for node in sample.loops.iter().flat_map(|state| &state.nodes) {
                counters += &node.counters;
                losses = losses + node.losses;
            }
            (counters, losses)
        };
        let ((before, lost), (mut counters, losses)) = (sum(&self.first), sum(&self.last));
        counters.events.iter_mut().for_each(|(key, count)| *count -= before.events[key]);
        counters.rejected.iter_mut().for_each(|(key, count)| *count -= before.rejected[key]);
        let Losses { unsent, missed, stray } = losses;
        (
            counters,
            Losses {
                unsent: unsent - lost.unsent,
                missed: missed - lost.missed,
                stray: stray - lost.stray,
            },
        )
    }
}

impl Report {
    /// `drained` is the last sample, from after the load had stopped.
    pub(crate) fn new(run: &Run, window: &Window, drained: &Sample, states_agree: bool) -> Self {
        let (spec, group) = (run.spec(), run.blueprint.group());
        let completed = window.grown(|client| client.completed);
        let (counters, losses) = window.counts();
        let per = |count: Count, of: u64| ratio(counters.events[count] as f64, of as f64);
        let micros = |quantile| window.latencies.value_at_quantile(quantile) as f64 / 1e3;
        let work = window.work();
        let busy = |role: fn(NodeId) -> bool| {
            let nodes =
                work.iter().flat_map(|work| &work.nodes).filter(move |(node, _)| role(*node));
            nodes.map(|(_, seconds)| ratio(seconds * 1e9, completed as f64))
        };
        let mut report = Self {
            protocol: spec.protocol.clone(),
            transport: spec.transport,
            link: match (spec.transport, &spec.nic) {
                (Transport::Ring, _) => "in-process rings".into(),
                (Transport::Udp, _) if spec.offload => "loopback with GSO and GRO".into(),
                (Transport::Udp, _) => "loopback without offloads".into(),
                (Transport::Dpdk, None) => {
                    spec.cluster.as_ref().map_or("memif".into(), Cluster::link)
                }
                (Transport::Dpdk, Some(nic)) => nic.to_string(),
            },
            switch: match (group.links.route, &spec.cluster) {
                (Route::Direct, _) => "none",
                (_, None) => "software",
                (_, Some(_)) => "tofino",
            },
            emulated: run.blueprint.protocol().emulated,
            replicas: group.quorums.n,
            load: spec.pacing(group),
            requests_per_s: window.requests_per_s(),
            latency_us: Latency {
                p50: micros(0.5),
                p99: micros(0.99),
                p999: micros(0.999),
                max: micros(1.0),
            },
            completed,
            failed: drained.total(|client| client.submitted - client.completed),
            longest_stall_ms: window.longest_stall.as_secs_f64() * 1e3,
            states_agree,
            peak_rss_mb: drained.peak_rss_bytes as f64 / f64::from(1 << 20),
            busy_ns_per_request: Busy {
                replica: busy(|node| node.replica().is_some()).fold(0.0, f64::max),
                switch: busy(|node| node == NodeId::SWITCH).fold(0.0, f64::max),
                client: busy(|node| node.client().is_some()).sum(),
            },
            placement: run.assignment.placement.to_string(),
            authentication: run.blueprint.authentication()
                + match &spec.cluster {
                    Some(cluster) if cluster.is_weakened => " (weakened: nodes share a port)",
                    _ => "",
                },
            frames_per_request: per(Count::FramesSent, completed),
            requests_per_bundle: per(Count::BundledRequests, counters.events[Count::Bundles]),
            requests_per_batch: per(Count::BatchedRequests, counters.events[Count::Batches]),
            counters,
            losses,
            warnings: Vec::new(),
        };
        report.warnings = warnings(&report, spec, &work, window.grown(|client| client.held_back));
        report
    }

    /// Whether requests completed, none failed, and the replicas agree.
    pub fn is_sound(&self) -> bool {
        self.completed > 0 && self.failed == 0 && self.states_agree
    }
}

/// Zero where there is nothing to divide by.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
