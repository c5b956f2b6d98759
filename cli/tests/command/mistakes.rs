//! A user's mistake gets an error that names the flag and the cure, and no results.

use std::fs;
use std::net::UdpSocket;

use chelate_switch_p4::REPLICAS;

use crate::{PORT_PER_NODE, TWO_MACHINES, command, finish, text};

#[track_caller]
pub fn assert_refused(arguments: &str, words: &[&str]) {
    let output = finish(&mut command(arguments));
    let error = text(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty(), "{arguments}: {error}");
    assert!(
        words.iter().all(|word| error.contains(word)) && !error.contains("panicked"),
        "{arguments}: {error}"
    );
    let clauses: Vec<&str> = error.lines().last().unwrap().split(": ").collect();
    let (last, earlier) = clauses.split_last().unwrap();
    assert!(!earlier.contains(last), "{arguments} says it twice: {error}");
}

#[test]
fn impossible_settings_are_refused() {
    let mistakes: &[(&str, &[&str])] = &[
        ("bench --protocol raft", &["--protocol", "\"raft\"", "switchbft"]),
        ("bench --protocol paxos,pbft --replicas 3", &["--replicas", "pbft", "use 4 or more"]),
        ("bench --protocol paxos --replicas 0", &["--replicas", "use 3 or more"]),
        ("bench --protocol unreplicated --replicas 3", &["--replicas", "use 1"]),
        ("bench --replicas 129", &["--replicas", "at most 128"]),
        ("bench --request-bytes 1048577", &["--request-bytes", "0 to 1048576"]),
        ("bench --reply-bytes 1048577", &["--reply-bytes", "0 to 1048576"]),
        ("bench --mtu 576", &["--mtu", "1500 to 9000"]),
        ("bench --batch 0", &["--batch", "1 to 65535"]),
        ("bench --bundle 0", &["--bundle", "1 to 65535"]),
        ("bench --clients 0", &["--clients", "1 to 1024"]),
        ("bench --in-flight 0", &["--in-flight", "at least 1"]),
        ("bench --rate 0", &["--rate", "requests a second"]),
        ("bench --rate NaN", &["--rate", "requests a second"]),
        ("bench --rate 5 --in-flight 5", &["--rate", "--in-flight"]),
        ("bench --drop 1", &["--drop", "below 1"]),
        ("bench --seconds -1", &["--seconds", "0.001 to"]),
        ("bench --hash md5", &["--hash", "blake3 or sha256"]),
        ("bench --workload tpcc", &["--workload", "echo"]),
        ("bench --transport tcp", &["--transport", "ring, udp or dpdk"]),
        ("bench --transport ring --processes", &["--processes", "--transport udp"]),
        ("bench --transport udp --port 65535", &["--port", "out of range"]),
        ("bench --transport udp --nic 17:00.0", &["--nic", "--transport dpdk"]),
        (
            "bench --transport ring --protocol paxos --placement client-0/replica-0",
            &["--placement", "replica-1"],
        ),
        ("bench --out /dev/null/runs", &["--out", "/dev/null/runs"]),
        ("bench --pcap /dev/null/frames", &["--pcap", "/dev/null/frames"]),
        ("bench --cluster /dev/null/cluster.toml", &["/dev/null/cluster.toml", "cannot read"]),
        ("bench --cluster cluster.toml --protocol paxos", &["--cluster", "--protocol"]),
        ("sim --protocol raft", &["--protocol", "switchbft"]),
        ("sim --seeds 9..3", &["--seeds", "A below B"]),
    ];
    for (arguments, words) in mistakes {
        assert_refused(arguments, words);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_refused(
        &format!("bench --transport udp --protocol unreplicated --port {port}"),
        &["--port", &port, "choose another port"],
    );
}

#[cfg(not(feature = "dpdk"))]
#[test]
fn a_build_without_dpdk_says_how_to_get_it() {
    assert_refused(
        "bench --transport dpdk",
        &["--transport dpdk", "libdpdk-dev", "--features dpdk"],
    );
}

#[cfg(not(feature = "tofino"))]
#[test]
fn a_build_without_the_controller_says_how_to_get_it() {
    assert_refused("tofino cluster.toml", &["--features tofino"]);
}

#[test]
fn a_cluster_that_cannot_run_is_refused() {
    let too_many: String = (2..=REPLICAS).map(|id| format!("\"replica-{id}\",")).collect();
    let mistakes: [(_, _, &str, &[&str]); 6] = [
        (TWO_MACHINES, "\"replica-2\"", &too_many, &["replicas", "do not fit the chip"]),
        (TWO_MACHINES, "[tofino]", "[limits]\nwindow_slots = 32768\n[tofino]", &["at most 16384"]),
        (TWO_MACHINES, "shared_ports = true", "", &["cluster.toml", "replica-0 and replica-1"]),
        (PORT_PER_NODE, "switchbft", "pbft", &["replicas", "use 4 or more"]),
        (PORT_PER_NODE, "switchbft", "raft", &["protocol", "\"raft\""]),
        (PORT_PER_NODE, "", "", &["start a worker", "/dev/null/ssh"]),
    ];
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("cluster.toml");
    for (example, old, new, words) in mistakes {
        // No mistake that gets through may reach another machine.
        fs::write(&path, example.replace(old, new).replace("\"ssh", "\"/dev/null/ssh")).unwrap();
        assert_refused(&format!("bench --cluster {}", path.display()), words);
    }
}
