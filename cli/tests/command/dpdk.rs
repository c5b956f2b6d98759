//! `chelate bench` on real DPDK ports.

use std::process::Command;

use crate::bench::BRIEF;
use crate::mistakes::assert_refused;
use crate::{CHELATE, assert_all_ran, command, objects};

#[test]
fn every_protocol_runs_on_memif_and_crosses_the_switch() {
    let reports = objects(&mut command(&format!("{BRIEF} --protocol all")));
    assert_all_ran(&reports, "dpdk");
    for report in &reports {
        assert_eq!(
            (report["link"].as_str(), report["switch"].as_str()),
            (Some("memif"), Some("software"))
        );
        assert!(report["busy_ns_per_request"]["switch"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn memif_joins_a_process_for_each_node_through_loss() {
    let reports = objects(&mut command(&format!(
        "{BRIEF} --protocol switchbft --processes --drop 0.01 --mtu 1500"
    )));
    assert_eq!(reports[0]["placement"].as_str().unwrap().matches('[').count(), 6);
    assert!(reports[0]["counters"]["events"]["repairs"].as_u64().unwrap() > 0);
}

/// The veth pair is in a network namespace of its own, which ends with the run.
#[test]
fn every_protocol_runs_on_two_cabled_ports() {
    let cable = "ip link add nodes index 30000 mtu 9000 type veth peer name switch mtu 9000 && ip link set nodes up && ip link set switch up";
    let mut run = Command::new("unshare");
    run.args([
        "--user",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        &format!("{cable} && exec \"$@\""),
        "sh",
        CHELATE,
    ]);
    run.args(format!("{BRIEF} --protocol all --nic af_packet:nodes --switch-nic af_packet:switch --in-flight 500").split(' '));
    let reports = objects(&mut run);
    assert_all_ran(&reports, "dpdk");
    assert_eq!(
        (reports[1]["link"].as_str(), reports[1]["authentication"].as_str()),
        (Some("af_packet:nodes"), Some("link MACs + digests"))
    );
}

#[test]
fn a_port_that_cannot_start_is_named() {
    assert_refused("bench --protocol paxos --nic af_packet:nowhere0", &["nowhere0"]);
    assert_refused("bench --protocol paxos --nic ffff:ff:1f.7", &["ffff:ff:1f.7"]);
    assert_refused("bench --protocol paxos --nic eth0,x=1", &["--nic", "af_packet:"]);
    assert_refused(
        "bench --protocol paxos --replicas 40 --processes",
        &["--transport dpdk", "processes"],
    );
}
