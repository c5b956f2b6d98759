//! `chelate bench` on rings and on UDP.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::{PROTOCOLS, assert_all_ran, command, finish, machine, objects, text};

/// The load starts inside the measured time, so a slow machine still completes some requests in it.
pub const BRIEF: &str = "bench --seconds 0.4 --warmup 0";

fn bench(arguments: &str) -> Vec<Value> {
    objects(&mut command(&format!("{BRIEF} {arguments}")))
}

fn number(report: &Value, pointer: &str) -> f64 {
    report
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {pointer} in {report}"))
}

fn warns(report: &Value, words: &str) -> bool {
    report["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .any(|warning| warning.as_str().unwrap().contains(words))
}

#[test]
fn the_default_is_a_table_of_protocols_on_standard_output() {
    let output = finish(&mut command(BRIEF));
    assert!(output.status.success(), "{}", text(&output.stderr));
    let rows: Vec<&str> =
        text(&output.stdout).lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!((rows[0], &rows[1..]), ("protocol", &PROTOCOLS[..]));
}

#[test]
fn every_protocol_runs_on_rings_and_reports_each_field() {
    let reports = bench("--protocol all --transport ring --batch 100");
    assert_all_ran(&reports, "ring");
    for report in &reports {
        let latencies =
            ["p50", "p99", "p999", "max"].map(|key| number(report, &format!("/latency_us/{key}")));
        assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{report}");
        let positive = [
            "requests_per_s",
            "longest_stall_ms",
            "peak_rss_mb",
            "busy_ns_per_request/replica",
            "busy_ns_per_request/client",
        ];
        for key in positive.into_iter().chain([
            "frames_per_request",
            "requests_per_bundle",
            "requests_per_batch",
        ]) {
            assert!(number(report, &format!("/{key}")) > 0.0, "{key} in {report}");
        }
        assert_eq!(
            number(report, "/busy_ns_per_request/switch") > 0.0,
            report["switch"] == "software"
        );
        assert!(report["placement"].as_str().unwrap().contains("replica-0"));
    }
    assert!(number(&reports[3], "/requests_per_batch") <= 100.0);
    assert_eq!(
        (&reports[1]["authentication"], &reports[3]["authentication"]),
        (&json!("port + digests"), &json!("port"))
    );
}

#[test]
fn every_protocol_runs_on_udp_with_a_process_for_each_node() {
    let reports = bench("--protocol all --transport udp --processes --bundle 1 --in-flight 200");
    assert_all_ran(&reports, "udp");
    assert_eq!(reports[1]["authentication"], "link MACs + digests");
    assert_eq!(reports[1]["placement"].as_str().unwrap().matches('[').count(), 6);
    assert_eq!(reports[1]["requests_per_bundle"], 1.0);
    assert_eq!(
        bench("--protocol paxos --transport udp --no-offload")[0]["link"],
        "loopback without offloads"
    );
}

#[test]
fn every_protocol_recovers_from_loss_with_several_clients_and_more_replicas() {
    let reports = bench(
        "--protocol all --transport ring --drop 0.02 --mtu 1500 --clients 3 --replicas 7 --hash sha256",
    );
    assert_all_ran(&reports, "ring");
    assert!(reports.iter().all(|report| number(report, "/counters/events/resends") > 0.0));
    assert_eq!((&reports[0]["replicas"], &reports[4]["replicas"]), (&json!(1), &json!(7)));
}

#[test]
fn messages_of_every_size_come_back_right() {
    for (request, reply) in [(0, 0), (3, 5), (5, 70_000), (1 << 20, 1), (1 << 20, 1 << 20)] {
        let sizes = format!("--request-bytes {request} --reply-bytes {reply}");
        let reports = objects(&mut command(&format!(
            "bench --seconds 1 --warmup 0 --transport ring --protocol switchbft {sizes}"
        )));
        assert_eq!(reports[0]["failed"], 0, "{sizes}");
    }
}

#[test]
fn an_open_loop_never_runs_ahead_and_says_when_it_falls_behind() {
    let slow = bench("--protocol paxos --transport ring --rate 1000").remove(0);
    assert!(
        number(&slow, "/completed") <= 1000.0 * 0.4 + number(&slow, "/longest_stall_ms") + 1000.0,
        "{slow}"
    );
    assert_eq!(slow["load"], json!({"rate": 1000.0}));
    let flooded = bench("--protocol paxos --transport ring --rate 5e9").remove(0);
    assert!(warns(&flooded, "the rate was not held"), "{flooded}");
}

#[test]
fn a_distant_controller_fills_the_window_and_the_run_says_so() {
    let arguments = "bench --protocol switchbft --transport ring --request-bytes 0 --bundle 1 --controller-ms 1000 --warmup 0 --seconds 3";
    let report = objects(&mut command(arguments)).remove(0);
    assert!(warns(&report, "a full window was the limit"), "{report}");
}

#[test]
fn each_run_is_saved_in_a_folder_of_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("new runs");
    let reports = objects(
        command("bench --transport ring --protocol paxos,paxos --warmup 0 --seconds 1.2 --out")
            .arg(&out),
    );
    for (report, folder) in reports.iter().zip(["paxos-ring-1", "paxos-ring-2"]) {
        let record: Value =
            serde_json::from_slice(&fs::read(out.join(folder).join("record.json")).unwrap())
                .unwrap();
        assert_eq!(record["results"]["completed"], report["completed"]);
        assert_eq!(
            (&record["settings"]["batch"], &record["settings"]["seconds"]),
            (&json!(400), &json!(1.2))
        );
        assert!(record["commit"].is_string() && record["host"]["kernel"].is_string());

        let log = fs::read(out.join(folder).join("latency.hlog")).unwrap();
        let intervals = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(interval) => Some(interval.max()),
            _ => None,
        });
        let maxima: Vec<f64> = intervals.collect();
        assert_eq!(maxima.len(), 2);
        assert!(
            (maxima[0].max(maxima[1]) - number(report, "/latency_us/max") / 1e3).abs() < 0.002,
            "{maxima:?} {report}"
        );
    }
}

/// The workers share the run's standard error, which ends only when all of them have.
#[test]
fn no_worker_outlives_a_run_that_is_stopped_or_killed() {
    let _machine = machine();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let tmp = tempfile::tempdir().unwrap();
        let mut run = command(&format!(
            "{BRIEF} --json --transport udp --processes --protocol {}",
            ["paxos"; 1000].join(",")
        ));
        let mut run = run
            .env("TMPDIR", tmp.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut results = BufReader::new(run.stdout.take().unwrap()).lines();
        results.next().unwrap().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        kill(Pid::from_raw(run.id() as i32), signal).unwrap();

        let output = run.wait_with_output().unwrap();
        assert!(!output.status.success());
        if signal == Signal::SIGINT {
            assert!(text(&output.stderr).contains("interrupted"), "{}", text(&output.stderr));
            assert_eq!(fs::read_dir(tmp.path()).unwrap().count(), 0);
        }
    }
}
