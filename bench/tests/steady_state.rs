//! Once a group is warm, its loop allocates nothing, through checkpoints, snapshots and trimming.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use chelate::transport::ring::Rings;
use chelate::transport::udp::Socket;
use chelate::{Blueprint, Count, Limits, Registry, Secret, Settings};
use chelate_bench::{Pacing, Rig, Spec, Transport};

fn rig(spec: &Spec, blueprint: &Blueprint) -> Rig {
    if spec.transport == Transport::Ring {
        let rings = Rings::new(&blueprint.nodes());
        return Rig::new(spec, blueprint, |node| rings.port(node));
    }
    let bind = |node| (node, Socket::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap());
    let mut sockets: BTreeMap<_, _> = blueprint.nodes().into_iter().map(bind).collect();
    let addresses: Vec<_> =
        sockets.iter().map(|(&node, socket)| (node, socket.address())).collect();
    Rig::new(spec, blueprint, |node| sockets.remove(&node).unwrap().into_port(&addresses, true))
}

fn trims(rig: &mut Rig) -> u64 {
    let replicas = rig.host().stats().into_iter().filter(|stats| stats.node.replica().is_some());
    replicas.map(|stats| stats.counters.events[Count::Trims]).min().unwrap()
}

/// Buffers grow until they have seen their largest load. Every protocol must soon go three whole
/// stretches of `requests` in a row without allocating, each with a snapshot and a trim in it.
fn assert_no_allocation(
    transport: Transport,
    bundle: Option<usize>,
    bytes: usize,
    in_flight: usize,
    requests: u64,
) {
    let registry = Registry::default();
    for protocol in registry.all() {
        let limits =
            Limits { checkpoint_slots: 64, snapshot_bytes: 512 << 10, ..Limits::default() };
        let spec = Spec {
            protocol: protocol.name.into(),
            settings: Settings { bundle, limits, ..Settings::default() },
            transport,
            request_bytes: bytes,
            reply_bytes: bytes,
            pacing: Some(Pacing::InFlight(in_flight)),
            ..Spec::default()
        };
        let mut rig = rig(&spec, &spec.blueprint(&registry, Secret([1; 32])).unwrap());
        let mut allocations = Vec::new();
        while !allocations.ends_with(&[0; 3]) {
            assert!(allocations.len() < 12, "{} keeps allocating: {allocations:?}", protocol.name);
            let (trimmed, goal) = (trims(&mut rig), (allocations.len() as u64 + 1) * requests);
            allocations.push(allocation_counter::measure(|| _ = rig.run_until(goal)).count_total);
            assert!(trims(&mut rig) > trimmed, "{} did not trim in a stretch", protocol.name);
        }
        assert!(allocations[0] > 0, "the counter must see a cold group allocate");
    }
}

#[test]
fn full_bundles_on_rings() {
    assert_no_allocation(Transport::Ring, None, 128, 1000, 60_000);
}

#[test]
fn single_requests_on_rings() {
    assert_no_allocation(Transport::Ring, Some(1), 128, 500, 30_000);
}

#[test]
fn messages_that_span_frames_on_rings() {
    assert_no_allocation(Transport::Ring, None, 40_000, 4, 300);
}

#[test]
fn full_bundles_on_udp() {
    assert_no_allocation(Transport::Udp, None, 128, 200, 30_000);
}
