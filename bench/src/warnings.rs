//! Plain words for a run whose figures do not show what was asked for.

use chelate::{Count, NodeId};

use crate::report::LoopWork;
use crate::{Pacing, Report, Spec};

/// A loop that works this much of the time has no more to give.
const SATURATED: f64 = 0.85;
/// A rate is held if this much of it completes.
const HELD: f64 = 0.98;

/// `held_back` counts the turns in which a client's session was full.
pub(crate) fn warnings(
    report: &Report,
    spec: &Spec,
    work: &[LoopWork],
    held_back: u64,
) -> Vec<String> {
    let events = &report.counters.events;
    let mut warnings = Vec::new();
    let mut warn = |applies: bool, text: String| warnings.extend(applies.then_some(text));

    warn(report.completed == 0, "no request completed while the run measured".into());
    warn(
        spec.cluster.is_some() && !report.is_sound(),
        "each run needs a switch with no state: start `chelate tofino CONFIG --reset` before it"
            .into(),
    );
    warn(report.failed > 0, format!("{} requests got a wrong reply or none", report.failed));
    warn(!report.states_agree, "the replicas did not end with the same history and state".into());
    if let Pacing::Rate(rate) = report.load {
        // Where a short run starts and ends decides one request of each client.
        let slack = spec.settings.clients as f64 / spec.seconds;
        let text = format!(
            "the rate was not held: {:.0} of {rate} requests a second completed",
            report.requests_per_s
        );
        warn(report.requests_per_s + slack < HELD * rate, text);
    }
    if let Some((role, share)) = limit(report, work) {
        let text = format!(
            "the {role} was the limit: it took {:.0}% of a full core, more than any replica",
            share * 100.0
        );
        warn(true, text);
    }
    warn(
        events[Count::Refusals] > 0,
        "a full window was the limit: the switch or the leader refused bundles while it waited for a checkpoint".into(),
    );
    warn(
        held_back > 0,
        "a full session window was the limit: spread the load with --clients".into(),
    );
    warn(
        events[Count::StateTransfers] > 0,
        format!(
            "replicas fell behind and loaded {} snapshots, so not all ran every request",
            events[Count::StateTransfers]
        ),
    );
    let lost = report.losses.unsent + report.losses.missed;
    warn(lost > 0, format!("the transport lost {lost} frames for want of room"));
    let rejected: u64 = report.counters.rejected.values().sum();
    warn(
        rejected > 0,
        format!("{rejected} frames were dropped as bad input; --json has the reasons"),
    );
    warn(
        spec.nic.is_some() && spec.switch_nic.is_none(),
        "all nodes shared one port, so no frame crossed a cable; add --switch-nic".into(),
    );
    warn(spec.pcap.is_some(), "writing pcap files slowed the run".into());
    warnings
}

/// The client or the switch, if it outweighs every replica and sits on the busiest loop while that
/// is saturated, with the part of a core that it took.
fn limit(report: &Report, work: &[LoopWork]) -> Option<(&'static str, f64)> {
    let busy = report.busy_ns_per_request;
    let (role, nanos, is_role): (_, _, fn(NodeId) -> bool) = if busy.switch > busy.client {
        ("software switch", busy.switch, |node| node == NodeId::SWITCH)
    } else {
        ("client", busy.client, |node| node.client().is_some())
    };
    let busiest = work.iter().max_by(|a, b| a.utilisation.total_cmp(&b.utilisation))?;
    let seconds = |counts: &dyn Fn(NodeId) -> bool| {
        busiest.nodes.iter().filter(|(node, _)| counts(*node)).map(|(_, busy)| busy).sum::<f64>()
    };
    let share = busiest.utilisation * seconds(&is_role) / seconds(&|_| true);
    (busiest.utilisation >= SATURATED && nanos > busy.replica && share > 0.0)
        .then_some((role, share))
}
