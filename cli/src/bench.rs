//! `chelate bench`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::ensure;
use chelate::transport::dpdk::Device;
use chelate::{HashKind, Protocol, Registry, Settings};
use chelate_bench::{Pacing, Recorder, Report, Run, Spec, Transport, Watcher};
use indicatif::ProgressBar;

use crate::{cabling, interruption, output, select};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Workload {
    /// The reply is the request, cut or padded to --reply-bytes
    Echo,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    /// Protocols, parted by commas, or all
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "unreplicated,switchbft,nopaxos,paxos,pbft,poe,zyzzyva"
    )]
    protocol: Vec<String>,
    /// Replicas in the group [default: the fewest that tolerate one fault]
    #[arg(long, value_name = "N")]
    replicas: Option<usize>,
    /// The most requests in a proposal or a turn
    #[arg(long, value_name = "N", default_value_t = Settings::default().batch)]
    batch: usize,
    /// The most requests in a client's packet; 1 is how the papers run [default: a full frame]
    #[arg(long, value_name = "N")]
    bundle: Option<usize>,
    /// The hash of a bundle's digest: blake3 or sha256
    #[arg(long, default_value = "blake3")]
    hash: HashKind,
    /// How long to measure each protocol
    #[arg(long, value_name = "S", default_value_t = Spec::default().seconds)]
    seconds: f64,
    /// How long to run before measuring
    #[arg(long, value_name = "S", default_value_t = Spec::default().warmup)]
    warmup: f64,
    /// Save each run's settings, results and latency log in a new folder under this one
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write each node's frames to PROTOCOL-NODE.pcap in this directory, which slows the run
    #[arg(long, value_name = "DIR")]
    pcap: Option<PathBuf>,

    /// What the clients ask of the service
    #[arg(long, default_value = "echo", help_heading = "Load")]
    workload: Workload,
    /// The length of a request, up to 1048576
    #[arg(long, value_name = "N", default_value_t = Spec::default().request_bytes, help_heading = "Load")]
    request_bytes: usize,
    /// The length of a reply, up to 1048576
    #[arg(long, value_name = "N", default_value_t = Spec::default().reply_bytes, help_heading = "Load")]
    reply_bytes: usize,
    /// A closed loop with this many requests unfinished [default: enough to saturate]
    #[arg(long, value_name = "N", help_heading = "Load")]
    in_flight: Option<usize>,
    /// An open loop at this many requests a second, timed from when each was due
    #[arg(long, value_name = "R", conflicts_with = "in_flight", help_heading = "Load")]
    rate: Option<f64>,
    /// Clients that share the load
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Load")]
    clients: usize,

    /// ring, udp or dpdk; dpdk is memif unless a NIC is named
    #[arg(long, default_value_t, help_heading = "Network")]
    transport: Transport,
    /// The largest IPv4 packet, from 1500 to 9000
    #[arg(long, value_name = "BYTES", default_value_t = Settings::default().mtu, help_heading = "Network")]
    mtu: usize,
    /// The chance that a link loses a frame
    #[arg(long, value_name = "P", default_value_t = Spec::default().drop, help_heading = "Network")]
    drop: f64,
    /// How long a frame takes to reach the switch's controller
    #[arg(long, value_name = "MS", default_value_t = Spec::default().controller_ms, help_heading = "Network")]
    controller_ms: f64,
    /// Give each node a process of its own
    #[arg(long, help_heading = "Network")]
    processes: bool,
    /// The nodes of each loop, as in client-0,switch,controller/replica-0,replica-1,replica-2
    #[arg(long, value_name = "LOOPS", help_heading = "Network")]
    placement: Option<String>,
    /// On UDP, send each frame with a call of its own, without GSO and GRO
    #[arg(long, help_heading = "Network")]
    no_offload: bool,
    /// The first of the nodes' UDP ports [default: any that are free]
    #[arg(long, value_name = "N", help_heading = "Network")]
    port: Option<u16>,
    /// The DPDK port of all nodes: a PCI address, or af_packet:NAME
    #[arg(long, value_name = "DEVICE", help_heading = "Network")]
    nic: Option<Device>,
    /// A second port, cabled to the first, for the software switch
    #[arg(long, value_name = "DEVICE", help_heading = "Network")]
    switch_nic: Option<Device>,
    /// Run this config's group on its machines, through a Tofino that `chelate tofino` controls
    #[arg(
        long,
        value_name = "CONFIG",
        help_heading = "Network",
        conflicts_with_all = [
            "protocol", "replicas", "batch", "clients", "transport", "mtu", "controller_ms",
            "processes", "placement", "no_offload", "port", "nic", "switch_nic",
        ]
    )]
    cluster: Option<PathBuf>,
}

impl Arguments {
    fn specs(&self, registry: &Registry) -> anyhow::Result<Vec<Spec>> {
        if let Some(path) = &self.cluster {
            let cabling = cabling(path, registry)?;
            let spec = self.spec(cabling.blueprint().protocol(), false);
            return Ok(vec![spec.on_cluster(cabling.config())]);
        }
        let protocols = select(&self.protocol, registry)?;
        Ok(protocols.iter().map(|protocol| self.spec(protocol, protocols.len() > 1)).collect())
    }

