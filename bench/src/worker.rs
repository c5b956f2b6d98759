//! One process of a run: it hosts its loops and answers the run's orders.

use std::error::Error;
use std::fs;
use std::io::{self, BufRead, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use chelate::transport::capture::Capture;
use chelate::transport::dpdk::{self, Fabric, Plan};
use chelate::transport::ring::Rings;
use chelate::transport::udp::Socket;
use chelate::transport::{OpenPorts, Port};
use chelate::{Blueprint, Endpoint, Loop, LoopThread, NodeId, Registry, now};
use nix::sys::resource::{UsageWho, getrusage};
use nix::time::ClockId;
use rand::distr::Bernoulli;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::control::{
    Addresses, Assignment, ClientSample, Fingerprints, LoopSample, Order, Sample,
};
use crate::load::latency_histogram;
use crate::placement::Seat;
use crate::{Load, Spec, Transport};

type Fallible<T> = Result<T, Box<dyn Error>>;

/// From the range that RFC 2544 sets aside for benchmarks: the nodes' NIC, and the switch's.
const NIC_ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(198, 18, 0, 1), Ipv4Addr::new(198, 18, 0, 2)];
const FIRST_NIC_PORT: u16 = 7000;

/// Is one process of a run, taking orders on standard input until that ends. So a worker never
/// outlives its run, however that dies.
pub fn serve(registry: &Registry) {
    // A loop that panics must end the run, and not leave it measuring the others.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    if let Err(error) = work(registry) {
        // If this fails too, nobody is listening any more.
        say(&Err::<(), _>(error.to_string())).ok();
    }
}

fn work(registry: &Registry) -> Fallible<()> {
    let Some(assignment) = hear::<Assignment>()? else { return Ok(()) };
    let Assignment { spec, placement, process, .. } = &assignment;
    let blueprint = spec.blueprint(registry, assignment.secret.clone())?;
    let seats = &placement.0[*process];

    let sockets =
        if spec.transport == Transport::Udp { bind(seats, spec, &blueprint)? } else { Vec::new() };
    let nodes = seats.iter().flat_map(|seat| seat.nodes.iter().copied());
    answer(nodes.zip(sockets.iter().flatten().map(Socket::address)).collect::<Addresses>())?;
    let Some(addresses) = hear::<Addresses>()? else { return Ok(()) };

    let ports = match spec.transport {
        Transport::Ring => on_rings(seats, &blueprint),
        Transport::Udp => on_udp(sockets, &addresses, spec.offload),
        Transport::Dpdk => dpdk::start(&dpdk_plan(&assignment, &blueprint))?,
    };
    let mut loops = Vec::new();
    for (seat, open) in seats.iter().zip(ports) {
        let endpoints =
            seat.nodes.iter().filter_map(|&node| spec.endpoint(node, &blueprint)).collect();
        let open = with_loss(with_capture(open, seat, spec)?, spec.drop)?;
        loops.push(LoopThread::spawn(seat.core, endpoints, open)?);
    }
    answer(())?;

    while let Some(order) = hear()? {
        match order {
            Order::StartLoad => answer(tell_loads(&loops, Load::start))?,
            Order::StopLoad => answer(tell_loads(&loops, Load::stop))?,
            Order::Sample => answer(sample(seats, &loops)?)?,
            Order::Fingerprint => answer(
                loops.iter().flat_map(|thread| thread.call(fingerprints)).collect::<Fingerprints>(),
            )?,
        }
    }
    Ok(())
}

/// The UDP port of each node, counting from `first`.
fn ports_from(first: u16, blueprint: &Blueprint) -> impl Iterator<Item = (NodeId, u16)> {
    blueprint.nodes().into_iter().zip(first..=u16::MAX)
}

fn bind(seats: &[Seat], spec: &Spec, blueprint: &Blueprint) -> Fallible<Vec<Vec<Socket>>> {
    let port = |node| {
        ports_from(spec.port?, blueprint).find(|&(other, _)| other == node).map(|(_, port)| port)
    };
    let bind = |&node: &NodeId| {
        let socket = Socket::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port(node).unwrap_or(0))));
        socket.map_err(|error| {
            if spec.port.is_some() { format!("--port: {error}").into() } else { error.into() }
        })
    };
    seats.iter().map(|seat| seat.nodes.iter().map(bind).collect()).collect()
}

fn on_rings(seats: &[Seat], blueprint: &Blueprint) -> Vec<OpenPorts> {
    let rings = Rings::new(&blueprint.nodes());
    let open = |seat: &Seat| {
        let (rings, nodes) = (rings.clone(), seat.nodes.clone());
        Box::new(move || nodes.into_iter().map(|node| rings.port(node)).collect()) as OpenPorts
    };
    seats.iter().map(open).collect()
}

fn on_udp(sockets: Vec<Vec<Socket>>, addresses: &Addresses, offload: bool) -> Vec<OpenPorts> {
    let open = |sockets: Vec<Socket>| {
        let addresses = addresses.clone();
        Box::new(move || {
            sockets.into_iter().map(|socket| socket.into_port(&addresses, offload)).collect()
        }) as OpenPorts
    };
    sockets.into_iter().map(open).collect()
}

