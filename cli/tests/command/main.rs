//! The `chelate` command, run as a user runs it.

mod bench;
mod capture;
#[cfg(feature = "dpdk")]
mod dpdk;
mod mistakes;
#[cfg(feature = "tofino")]
mod tofino;

use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard};

use serde_json::{Value, json};

const CHELATE: &str = env!("CARGO_BIN_EXE_chelate");
const PORT_PER_NODE: &str = include_str!("../../../switch-p4/examples/port-per-node.toml");
const TWO_MACHINES: &str = include_str!("../../../switch-p4/examples/two-machines.toml");
const PROTOCOLS: [&str; 7] =
    ["unreplicated", "switchbft", "nopaxos", "paxos", "pbft", "poe", "zyzzyva"];

/// A run takes every core, so runs take turns.
fn machine() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn command(arguments: &str) -> Command {
    let mut command = Command::new(CHELATE);
    command.args(arguments.split_whitespace());
    command
}

fn finish(command: &mut Command) -> Output {
    let _machine = machine();
    command.output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

/// The JSON lines of a command that must succeed.
fn objects(command: &mut Command) -> Vec<Value> {
    let output = finish(command.arg("--json"));
    assert!(
        output.status.success(),
        "{command:?}: {}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Checks that every protocol ran soundly, in order.
fn assert_all_ran(reports: &[Value], transport: &str) {
    let names: Vec<&Value> = reports.iter().map(|report| &report["protocol"]).collect();
    assert_eq!(names, PROTOCOLS);
    for report in reports {
        assert_eq!(
            (&report["transport"], &report["failed"], &report["states_agree"]),
            (&json!(transport), &json!(0), &json!(true))
        );
        assert!(report["completed"].as_u64().unwrap() > 0, "{report}");
    }
}

#[test]
fn list_describes_each_protocol() {
    let listed = objects(&mut command("list"));
    let described = |key| listed.iter().map(|protocol| protocol[key].clone()).collect::<Value>();
    assert_eq!(described("name"), json!(PROTOCOLS));
    assert_eq!(described("min_replicas"), json!([1, 3, 3, 3, 4, 4, 4]));
    assert_eq!(described("uses_switch"), json!([false, true, true, false, false, false, false]));
    assert_eq!(
        described("faults"),
        json!(["none", "byzantine", "crash", "crash", "byzantine", "byzantine", "byzantine"])
    );
    assert_eq!(
        (&listed[3]["formula"], &listed[3]["emulated"]),
        (&json!("Pr - V - Co - X"), &json!(false))
    );

    let table = finish(&mut command("list"));
    assert_eq!(text(&table.stdout).lines().count(), 1 + PROTOCOLS.len());
}

#[test]
fn sim_sums_its_seeds_and_gives_the_same_answer_twice() {
    let run = |seeds| {
        objects(&mut command(&format!("sim --protocol switchbft --seeds {seeds}"))).remove(0)
    };
    let (all, first, rest) = (run("3..9"), run("3"), run("4..9"));
    assert_eq!(
        (&all["protocol"], &all["seeds"], &all["violations"]),
        (&json!("switchbft"), &json!(6), &json!(0))
    );
    for key in ["faults_injected", "requests_completed"] {
        assert!(all[key].as_u64().unwrap() > 0);
        assert_eq!(all[key], first[key].as_u64().unwrap() + rest[key].as_u64().unwrap());
    }
}