    /// In a comparison, a single server stays one whatever `--replicas` says.
    fn spec(&self, protocol: &Protocol, is_compared: bool) -> Spec {
        let Self { workload: Workload::Echo, clients, mtu, batch, bundle, hash, .. } = *self;
        let replicas = self.replicas.filter(|_| !is_compared || protocol.min_replicas() > 1);
        Spec {
            protocol: protocol.name.into(),
            settings: Settings {
                replicas,
                clients,
                mtu,
                batch,
                bundle,
                hash,
                ..Settings::default()
            },
            transport: self.transport,
            processes: self.processes,
            placement: self.placement.clone(),
            offload: !self.no_offload,
            port: self.port,
            nic: self.nic.clone(),
            switch_nic: self.switch_nic.clone(),
            cluster: None,
            request_bytes: self.request_bytes,
            reply_bytes: self.reply_bytes,
            pacing: self.rate.map(Pacing::Rate).or(self.in_flight.map(Pacing::InFlight)),
            drop: self.drop,
            controller_ms: self.controller_ms,
            pcap: self.pcap.clone(),
            warmup: self.warmup,
            seconds: self.seconds,
        }
    }
}

struct Console {
    bar: ProgressBar,
    interrupted: Arc<AtomicBool>,
}

impl Watcher for Console {
    fn passed(&mut self, time: Duration) {
        self.bar.inc(time.as_millis() as u64);
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}

pub fn run(arguments: &Arguments, registry: &Registry, json: bool) -> anyhow::Result<()> {
    let plan = |spec| Run::plan(spec, registry);
    let runs: Vec<Run> =
        arguments.specs(registry)?.into_iter().map(plan).collect::<Result<_, _>>()?;
    let recorder = arguments
        .out
        .as_deref()
        .map(|dir| Recorder::new(dir, env!("CHELATE_COMMIT")))
        .transpose()?;
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, which is slow; add --release to cargo");
    }

    let bar = output::progress(runs.iter().map(|run| run.duration().as_millis() as u64).sum());
    let mut console = Console { bar, interrupted: interruption()? };
    let mut worker = Command::new(std::env::current_exe()?);
    worker.arg("worker");

    let mut reports = Vec::new();
    let outcome = runs.iter().try_for_each(|run| {
        console.bar.set_message(run.spec().protocol.clone());
        let measured = run.execute(&mut worker, &mut console)?;
        reports.push(measured.report.clone());
        let saved =
            recorder.as_ref().map(|recorder| recorder.save(run.spec(), &measured)).transpose();
        console.bar.suspend(|| {
            if json {
                output::json(&measured.report)?;
            }
            saved?.inspect(|folder| eprintln!("saved {}", folder.display()));
            anyhow::Ok(())
        })
    });
    drop(console);

    // The runs that finished are shown even if a later one did not.
    if !json && !reports.is_empty() {
        eprintln!("{}\n", setting(&reports[0], runs[0].spec()));
        table(&reports)?;
    }
    for report in &reports {
        report
            .warnings
            .iter()
            .for_each(|warning| eprintln!("warning: {}: {warning}", report.protocol));
    }
    outcome?;
    ensure!(reports.iter().all(Report::is_sound), "a run failed its checks; see the warnings");
    Ok(())
}

fn setting(report: &Report, spec: &Spec) -> String {
    let Spec { request_bytes, reply_bytes, settings: Settings { mtu, .. }, seconds, .. } = spec;
    let switch =
        if spec.cluster.is_some() { "The switch is a Tofino" } else { "Any switch is software" };
    let load = match report.load {
        Pacing::InFlight(most) => format!("{most} in flight"),
        Pacing::Rate(rate) => format!("{rate} requests a second offered"),
    };
    format!(
        "{} ({}), MTU {mtu}; {request_bytes} B requests, {reply_bytes} B replies, {load}; {seconds} s each. {switch}.",
        report.transport, report.link
    )
}

fn table(reports: &[Report]) -> std::io::Result<()> {
    let row = |report: &Report| {
        let latency = report.latency_us;
        [
            output::name(&report.protocol, report.emulated),
            report.replicas.to_string(),
            output::count(report.requests_per_s.round() as u64),
            format!("{:.1}", latency.p50),
            format!("{:.1}", latency.p99),
            format!("{:.1}", latency.p999),
            format!("{:.0}", report.busy_ns_per_request.replica),
            if report.states_agree { "yes" } else { "NO" }.into(),
            report.authentication.clone(),
        ]
    };
    let headings = [
        "protocol",
        ">n",
        ">requests/s",
        ">p50 µs",
        ">p99 µs",
        ">p99.9 µs",
        ">replica ns",
        "agree",
        "authentication",
    ];
    output::table(headings, reports.iter().map(row))
}