/// What one process asks of DPDK.
pub(crate) fn dpdk_plan(assignment: &Assignment, blueprint: &Blueprint) -> Plan {
    let Assignment { spec, placement, process, scratch, .. } = assignment;
    let loops: Vec<Vec<NodeId>> =
        placement.0[*process].iter().map(|seat| seat.nodes.clone()).collect();
    if let Some(cluster) = &spec.cluster {
        return Plan { mtu: spec.settings.mtu, loops, fabric: cluster.fabric(*process) };
    }
    let switch_nic = |node: NodeId| spec.switch_nic.as_ref().filter(|_| node == NodeId::SWITCH);
    let ip = |node| NIC_ADDRESSES[usize::from(switch_nic(node).is_some())];
    let fabric = match switch_nic(loops[0][0]).or(spec.nic.as_ref()) {
        None => Fabric::Memif {
            dir: scratch.clone(),
            processes: placement.nodes_by_process(),
            turn_frames: blueprint.group().turn_frames(),
        },
        Some(device) => {
            let ports = ports_from(spec.port.unwrap_or(FIRST_NIC_PORT), blueprint);
            let addresses =
                ports.map(|(node, port)| (node, SocketAddrV4::new(ip(node), port))).collect();
            Fabric::Nic {
                device: device.clone(),
                ip: ip(loops[0][0]),
                addresses,
                cabled_to_switch: false,
            }
        }
    };
    Plan { mtu: spec.settings.mtu, loops, fabric }
}

fn with_capture(open: OpenPorts, seat: &Seat, spec: &Spec) -> Fallible<OpenPorts> {
    let Some(dir) = &spec.pcap else { return Ok(open) };
    let create = |&node: &NodeId| {
        let path = dir.join(format!("{}-{node}.pcap", spec.protocol));
        let capture = fs::create_dir_all(dir).and_then(|()| Capture::create(&path, node));
        capture.map_err(|cause| {
            format!("--pcap: cannot write {}: {cause}; name another directory", path.display())
        })
    };
    let captures: Vec<Capture> = seat.nodes.iter().map(create).collect::<Result<_, _>>()?;
    Ok(Box::new(move || {
        open().into_iter().zip(captures).map(|(port, capture)| port.captured(capture)).collect()
    }))
}

fn with_loss(open: OpenPorts, drop: f64) -> Fallible<OpenPorts> {
    if drop == 0.0 {
        return Ok(open);
    }
    let (chance, seed) = (Bernoulli::new(drop)?, getrandom::u64()?);
    let lossy = move |(port, index): (Port, u64)| port.lossy(chance, seed.wrapping_add(index));
    Ok(Box::new(move || open().into_iter().zip(0..).map(lossy).collect()))
}

fn tell_loads(loops: &[LoopThread], what: fn(&mut Load)) {
    loops.iter().for_each(|thread| thread.call(move |host| Load::all(host).for_each(what)));
}

fn fingerprints(host: &mut Loop) -> Fingerprints {
    host.endpoints()
        .filter(|endpoint| endpoint.id().replica().is_some())
        .map(Endpoint::fingerprint)
        .collect()
}

/// The loops only swap histograms, so that a sample disturbs them little.
fn sample(seats: &[Seat], loops: &[LoopThread]) -> Fallible<Sample> {
    let peak_rss_bytes = getrusage(UsageWho::RUSAGE_SELF)?.max_rss() as u64 * 1024;
    let mut sample = Sample { peak_rss_bytes, ..Sample::default() };
    let mut merged = latency_histogram();
    for (seat, thread) in seats.iter().zip(loops) {
        let mut histograms: Vec<_> = seat
            .nodes
            .iter()
            .filter_map(|node| node.client())
            .map(|_| latency_histogram())
            .collect();
        let (state, clients, histograms) = thread.call(move |host| {
            let at = now();
            let sampled = Load::all(host)
                .zip(&mut histograms)
                .map(|(load, histogram)| load.sample(histogram, at));
            let clients: Vec<_> = sampled
                .map(|(progress, longest_stall)| ClientSample { at, progress, longest_stall })
                .collect();
            let cpu = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
            (
                cpu.map(|cpu| LoopSample { at, cpu: cpu.into(), nodes: host.stats() }),
                clients,
                histograms,
            )
        });
        sample.loops.push(state?);
        sample.clients.extend(clients);
        histograms.iter().try_for_each(|histogram| merged.add(histogram))?;
    }
    sample.latencies = merged
        .iter_recorded()
        .map(|step| (step.value_iterated_to(), step.count_at_value()))
        .collect();
    Ok(sample)
}

fn hear<T: DeserializeOwned>() -> Fallible<Option<T>> {
    let line = io::stdin().lock().lines().next().transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}

fn answer(value: impl Serialize) -> Fallible<()> {
    say(&Ok::<_, String>(value))
}

fn say(value: &impl Serialize) -> Fallible<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}
