//! `chelate bench --cluster`: DPDK on veth pairs, the interpreter between their far ends, and the
//! real controller.

use chelate_switch_p4::Source;
use serde_json::{Value, json};

use super::lab::{Lab, in_namespace};
use crate::{CHELATE, PORT_PER_NODE, TWO_MACHINES, command, finish, objects, text};

/// An example with its machines made local: each NIC is a veth, and `env` stands for `ssh`.
fn local(example: &str) -> String {
    let mut nics = 0..;
    let line = |line: &str| match line.split_once(" = ") {
        Some(("command", _)) => format!("command = [\"env\", {CHELATE:?}]\n"),
        Some(("device", _)) => format!("device = \"af_packet:nic{}\"\n", nics.next().unwrap()),
        Some(("cores", _)) => String::new(),
        _ => format!("{line}\n"),
    };
    let limits = "[limits]\nwindow_slots = 32\ncheckpoint_slots = 8\nretry_us = 5000\n";
    example.lines().map(line).collect::<String>() + limits
}

/// An open loop, so that how much is submitted does not depend on the machine's speed.
fn bench(lab: &Lab) -> String {
    let config = lab.config();
    format!("bench --cluster {} --seconds 1 --warmup 0 --rate 1000 --bundle 1", config.display())
}

/// Returns the run's report and the switch's counts.
fn run(lab: &Lab) -> (Value, Value) {
    let controller = lab.control("--reset --json");
    let report = objects(&mut command(&bench(lab))).remove(0);
    let outcome = ["switch", "transport", "failed", "states_agree"].map(|key| &report[key]);
    assert_eq!(json!(outcome), json!(["tofino", "dpdk", 0, true]), "{report}");
    (report, controller.counts())
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn switchbft_runs_with_a_port_for_each_node_through_loss() {
    in_namespace(|| {
        let config = local(PORT_PER_NODE).replace("[tofino]", "[tofino]\nloss = 0.02");
        let lab = Lab::new(&Source::shipped(), &config);
        let (report, counts) = run(&lab);
        assert_eq!(report["authentication"], "port + digests");
        assert_eq!(report["placement"].as_str().unwrap().matches('[').count(), 4);
        assert!(number(&counts["steps"]["order"]) >= number(&report["completed"]), "{counts}");
        assert!(number(&counts["base"]) > 32 && number(&counts["steps"]["supply"]) > 0, "{counts}");

        // New replicas do not fit the state that the last run left in the switch.
        let _controller = lab.control("");
        let output = finish(&mut command(&bench(&lab)));
        assert!(!output.status.success() && text(&output.stderr).contains("--reset"));
    });
}

#[test]
fn replicas_that_share_a_port_reach_each_other_through_the_switch() {
    in_namespace(|| {
        let core = chelate::usable_cores()[0];
        let config = local(TWO_MACHINES).replace("nic1\"", &format!("nic1\"\ncores = [{core}]"));
        let lab = Lab::new(&Source::shipped(), &config);
        let protocols = [("switchbft", "order"), ("nopaxos", "order"), ("paxos", "forward")];
        for (protocol, step) in protocols {
            lab.configure(&config.replace("switchbft", protocol));
            let (report, counts) = run(&lab);
            assert_eq!(report["protocol"], protocol);
            assert!(report["authentication"].as_str().unwrap().contains("weakened"), "{report}");
            let replicas = format!("[core {core}: replica-0,replica-1,replica-2]");
            assert_eq!(report["placement"], format!("[any core: client-0,client-1] {replicas}"));
            let crossed: u64 = counts["steps"].as_object().unwrap().values().map(number).sum();
            assert!(crossed >= number(&report["counters"]["events"]["frames_sent"]), "{counts}");
            assert!(number(&counts["steps"][step]) >= number(&report["completed"]), "{counts}");
        }

        let config = config.replace("\"replica-2\"", "\"replica-2\", \"replica-3\"");
        lab.configure(&config.replace("switchbft", "pbft"));
        assert!(run(&lab).0["authentication"].as_str().unwrap().starts_with("pairwise MACs"));
    });
}
