//! Each protocol's first replica alone, on traffic recorded from a whole group.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use chelate::transport::ring::Rings;
use chelate::transport::{Doorbell, Losses, Port, Receive, Take};
use chelate::{Count, Loop, NodeId, Registry, Settings, Time};
use chelate_bench::{Rig, Spec};
use criterion::{Criterion, SamplingMode, Throughput};

use crate::fixture::{Void, blueprint, spec};

const REPLICA: NodeId = NodeId(0);

/// The frames that the replica took in one turn.
type Burst = Vec<(Option<NodeId>, Vec<u8>)>;

pub fn benches(criterion: &mut Criterion) {
    let mut replicas = criterion.benchmark_group("replica");
    replicas.sample_size(10).sampling_mode(SamplingMode::Flat);
    for protocol in Registry::default().all() {
        for (name, bundle, requests) in [("bundled", None, 500_000), ("single", Some(1), 200_000)] {
            let spec = Spec {
                settings: Settings { bundle, ..Settings::default() },
                ..spec(protocol.name)
            };
            let mut recording = None;
            replicas.throughput(Throughput::Elements(requests));
            replicas.bench_function(format!("{}/{name}", protocol.name), |b| {
                let recording = recording.get_or_insert_with(|| Recording::new(&spec, requests));
                b.iter_custom(|times| (0..times).map(|_| recording.replay(&spec)).sum());
            });
        }
    }
}

struct Recording {
    bursts: Vec<Burst>,
    /// The first bursts only grow the replica's buffers, and are not timed.
    warm_up: usize,
    /// The timed bursts held this multiple of the requests that were asked for.
    excess: f64,
    frames_sent: u64,
}

impl Recording {
    fn new(spec: &Spec, requests: u64) -> Self {
        let blueprint = blueprint(spec);
        let (rings, bursts) = (Rings::new(&blueprint.nodes()), Rc::new(RefCell::new(Vec::new())));
        let mut rig = Rig::new(spec, &blueprint, |node| match rings.port(node) {
            Port { rx, tx } if node == REPLICA => {
                Port { rx: Box::new(Tap { rx: Some(rx), bursts: bursts.clone() }), tx }
            }
            port => port,
        });
        let warm = rig.run_until(requests);
        let warm_up = bursts.borrow().len();
        let excess = (rig.run_until(warm + requests) - warm) as f64 / requests as f64;
        Self { bursts: bursts.take(), warm_up, excess, frames_sent: frames_sent(rig.host()) }
    }

    fn replay(&self, spec: &Spec) -> Duration {
        let next = Rc::new(RefCell::new(Vec::new()));
        let port = Port {
            rx: Box::new(Tap { rx: None, bursts: next.clone() }),
            tx: Box::new(Void::default()),
        };
        let mut host = Loop::new([(spec.endpoint(REPLICA, &blueprint(spec)).unwrap(), port)]);
        let (mut now, mut busy) = (Time(0), Duration::ZERO);
        for (index, burst) in self.bursts.iter().enumerate() {
            // A fresh copy is in the cache, as frames are that a transport has just received.
            *next.borrow_mut() = vec![burst.clone()];
            now = now + Rig::TICK;
            let started = Instant::now();
            host.turn(|| now);
            if index >= self.warm_up {
                busy += started.elapsed();
            }
        }
        assert_eq!(
            frames_sent(&host),
            self.frames_sent,
            "the replay must do what the recording did"
        );
        busy.div_f64(self.excess)
    }
}

fn frames_sent(host: &Loop) -> u64 {
    let replica = host.stats().into_iter().find(|stats| stats.node == REPLICA).unwrap();
    replica.counters.events[Count::FramesSent]
}

/// Records what a port receives or, with no port, plays the last burst back.
struct Tap {
    rx: Option<Box<dyn Receive>>,
    bursts: Rc<RefCell<Vec<Burst>>>,
}

impl Receive for Tap {
    fn receive(&mut self, take: &mut Take<'_>) {
        let mut bursts = self.bursts.borrow_mut();
        let Some(rx) = &mut self.rx else {
            return bursts.iter().flatten().for_each(|(link, frame)| _ = take(*link, frame));
        };
        let mut burst = Burst::new();
        rx.receive(&mut |link, frame| {
            burst.push((link, frame.into()));
            take(link, frame)
        });
        bursts.push(burst);
    }

    fn doorbell(&self) -> Doorbell<'_> {
        Doorbell::Silent
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }
}
