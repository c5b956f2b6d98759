//! memif, between processes and inside one.

#![cfg(feature = "dpdk")]

mod dpdk_support;

use std::ops::ControlFlow;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, process, thread};

use chelate::transport::Losses;
use chelate::transport::dpdk::{self, Fabric, Plan};
use chelate_core::NodeId;
use dpdk_support::*;

const SWITCH: NodeId = NodeId::SWITCH;
const TO_SWITCH: (NodeId, Option<NodeId>) = (SWITCH, Some(SWITCH));
const A: NodeId = NodeId(0);
const B: NodeId = NodeId(1);
const CLIENT: NodeId = NodeId(256);

fn plan(dir: &Path, mtu: usize, loops: &[&[NodeId]], processes: &[&[NodeId]]) -> Plan {
    let owned = |lists: &[&[NodeId]]| lists.iter().map(|nodes| nodes.to_vec()).collect();
    let fabric =
        Fabric::Memif { turn_frames: 256, dir: dir.to_owned(), processes: owned(processes) };
    Plan { mtu, loops: owned(loops), fabric }
}

/// Runs `test` in a process of its own.
fn alone(test: impl FnOnce(&Path)) {
    roles(|_, dir| test(dir));
    spawn("all", scratch().path()).finish();
}

#[test]
fn frames_cross_between_processes_without_root() {
    const COUNT: usize = 5000;
    roles(|role, dir| {
        assert!(!is_root());
        let plan = |loops| plan(dir, 9000, loops, &[&[A, B], &[SWITCH], &[CLIENT]]);
        let (plan, nodes) = match role {
            "switch" => {
                let mut ports = open(&plan(&[&[SWITCH]]));
                echo_all(&mut ports[0], None, 3 * COUNT);
                return assert_eq!(losses(&ports[0]), Losses::default());
            }
            "replicas" => (plan(&[&[B], &[], &[A]]), vec![Some(B), None, Some(A)]),
            _ => (plan(&[&[CLIENT]]), vec![Some(CLIENT)]),
        };
        thread::scope(|scope| {
            for (open, node) in dpdk::start(&plan).unwrap().into_iter().zip(nodes) {
                scope.spawn(move || {
                    let mut ports = open();
                    let Some(node) = node else { return assert!(ports.is_empty()) };
                    // More than a ring holds.
                    Stream::new(node, 9000).bounce(&mut ports[0], TO_SWITCH, COUNT, 1500);
                    assert_eq!(losses(&ports[0]), Losses::default());
                });
            }
        });
    });
    let dir = scratch();
    // What a switch that was killed while it waited leaves behind.
    drop(UnixListener::bind(dir.path().join("link-0.sock")).unwrap());
    let processes =
        ["replicas", "switch", "client"].map(|role| spawn_unprivileged(role, dir.path()));
    processes.into_iter().for_each(Process::finish);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn the_largest_group_runs_on_one_loop() {
    alone(|dir| {
        let nodes: Vec<_> = (0..128).chain(256..383).map(NodeId).collect();
        let all = [&nodes[..], &[SWITCH]].concat();
        let mut ports = open(&plan(dir, 1500, &[&all], &[&all]));
        let mut switch = ports.pop().unwrap();
        for (port, &node) in ports.iter_mut().zip(&nodes) {
            assert_eq!(Stream::new(node, 1500).send(port, SWITCH, 0..200), 200);
        }
        let mut received = vec![0; nodes.len()];
        until(|| {
            echo(&mut switch, None);
            for ((port, &node), received) in ports.iter_mut().zip(&nodes).zip(&mut received) {
                port.tx.flush();
                Stream::new(node, 1500).check(port, Some(SWITCH), received);
            }
            received.iter().all(|&count| count == 200)
        });
        assert_eq!(losses(&switch), Losses::default());
    });
}

#[test]
fn a_full_ring_keeps_a_bounded_backlog_in_order() {
    alone(|dir| {
        let mut ports = open(&plan(dir, 9000, &[&[A, SWITCH]], &[&[A, SWITCH]]));
        let [node, switch] = &mut ports[..] else { panic!() };
        let stream = Stream::new(A, 9000);
        let taken = stream.send(node, SWITCH, 0..12_000);
        assert!((8192..10_000).contains(&taken), "{taken}");
        assert!(node.tx.flush());
        assert_eq!(losses(node).unsent, 12_000 - taken as u64);

        // Frames that join while the backlog drains stay behind it.
        let (mut sent, mut received) = (taken, 0);
        until(|| {
            stream.check(switch, Some(A), &mut received);
            node.tx.flush();
            sent += stream.send(node, SWITCH, sent..20_000.min(received + 8000));
            received == 20_000
        });
        assert!(!node.tx.flush());
    });
}

#[test]
fn the_steady_state_allocates_nothing() {
    alone(|dir| {
        let mut ports = open(&plan(dir, 1500, &[&[A, SWITCH]], &[&[A, SWITCH]]));
        let [node, switch] = &mut ports[..] else { panic!() };
        assert_no_allocation((node, SWITCH), (switch, A));
    });
}

#[test]
fn the_switch_serves_its_links_by_turns() {
    alone(|dir| {
        let all = [SWITCH, A, B, CLIENT];
        let mut ports = open(&plan(dir, 1500, &[&all], &[&all]));
        for (port, node) in ports.iter_mut().zip(all).skip(1) {
            Stream::new(node, 1500).send(port, SWITCH, 0..100);
            assert!(!port.tx.flush());
        }
        let mut senders = Vec::new();
        for _ in 0..6 {
            ports[0].rx.receive(&mut |from, _| {
                senders.push(from.unwrap());
                ControlFlow::Break(())
            });
        }
        assert_eq!(senders, [A, B, CLIENT, A, B, CLIENT]);
    });
}

#[test]
fn an_unknown_hop_or_an_oversized_frame_is_counted() {
    alone(|dir| {
        let all = [SWITCH, A, B];
        let mut ports = open(&plan(dir, 1500, &[&all], &[&all]));
        let [switch, node, _] = &mut ports[..] else { panic!() };
        for (hop, len) in [(B, 10), (SWITCH, 1473), (SWITCH, usize::MAX)] {
            assert!(node.tx.frame(hop, len).is_none());
        }
        for hop in [SWITCH, CLIENT, NodeId::REPLICAS] {
            assert!(switch.tx.frame(hop, 10).is_none());
        }
        assert_eq!((losses(node).unsent, losses(switch).unsent), (3, 3));
    });
}

#[test]
fn a_killed_peer_is_only_a_full_link() {
    const COUNT: usize = 3000;
    roles(|role, dir| {
        let node = match role {
            "switch" => SWITCH,
            "victim" => A,
            _ => B,
        };
        let mut port = open(&plan(dir, 9000, &[&[node]], &[&[SWITCH], &[A], &[B]])).remove(0);
        let stream = Stream::new(node, 9000);
        let released = thread::spawn(wait_for_release);
        let mut poll_until_released = || {
            println!("polling");
            until(|| {
                echo(&mut port, None);
                released.is_finished()
            });
        };
        match role {
            "victim" => {
                stream.bounce(&mut port, TO_SWITCH, COUNT, 200);
                println!("polling");
                stream.bounce(&mut port, TO_SWITCH, usize::MAX, 200);
            }
            "switch" => {
                poll_until_released();
                assert!(stream.send(&mut port, A, 0..12_000) < 10_000);
                let mut received = 0;
                assert_eq!(stream.send(&mut port, B, 0..COUNT), COUNT);
                until(|| {
                    assert!(port.tx.flush());
                    port.rx.receive(&mut |from, frame| {
                        if from == Some(B) {
                            assert!(frame == stream.frame(received));
                            received += 1;
                        }
                        ControlFlow::Continue(())
                    });
                    received == COUNT
                });
                // Unmapping under a poller crashes only now and then, so look at the mappings.
                let maps = fs::read_to_string("/proc/self/maps").unwrap();
                assert_eq!(maps.matches("memif_region").count(), 2, "rings were unmapped");
            }
            _ => {
                // It polls on while the switch exits.
                poll_until_released();
                assert!(stream.send(&mut port, SWITCH, 0..12_000) < 10_000);
                assert!(port.tx.flush());
            }
        }
    });
    let dir = scratch();
    let [mut switch, mut victim, mut survivor] =
        ["switch", "victim", "survivor"].map(|role| spawn(role, dir.path()));
    assert_eq!([switch.line(), survivor.line(), victim.line()], ["polling"; 3]);
    drop(victim);
    switch.finish();
    survivor.finish();
}

#[test]
fn a_missing_process_is_named() {
    roles(|role, dir| {
        let (node, missing) = match role {
            "switch" => (SWITCH, "to replica-0, replica-1, client-0 came up"),
            _ => (CLIENT, "to switch came up"),
        };
        // The two that do start disagree on the MTU.
        let mtu = if node == SWITCH { 1500 } else { 9000 };
        let plan = plan(dir, mtu, &[&[node]], &[&[SWITCH], &[A, B], &[CLIENT]]);
        assert_refused(&plan, &[missing, "start every process"]);
    });
    let dir = scratch();
    ["switch", "client"].map(|role| spawn(role, dir.path())).into_iter().for_each(Process::finish);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn starting_leaves_the_thread_and_the_file_system_alone_and_happens_once() {
    alone(|dir| {
        let plan = plan(dir, 1500, &[&[A, SWITCH]], &[&[A, SWITCH]]);
        let cpus = |thread: &Path| {
            let status = fs::read_to_string(thread.join("status")).ok()?;
            status.lines().find(|line| line.starts_with("Cpus_allowed_list")).map(String::from)
        };
        let before = cpus(Path::new("/proc/thread-self")).unwrap();
        open(&plan);
        let threads = fs::read_dir("/proc/self/task").unwrap();
        for after in threads.filter_map(|thread| cpus(&thread.unwrap().path())) {
            assert_eq!(after, before);
        }
        for base in ["/var/run", "/tmp"] {
            assert!(!Path::new(&format!("{base}/dpdk/dpdk-shim-{}", process::id())).exists());
        }
        assert_refused(&plan, &["once in a process", "a process of its own", "\n  DPDK: EAL:"]);
    });
}

#[test]
fn an_unusable_directory_is_named() {
    roles(|_, dir| {
        let dir = dir.join("file/sockets");
        let plan = plan(&dir, 1500, &[&[A, SWITCH]], &[&[A, SWITCH]]);
        assert_refused(&plan, &["file/sockets cannot hold", "can write to"]);
    });
    let dir = scratch();
    fs::write(dir.path().join("file"), []).unwrap();
    spawn("all", dir.path()).finish();
}
