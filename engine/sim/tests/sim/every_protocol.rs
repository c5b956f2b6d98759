//! Scenarios that every registered protocol must pass.

use std::collections::{BTreeMap, BTreeSet};

use chelate_core::wire::Kind;
use chelate_core::{Count, Limits, MAX_MESSAGE_BYTES, MAX_REPLICAS, NodeId, Service};
use chelate_protocols::{Registry, Settings, pbft, unreplicated};
use chelate_sim::{Cluster, Command, Setup};

use crate::script::*;

#[test]
fn a_lone_request_and_then_silence_commits_with_no_retry() -> Outcome {
    for protocol in protocols() {
        for service in [Service::speculative as fn(_) -> _, Service::committed] {
            let mut script = Script::with(protocol, |setup| setup.service = service);
            let id = script.write(MOMENT)?;
            assert!(script.has_reply(id), "{}", protocol.name);
            script.cluster.settle()?;
            assert_eq!(script.settled(R0), Some((1, 1)), "{}", protocol.name);
        }
    }
    Ok(())
}

#[test]
fn f_dead_followers_stop_neither_requests_nor_trimming() -> Outcome {
    for protocol in replicated() {
        for f in [1, 2] {
            let n = protocol.replicas_per_fault * f + 1;
            let mut script = Script::with(protocol, |setup| {
                many_snapshots(setup);
                setup.settings.replicas = Some(n);
            });
            (n - f..n).for_each(|dead| script.kill(NodeId(dead as u16)));
            script.writes(30)?;
            script.cluster.settle()?;
            assert!(script.count(R0, Count::Trims) > 0, "{}", protocol.name);
        }
    }
    Ok(())
}

#[test]
fn losing_the_first_copy_of_each_kind_on_each_link_stops_nothing() -> Outcome {
    for protocol in protocols() {
        for requests in [1, 20] {
            let mut script = Script::with(protocol, many_snapshots);
            let mut seen = BTreeSet::new();
            script.lose(move |it| seen.insert((it.header.kind, it.source, it.hop)));
            script.writes(requests)?;
            script.cluster.settle()?;
            assert_eq!(script.settled(R0).map(|(_, ran)| ran), Some(requests as u64));
        }
    }
    Ok(())
}

#[test]
fn a_lost_frame_of_a_large_request_or_reply_costs_that_frame_only() -> Outcome {
    let large = Command { request_bytes: 200_000, reply_bytes: 200_000, ..Command::default() };
    for protocol in protocols() {
        let mut script = Script::new(protocol);
        let (mut requests, mut replies) = (0, BTreeMap::new());
        script.lose(move |packet| {
            let sent = match packet.header.kind {
                Kind::REQUEST => &mut requests,
                Kind::REPLY if packet.hop == CLIENT => {
                    replies.entry(packet.header.from).or_insert(0)
                }
                _ => return false,
            };
            *sent += 1;
            *sent == 5
        });
        script.submit(large);
        script.cluster.settle()?;
        assert_eq!(script.count(CLIENT, Count::Resends), 1, "{}", protocol.name);
        let from_r0 = script.sent(Kind::REPLY).iter().filter(|it| it.source == R0).count();
        // 23 frames, and the lost one again: once it is prepared, if that counts, and once final.
        assert!((24..=25).contains(&from_r0), "{} sent {from_r0}", protocol.name);
    }
    Ok(())
}

#[test]
fn requests_and_replies_of_1_mib_cross_the_smallest_frames() -> Outcome {
    let (request_bytes, reply_bytes) = (MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES);
    for protocol in protocols() {
        let mut script = Script::with(protocol, |setup| setup.settings.mtu = 1500);
        let id = script.submit(Command { request_bytes, reply_bytes, ..Command::default() });
        script.cluster.settle()?;
        assert!(script.has_reply(id), "{}", protocol.name);
    }
    Ok(())
}

#[test]
fn the_largest_group_works_in_the_smallest_frames() -> Outcome {
    for protocol in replicated() {
        let mut script = Script::with(protocol, |setup| {
            (setup.settings.replicas, setup.settings.mtu) = (Some(MAX_REPLICAS), 1500);
        });
        script.cluster.heal();
        let id = script.submit(Command { request_bytes: 200, ..Command::default() });
        script.cluster.settle()?;
        assert!(script.has_reply(id), "{}", protocol.name);
    }
    Ok(())
}

#[test]
fn a_setting_that_cannot_work_is_named_with_its_cure() {
    let base = Settings::default;
    let limits = |change: fn(&mut Limits)| {
        let mut settings = base();
        change(&mut settings.limits);
        settings
    };
    let cases = [
        ("replicas", Settings { replicas: Some(0), ..base() }),
        ("replicas", Settings { replicas: Some(MAX_REPLICAS + 1), ..base() }),
        ("replicas", Settings { replicas: Some(2), ..base() }),
        ("clients", Settings { clients: 0, ..base() }),
        ("mtu", Settings { mtu: 1499, ..base() }),
        ("batch", Settings { batch: 0, ..base() }),
        ("bundle", Settings { bundle: Some(0), ..base() }),
        ("window_slots", limits(|it| it.window_slots = 1000)),
        ("checkpoint_slots", limits(|it| it.checkpoint_slots = 0)),
        ("log_bytes", limits(|it| it.snapshot_bytes = u64::MAX)),
        ("session_bytes", limits(|it| it.session_bytes = 1)),
        ("session_frames", limits(|it| it.session_frames = 1)),
        ("retry", limits(|it| it.retry = Default::default())),
    ];
    for protocol in [unreplicated::PROTOCOL, pbft::PROTOCOL] {
        for (field, settings) in cases.clone() {
            let error = Cluster::new(Setup { settings, ..Setup::new(protocol) }).err().unwrap();
            assert!(error.field == field && error.problem.contains("use "), "{error}");
        }
    }
    let unknown = Registry::default().find("raft").unwrap_err().to_string();
    assert!(unknown.contains("raft") && unknown.contains("switchbft"), "{unknown}");
}
