//! Rings and kernel UDP behind the burst interface, and loops on threads.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use chelate::transport::Port;
use chelate::transport::ring::Rings;
use chelate::transport::udp::Socket;
use chelate::{
    Blueprint, Core, Loop, LoopThread, Medium, NodeId, Registry, Reject, Secret, Settings,
    usable_cores,
};
use rand::distr::Bernoulli;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const A: NodeId = NodeId(0);
const B: NodeId = NodeId::SWITCH;

fn loopback() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

fn on_rings() -> [Port; 2] {
    let rings = Rings::new(&[A, B]);
    [rings.port(A), rings.port(B)]
}

fn on_udp(offload: bool) -> [Port; 2] {
    let sockets = [Socket::bind(loopback()).unwrap(), Socket::bind(loopback()).unwrap()];
    let addresses = [(A, sockets[0].address()), (B, sockets[1].address())];
    sockets.map(|socket| socket.into_port(&addresses, offload))
}

/// Retries until `done`, and fails only when something has hung.
fn eventually(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::yield_now();
    }
}

/// Sends runs of equal, shorter and longer frames, and takes them a few at a time.
fn assert_carries_frames_whole_and_in_order([mut a, mut b]: [Port; 2], sender: Option<NodeId>) {
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..200 {
        let mut frames: Vec<Vec<u8>> = Vec::new();
        while frames.iter().map(Vec::len).sum::<usize>() < 70_000 && frames.len() < 100 {
            let len = [1, 100, 101, 1472, 8972][random.random_range(0..5)];
            let run = random.random_range(1..=(20_000 / len).min(70));
            frames.extend((0..run).map(|_| vec![random.random(); len]));
        }
        frames.iter().for_each(|frame| a.tx.frame(B, frame.len()).unwrap().copy_from_slice(frame));
        assert!(!a.tx.flush());

        let mut received = Vec::new();
        eventually(|| {
            let stop = received.len() + random.random_range(1..20);
            b.rx.receive(&mut |link, frame| {
                assert_eq!(link, sender);
                received.push(frame.to_vec());
                if received.len() < stop {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
            assert!(received.len() <= stop);
            received.len() >= frames.len()
        });
        assert_eq!(received, frames);
    }
    assert!(a.tx.frame(NodeId(7), 10).is_none());
    assert_eq!(a.tx.losses().unsent, 1);
}

#[test]
fn rings_carry_frames_and_name_their_sender() {
    assert_carries_frames_whole_and_in_order(on_rings(), Some(A));
}

#[test]
fn udp_carries_frames_with_and_without_offloads_and_names_no_sender() {
    assert_carries_frames_whole_and_in_order(on_udp(true), None);
    assert_carries_frames_whole_and_in_order(on_udp(false), None);
}

#[test]
fn a_ring_that_nobody_reads_fills_and_costs_the_others_nothing() {
    let rings = Rings::new(&[A, B, NodeId(1)]);
    let mut a = rings.port(A);
    let taken = (0..10_000).filter(|_| a.tx.frame(B, 8972).is_some()).count();
    assert_eq!((taken, a.tx.losses().unsent), (7 * 1024, 10_000 - 7 * 1024));
    assert!(a.tx.frame(NodeId(1), 8972).is_some());
}

#[test]
fn a_lossy_port_loses_its_share() {
    let [a, mut b] = on_rings();
    let mut a = a.lossy(Bernoulli::new(0.25).unwrap(), 1);
    (0..10_000).for_each(|_| a.tx.frame(B, 10).unwrap().fill(0));
    a.tx.flush();
    let mut received = 0;
    b.rx.receive(&mut |_, _| {
        received += 1;
        ControlFlow::Continue(())
    });
    assert!((7300..7700).contains(&received), "{received}");
}

fn sequencer() -> Blueprint {
    let medium = Medium { proves_sender: false, always_switched: false };
    Blueprint::new(
        Registry::default().find("nopaxos").unwrap(),
        &Settings::default(),
        medium,
        Secret([1; 32]),
    )
    .unwrap()
}

#[test]
fn a_sleeping_loop_takes_datagrams_of_any_length_and_counts_them_as_bad() {
    let socket = Socket::bind(loopback()).unwrap();
    let address = socket.address();
    let open = Box::new(move || vec![socket.into_port(&[], true)]);
    let thread = LoopThread::spawn(Core::Shared, vec![sequencer().switch()], open).unwrap();

    let stranger = UdpSocket::bind(loopback()).unwrap();
    for len in [0, 1, 83, 84, 9000, 65_507] {
        stranger.send_to(&vec![0xff; len], address).unwrap();
    }
    eventually(|| {
        let rejected = thread.call(|host: &mut Loop| host.stats().remove(0).counters.rejected);
        (rejected[Reject::Truncated], rejected[Reject::Foreign]) == (3, 3)
    });
}

#[test]
fn a_loop_runs_on_its_core_or_says_which_there_are() {
    let core = *usable_cores().last().unwrap();
    let thread = LoopThread::spawn(Core::Own(core), Vec::new(), Box::new(Vec::new)).unwrap();
    assert_eq!(thread.call(|_| usable_cores()), [core]);

    let error = LoopThread::spawn(Core::Own(1000), Vec::new(), Box::new(Vec::new)).err().unwrap();
    assert!(error.to_string().contains("core 1000"), "{error}");
}
