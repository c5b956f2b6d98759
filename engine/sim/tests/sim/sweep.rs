//! Every registered protocol under random faults.

use chelate_core::{Count, Counters, Reject};
use chelate_sim::run;

use crate::script::protocols;

fn paths(protocol: &str) -> Vec<Count> {
    let replicated = [Count::Repairs, Count::Trims, Count::LogTransfers, Count::StateTransfers];
    let own: &[Count] = match protocol {
        "unreplicated" => return vec![Count::Resends, Count::Trims],
        "switchbft" => &[Count::Resends, Count::Refusals, Count::NoOps, Count::Rollbacks],
        "nopaxos" => &[Count::Resends, Count::NoOps],
        "zyzzyva" => &[Count::Resends, Count::Refusals, Count::Rollbacks],
        _ => &[Count::Resends, Count::Refusals],
    };
    [&replicated, own].concat()
}

#[test]
fn every_protocol_keeps_its_promises_and_reaches_its_rare_paths() {
    for protocol in protocols() {
        let (name, mut sum, mut completed) = (protocol.name, Counters::default(), 0);
        for seed in 0..if protocol.signs { 60 } else { 150 } {
            let report = run(protocol, seed);
            assert!(report.violation.is_none(), "{name}, seed {seed}: {:?}", report.violation);
            sum += &report.counters;
            completed += report.requests_completed;
        }
        assert!(completed > 1000, "{name} completed only {completed} requests");
        for path in paths(name) {
            assert!(sum.events[path] > 0, "{name} never reached {path:?}");
        }
        for reason in [Reject::Truncated, Reject::Oversized, Reject::Forged] {
            assert!(sum.rejected[reason] > 0, "{name} never met a frame that was {reason:?}");
        }
    }
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    for protocol in protocols() {
        let [first, again, other] = [3, 3, 4].map(|seed| run(protocol, seed));
        assert!(first.faults_injected > 0);
        assert_eq!((first.trace_hash, &first.counters), (again.trace_hash, &again.counters));
        assert_ne!(first.trace_hash, other.trace_hash);
    }
}
