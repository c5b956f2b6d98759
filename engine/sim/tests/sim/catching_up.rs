//! Log and snapshot transfer.

use chelate_core::wire::{Flags, Header, Kind};
use chelate_core::{Count, Digest, Faults, NodeId, Reject};
use chelate_protocols::{Protocol, paxos, switchbft};
use chelate_sim::{Fate, Setup};

use crate::script::*;

/// Leaves the last replica far behind, and lets it catch up by transfer alone. The first peer to
/// send it frames of this kind lies in them.
fn catch_up_from_a_liar(
    protocol: Protocol,
    limits: fn(&mut Setup),
    kind: Kind,
) -> (Script, NodeId) {
    let mut script = Script::with(protocol, limits);
    let laggard = NodeId(protocol.min_replicas() as u16 - 1);
    script.lose(move |packet| touches(packet, laggard));
    script.writes(60).unwrap();
    let mut liar = None;
    script.rule(move |packet| match packet.header.kind {
        Kind::FETCH => Fate::Drop,
        sent if sent == kind && packet.source == *liar.get_or_insert(packet.source) => {
            let mut body = packet.body().to_vec();
            body[7] ^= 1;
            Fate::Replace(packet.header, body)
        }
        _ => Fate::Deliver,
    });
    script.writes(4).unwrap();
    script.cluster.run_for(20 * WHILE).and_then(|()| script.heal()).unwrap();
    let refused = script.cluster.counters(Some(laggard)).rejected[Reject::WrongDigest];
    assert!(refused > 0, "{} met no lie", protocol.name);
    (script, laggard)
}

fn byzantine() -> impl Iterator<Item = Protocol> {
    protocols().into_iter().filter(|protocol| protocol.faults == Faults::Byzantine)
}

#[test]
fn a_lying_source_of_the_log_is_given_up() {
    for protocol in byzantine() {
        let (script, laggard) = catch_up_from_a_liar(protocol, small_window, Kind::LOG);
        assert!(script.count(laggard, Count::LogTransfers) > 0, "{}", protocol.name);
    }
}

#[test]
fn a_lying_source_of_a_snapshot_is_given_up() {
    for protocol in byzantine() {
        let (script, laggard) = catch_up_from_a_liar(protocol, many_snapshots, Kind::SNAPSHOT);
        assert!(script.count(laggard, Count::StateTransfers) > 0, "{}", protocol.name);
    }
}

#[test]
fn a_snapshot_takes_memory_as_it_arrives_and_not_as_it_is_claimed() -> Outcome {
    let mut script = Script::with(paxos::PROTOCOL, small_window);
    script.say(R2, R1, header(Kind::ATTEST, 4, u64::MAX, Flags::SNAPSHOT), &[])?;
    script.cluster.run_for(WHILE)?;
    assert!(!script.sent(Kind::ASK_SNAPSHOT).is_empty());
    script.writes(4)?;
    script.heal()
}

#[test]
fn an_attested_snapshot_that_cannot_be_restored_changes_nothing() -> Outcome {
    for garbage in [&[7; 5][..], &[0; 500]] {
        let mut script = Script::with(paxos::PROTOCOL, small_window);
        let claim = header(Kind::ATTEST, 4, garbage.len() as u64, Flags::SNAPSHOT);
        script.lose(|packet| packet.header.kind == Kind::GONE);
        script.say(R2, R1, Header { digest: Digest::of(garbage), ..claim }, &[])?;
        script.cluster.run_for(WHILE / 8)?;
        script.say(R2, R1, header(Kind::SNAPSHOT, 4, 0, Flags::NONE), garbage)?;
        assert_eq!(script.cluster.counters(Some(R1)).rejected[Reject::Malformed], 1);
        script.writes(4)?;
        script.heal()?;
    }
    Ok(())
}

/// The liar attests snapshots and no history, so the others trim what the window still covers.
#[test]
fn a_slot_that_is_trimmed_inside_the_window_leads_to_a_snapshot() -> Outcome {
    let mut script = Script::with(switchbft::PROTOCOL, |setup| {
        many_snapshots(setup);
        setup.settings.limits.window_slots = 512;
    });
    script.lose(|packet| {
        let Header { kind, flags, .. } = packet.header;
        touches(packet, R1)
            || packet.source == R2 && kind == Kind::ATTEST && flags != Flags::SNAPSHOT
    });
    script.writes(512)?;
    script.write(10 * WHILE)?;
    assert!(script.count(R0, Count::Trims) > 0 && script.count(SWITCH, Count::Refusals) > 0);
    script.kill(R2);
    script.heal()?;
    assert_eq!(script.count(R1, Count::StateTransfers), 1);
    Ok(())
}
