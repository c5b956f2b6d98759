//! `cluster.toml`, as shipped and as mistyped.

use chelate::config::Config;
use chelate::{Blueprint, ClientId, Epoch, NodeId, Registry, Secret};

const PORT_PER_NODE: &str = include_str!("../../../switch-p4/examples/port-per-node.toml");
const TWO_MACHINES: &str = include_str!("../../../switch-p4/examples/two-machines.toml");

#[track_caller]
fn assert_refused(text: &str, old: &str, new: &str, words: &[&str]) {
    assert!(text.contains(old), "{old}");
    let error = text.replacen(old, new, 1).parse::<Config>().unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{new}: {error}");
}

#[test]
fn programs_with_different_secrets_agree_on_the_group() {
    let text = TWO_MACHINES.replace("cluster = 1", "cluster = 77\nepoch = 5\nmtu = 1500");
    let config: Config = (text + "[limits]\nretry_us = 40\n").parse().unwrap();
    let protocol = Registry::default().find(&config.protocol).unwrap();
    for secret in [Secret([1; 32]), Secret([2; 32])] {
        let blueprint = Blueprint::new(protocol, &config.settings(), Config::MEDIUM, secret);
        let group = blueprint.unwrap().group().clone();
        assert_eq!((group.cluster, group.epoch, group.mtu), (77, Epoch(5), 1500));
        assert_eq!((group.quorums.n, group.clients, group.limits.retry.as_micros()), (3, 2, 40));
    }
    assert_eq!(config.tofino.grpc.to_string(), "127.0.0.1:50052");
    let last_replica = config.attachments().find(|it| it.node == NodeId(2)).unwrap();
    assert_eq!(
        format!("{} {}", last_replica.address, last_replica.port.name),
        "198.18.0.12:7002 2/0"
    );
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let read = |text: &str| format!("{:?}", text.parse::<Config>().unwrap());
    assert_eq!(
        read(&format!("\u{feff}{}", TWO_MACHINES.replace('\n', "\r\n"))),
        read(TWO_MACHINES)
    );
}

#[test]
fn nodes_share_a_port_only_when_the_config_says_so() {
    let is_weakened = |text: &str| text.parse::<Config>().unwrap().is_weakened();
    assert!(!is_weakened(PORT_PER_NODE) && is_weakened(TWO_MACHINES));
    assert!(is_weakened(&PORT_PER_NODE.replace(r#""client-0""#, r#""client-0", "client-1""#)));

    let controller = r#""33/0", speed = "10G", fec = "none""#;
    let sharings = [
        ("\"3/0\"", "\"2/0\"", "replica-0 and replica-1"),
        ("\"1/0\"", "\"2/0\"", "client-0 and replica-0"),
        (controller, r#""2/0", speed = "100G", fec = "rs""#, "replica-0 and controller"),
        (controller, r#""1/0", speed = "100G", fec = "rs""#, "client-0 and controller"),
    ];
    for (old, new, nodes) in sharings {
        assert_refused(PORT_PER_NODE, old, new, &[nodes, "shared_ports = true"]);
        assert!(is_weakened(&format!("shared_ports = true\n{}", PORT_PER_NODE.replace(old, new))));
    }
}

#[test]
fn mistakes_are_named() {
    let mistakes: &[(&str, &str, &[&str])] = &[
        ("cluster = 1", "cluster = 1\n  mut = 1500", &["line 7, column 3", "`mut`", "`mtu`"]),
        ("cores", "core", &["line", "`core`", "`cores`"]),
        ("cluster = 1", "", &["missing field `cluster`"]),
        ("100G", "100", &["line", "`100G`"]),
        ("\"2/0\"", "\"2\"", &["line", "such as 1/0"]),
        ("0000:17:00.0", "eth0", &["line", "af_packet:NAME"]),
        ("replica-1", "replica-128", &["line", "such as replica-0"]),
        ("replica-1", "replica-0", &["replica-0 is listed twice"]),
        ("replica-1", "replica-3", &["replica-1 is missing"]),
        ("\"replica-1\"", "\"controller\"", &["the controller has its own table"]),
        ("\"client-0\", \"client-1\"", "", &["198.18.0.11 has none"]),
        ("[2, 3]", "[2, 2]", &["nic.cores"]),
        ("198.18.0.12", "198.18.0.1", &["198.18.0.1 is used twice"]),
        ("198.18.0.2:", "0.0.0.0:", &["0.0.0.0", "unicast"]),
        ("198.18.0.2:7000", "198.18.0.2:0", &["no UDP port"]),
        ("00:01:02", "00:01:01", &["02:00:00:00:01:01 is used twice"]),
        ("\"02:", "\"03:", &["mac", "unicast"]),
        ("33/0", "2/0", &["2/0 is set up in two ways"]),
        ("[tofino]", "[tofino]\nloss = nan", &["tofino.loss", "below 1"]),
    ];
    for (old, new, words) in mistakes {
        assert_refused(TWO_MACHINES, old, new, words);
    }
}

#[test]
fn a_node_is_read_as_it_is_displayed() {
    for node in
        [NodeId(0), NodeId(127), NodeId::SWITCH, NodeId::CONTROLLER, ClientId(16_383).into()]
    {
        assert_eq!(node.to_string().parse(), Ok(node));
    }
    for name in ["replicas", "client-16384", "replica-", "replica--1", "node-130", ""] {
        assert!(name.parse::<NodeId>().is_err(), "{name}");
    }
}
