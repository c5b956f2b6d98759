//! Each element's work for one slot, vote or claim.

use std::hint::black_box;
use std::sync::Arc;

use chelate::{Blueprint, ClientId, Digest, Group, NodeId, ReplicaId, Service, Sink, Slot, Time};
use chelate_bench::Echo;
use chelate_core::wire::{Bundle, Entry, Frame, Header, Kind};
use chelate_protocols::elements::{
    Attestations, Claim, Intake, NoOps, Pace, Phase, Proposal, Repair, Sequencer, Tally, Topology,
};
use chelate_protocols::ledger::{Attestor, Ledger, Voice};
use criterion::measurement::WallTime;
use criterion::{BatchSize, BenchmarkGroup, Criterion, Throughput};

use crate::fixture::{REQUEST_BYTES, Void, blueprint, bundle, spec};

/// Each sample takes fresh state through this many slots.
const SLOTS: u64 = 400;
const LEADER: ReplicaId = ReplicaId(0);

type Benches<'a> = BenchmarkGroup<'a, WallTime>;

pub fn benches(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("elements");
    benches.throughput(Throughput::Elements(SLOTS));
    counting(&mut benches, &blueprint(&spec("pbft")));
    sequenced(&mut benches, &blueprint(&spec("switchbft")));
    led(&mut benches, &blueprint(&spec("paxos")));
    for (name, protocol, topology) in [
        ("star", "paxos", Topology::Star),
        ("clique", "pbft", Topology::Clique),
        ("signed", "poe", Topology::Star),
    ] {
        phase(&mut benches, name, &blueprint(&spec(protocol)), topology);
    }
}

/// Times `step` on each slot in turn, with the sink of a replica.
fn each_slot<S>(
    benches: &mut Benches<'_>,
    name: &str,
    blueprint: &Blueprint,
    setup: impl Fn() -> S,
    mut step: impl FnMut(&mut S, Slot, &mut Sink<'_>),
) {
    let (mut endpoint, mut wire) = (blueprint.replica(LEADER, service()), Void::default());
    let mut sink = endpoint.sink(Time(1), &mut wire);
    let mut run = |state: &mut S| {
        Slot(0).through(Slot(SLOTS)).for_each(|slot| step(state, black_box(slot), &mut sink))
    };
    benches.bench_function(name, |b| b.iter_batched_ref(&setup, &mut run, BatchSize::PerIteration));
}

fn service() -> Service {
    Service::speculative(Echo::new(REQUEST_BYTES))
}

fn ledger(group: &Arc<Group>) -> Ledger {
    Ledger::new(group, LEADER, service(), Attestor::Peers)
}

fn bundles(group: &Group) -> Vec<Vec<u8>> {
    let tagged = |number| [bundle(group, number, 1), vec![0; group.tag_bytes()]].concat();
    (0..SLOTS).map(tagged).collect()
}

fn frame(from: impl Into<NodeId>, header: Header, body: &[u8]) -> Frame<'_> {
    Frame { header: Header { from: from.into(), ..header }, body, bytes: &[] }
}

fn counting(benches: &mut Benches<'_>, blueprint: &Blueprint) {
    let group = blueprint.group();
    let tally = || Tally::new(group.quorums.n, group.quorums.intersecting());
    each_slot(benches, "tally", blueprint, tally, |tally, slot, _| {
        group.replicas().for_each(|replica| tally.raise(replica, slot))
    });
    each_slot(
        benches,
        "attestations",
        blueprint,
        || Attestations::new(group),
        |attestations, slot, _| {
            let claim =
                Claim { slot: Slot(slot.0 * group.limits.checkpoint_slots), ..Claim::default() };
            black_box(group.replicas().map(|replica| attestations.add(replica, claim)).max());
        },
    );
    each_slot(
        benches,
        "pace",
        blueprint,
        || Pace::new(&group.limits),
        |pace, slot, sink| {
            black_box(pace.poll(slot, slot - 1, true, sink));
        },
    );
}

fn sequenced(benches: &mut Benches<'_>, blueprint: &Blueprint) {
    let group = blueprint.group();
    let single = bundle(group, 0, 1);
    let request = frame(ClientId(0), Header::new(Kind::REQUEST, Slot(0)), &single);
    each_slot(benches, "sequencer", blueprint, Sequencer::default, |sequencer, _, sink| {
        sequencer.order(&request, Slot(0), sink);
    });
    let (mut intake, parsed) = (Intake::new(group), Bundle::parse(&single, group).unwrap());
    each_slot(
        benches,
        "intake",
        blueprint,
        || (),
        |(), slot, _| {
            intake.push(slot, &parsed);
            if slot.0 == SLOTS {
                intake.drain(|_, _, digest| _ = black_box(digest));
            }
        },
    );
    each_slot(
        benches,
        "no_ops",
        blueprint,
        || (NoOps::new(&group.limits), ledger(group)),
        |(no_ops, ledger), slot, sink| {
            assert!(no_ops.learn(slot, slot - 1, ledger, sink));
        },
    );
    each_slot(
        benches,
        "repair",
        blueprint,
        || (Repair::new(&group.limits), ledger(group)),
        |(repair, ledger), slot, sink| {
            repair.hear_of(slot);
            repair.poll(ledger, NodeId::REPLICAS, Header::new(Kind::QUERY, slot), sink);
            ledger.store(slot, Entry::NO_OP, Digest::default(), sink);
        },
    );
}

fn led(benches: &mut Benches<'_>, blueprint: &Blueprint) {
    let group = blueprint.group();
    let bundles = bundles(group);
    let body = |slot: Slot| bundles[slot.0 as usize - 1].as_slice();
    each_slot(
        benches,
        "proposal",
        blueprint,
        || (Proposal::new(group, LEADER), ledger(group)),
        |(proposal, ledger), slot, sink| {
            proposal
                .on_frame(
                    &frame(ClientId(0), Header::new(Kind::REQUEST, slot), body(slot)),
                    ledger,
                    sink,
                )
                .unwrap();
            assert_eq!(proposal.on_turn(false, ledger, sink), slot);
        },
    );
    each_slot(
        benches,
        "execute",
        blueprint,
        || ledger(group),
        |ledger, slot, sink| {
            ledger.store(
                slot,
                Entry { time: Time(1), ends_batch: false, bundle: body(slot) },
                Digest::default(),
                sink,
            );
            ledger.decide(slot - 1);
            ledger.advance(slot, Voice::default(), sink);
        },
    );
}

/// The leader's part in a round on each slot. Where votes are signed, that is its own vote.
fn phase(benches: &mut Benches<'_>, name: &str, blueprint: &Blueprint, topology: Topology) {
    let group = blueprint.group();
    let mut ledger = ledger(group);
    for bundle in &bundles(group) {
        assert!(
            ledger.append(Entry { time: Time(1), ends_batch: true, bundle }, Digest::of(bundle))
        );
    }
    ledger.hash(Slot(SLOTS));
    let voters = group.replicas().skip(1).filter(|_| !blueprint.protocol().signs);
    each_slot(
        benches,
        &format!("phase/{name}"),
        blueprint,
        || Phase::new(group, LEADER, Kind::PREPARE, topology),
        |phase, slot, sink| {
            let vote = Header {
                digest: ledger.history().within(slot).digest,
                ..Header::new(Kind::PREPARE, slot)
            };
            voters
                .clone()
                .for_each(|voter| phase.on_frame(&frame(voter, vote, &[]), &ledger, sink).unwrap());
            black_box(phase.on_turn(slot, true, &ledger, sink));
        },
    );
}
