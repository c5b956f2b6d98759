//! One run: start the workers, warm up, measure, drain, and compare the replicas.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use chelate::{Blueprint, Registry, Secret, SettingsError, usable_cores};
use hdrhistogram::Histogram;

use crate::control::{Addresses, Assignment, Fingerprints, Order, Sample};
use crate::crew::Crew;
use crate::error::Doing;
use crate::placement::Placement;
use crate::report::Window;
use crate::worker::dpdk_plan;
use crate::{BenchError, Report, Spec, Transport};

/// The length of an interval in the latency log.
const INTERVAL: Duration = Duration::from_secs(1);
/// How often the watcher hears from a run.
const TICK: Duration = Duration::from_millis(100);
/// After the load stops, a run waits until nothing has moved for this long.
const PATIENCE: Duration = Duration::from_secs(3);

/// Follows a run, and can stop it.
pub trait Watcher {
    /// Hears that this much more of the run's [duration](Run::duration) has passed.
    fn passed(&mut self, time: Duration);

    /// Whether the run should end now.
    fn is_interrupted(&self) -> bool;
}

/// A checked [`Spec`], with its nodes placed.
pub struct Run {
    pub(crate) blueprint: Blueprint,
    pub(crate) assignment: Assignment,
}

/// What a run found.
pub struct Measured {
    /// The results.
    pub report: Report,
    /// When measuring began.
    pub started: SystemTime,
    /// The length of each interval, and its latencies in nanoseconds.
    pub intervals: Vec<(Duration, Histogram<u64>)>,
}

impl Run {
    /// Checks a run. It starts nothing.
    pub fn plan(spec: Spec, registry: &Registry) -> Result<Self, BenchError> {
        spec.check()?;
        let mut secret = Secret([0; 32]);
        getrandom::fill(&mut secret.0).doing("make the cluster's keys")?;
        let blueprint = spec.blueprint(registry, secret.clone())?;
        if let Some(port) = spec.port {
            SettingsError::check_range("port", port.into(), 1..=65_536 - blueprint.nodes().len())?;
        }
        let placement = Placement::new(&spec, &blueprint, &usable_cores())?;
        let run = Self {
            blueprint,
            assignment: Assignment {
                spec,
                secret,
                placement,
                process: 0,
                scratch: std::env::temp_dir(),
            },
        };
        if run.spec().transport == Transport::Dpdk {
            (0..run.processes())
                .try_for_each(|process| dpdk_plan(&run.part(process), &run.blueprint).check())?;
        }
        Ok(run)
    }

    /// What is run.
    pub fn spec(&self) -> &Spec {
        &self.assignment.spec
    }

    /// How long the load lasts.
    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.spec().warmup + self.spec().seconds)
    }

    /// Runs it in fresh processes, each started by `worker`, which must lead to [`serve`](crate::serve).
    /// On a cluster, a NIC's command takes the place of `worker`'s program.
    pub fn execute(
        &self,
        worker: &mut Command,
        watcher: &mut dyn Watcher,
    ) -> Result<Measured, BenchError> {
        // Ctrl-C reaches the workers too, and their death is then no news.
        let outcome = self.measure(worker, watcher);
        if watcher.is_interrupted() { Err(BenchError::Interrupted) } else { outcome }
    }

    fn measure(
        &self,
        worker: &mut Command,
        watcher: &mut dyn Watcher,
    ) -> Result<Measured, BenchError> {
        let scratch = tempfile::Builder::new()
            .prefix("chelate-")
            .tempdir()
            .doing("make a directory under TMPDIR")?;
        let remote = |process| self.spec().cluster.as_ref()?.command(process, worker);
        let commands = (0..self.processes()).map(remote).collect();
        let mut crew = Crew::start(worker, commands)?;
        let bound: Vec<Addresses> = crew
            .ask(|process| Assignment { scratch: scratch.path().into(), ..self.part(process) })?;
        let addresses = bound.concat();
        crew.ask::<_, ()>(|_| &addresses)?;

        crew.ask::<_, ()>(|_| Order::StartLoad)?;
        wait(Instant::now() + Duration::from_secs_f64(self.spec().warmup), watcher)?;
        let first = sample(&mut crew)?;
        let (started, start) = (SystemTime::now(), Instant::now());
        let length = Duration::from_secs_f64(self.spec().seconds);
        let mut window = Window::new(first);
        let mut intervals = Vec::new();
        let mut measured = Duration::ZERO;
        while measured < length {
            let interval = INTERVAL.min(length - measured);
            measured += interval;
            wait(start + measured, watcher)?;
            let sample = sample(&mut crew)?;
            let mut histogram = Histogram::new(3).expect("three figures are valid");
            histogram.add(sample.histogram()).expect("it grows to fit");
            window.extend(sample, &histogram);
            intervals.push((interval, histogram));
        }

        crew.ask::<_, ()>(|_| Order::StopLoad)?;
        let (last, states_agree) = settle(&mut crew, watcher)?;
        Ok(Measured { report: Report::new(self, &window, &last, states_agree), started, intervals })
    }

    fn processes(&self) -> usize {
        self.assignment.placement.0.len()
    }

    fn part(&self, process: usize) -> Assignment {
        Assignment { process, ..self.assignment.clone() }
    }
}

fn sample(crew: &mut Crew) -> Result<Sample, BenchError> {
    Ok(crew.ask(|_| Order::Sample)?.into_iter().fold(Sample::default(), Sample::merge))
}

fn wait(until: Instant, watcher: &mut dyn Watcher) -> Result<(), BenchError> {
    while let Some(left) = until.checked_duration_since(Instant::now()) {
        let before = Instant::now();
        thread::sleep(left.min(TICK));
        watcher.passed(before.elapsed());
        if watcher.is_interrupted() {
            return Err(BenchError::Interrupted);
        }
    }
    Ok(())
}

/// Waits for the last requests and the slowest replica. States agree when every replica has the
/// same history and state, and has run exactly as many requests as were submitted.
fn settle(crew: &mut Crew, watcher: &dyn Watcher) -> Result<(Sample, bool), BenchError> {
    let (mut seen, mut moved) = (None, Instant::now());
    loop {
        let sample = sample(crew)?;
        let fingerprints = crew.ask::<_, Fingerprints>(|_| Order::Fingerprint)?.concat();
        let (submitted, finished) = (
            sample.total(|client| client.submitted),
            sample.total(|client| client.completed + client.failed),
        );
        let agree = fingerprints.iter().all(|print| {
            *print == fingerprints[0] && print.is_some_and(|print| print.requests == submitted)
        });
        if agree && finished == submitted || moved.elapsed() > PATIENCE || watcher.is_interrupted()
        {
            return Ok((sample, agree));
        }
        let state = Some((finished, fingerprints));
        if state != seen {
            (seen, moved) = (state, Instant::now());
        }
        thread::sleep(Duration::from_millis(10));
    }
}
