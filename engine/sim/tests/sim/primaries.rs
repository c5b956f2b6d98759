//! PBFT, PoE and Zyzzyva with replicas that lie or stay silent. Replica 0 is the primary.

use chelate_core::wire::Kind;
use chelate_core::{Count, Reject, Slot};
use chelate_protocols::{Protocol, pbft, poe, zyzzyva};
use chelate_sim::{Fate, Packet};

use crate::script::*;

/// Gives replica 3 another time for the first slot, and so another history.
fn equivocate(packet: &Packet) -> Fate {
    if !is(packet, Kind::PROPOSE, R3) || packet.header.slot != Slot(1) {
        return Fate::Deliver;
    }
    let mut body = packet.body().to_vec();
    body[7] ^= 1;
    Fate::Replace(packet.header, body)
}

fn after_equivocation(protocol: Protocol) -> Script {
    let mut script = Script::with(protocol, small_window);
    script.rule(equivocate);
    script.writes(4).and_then(|()| script.cluster.settle()).unwrap();
    assert_eq!(script.count(R3, Count::LogTransfers), 1);
    script
}

#[test]
fn zyzzyva_rolls_back_another_history_and_catches_up_from_a_checkpoint() {
    assert_eq!(after_equivocation(zyzzyva::PROTOCOL).count(R3, Count::Rollbacks), 1);
}

#[test]
fn pbft_and_poe_never_run_another_history_and_catch_up_from_a_checkpoint() {
    for protocol in [pbft::PROTOCOL, poe::PROTOCOL] {
        assert_eq!(after_equivocation(protocol).count(R3, Count::Rollbacks), 0);
    }
}

#[test]
fn poe_rolls_back_what_it_prepared_when_a_checkpoint_overtakes_it() -> Outcome {
    let mut script = Script::with(poe::PROTOCOL, small_window);
    script.lose(|packet| is(packet, Kind::COMMIT, R3));
    script.writes(2)?;
    script.cluster.run_for(MOMENT)?;
    script.lose(|packet| touches(packet, R3));
    script.writes(2)?;
    script.lose(|packet| {
        packet.hop == R3 && matches!(packet.header.kind, Kind::COMMIT | Kind::ENTRIES)
    });
    script.cluster.run_for(10 * WHILE)?;
    assert_eq!((script.count(R3, Count::Rollbacks), script.settled(R3)), (1, Some((4, 4))));
    script.heal()
}

#[test]
fn zyzzyva_answers_in_one_phase_unless_a_replica_is_silent() -> Outcome {
    let mut script = Script::new(zyzzyva::PROTOCOL);
    script.lose(|packet| packet.header.kind == Kind::COMMIT);
    let fast = script.write(MOMENT)?;
    assert!(script.has_reply(fast) && script.sent(Kind::PREPARE).is_empty());
    script.kill(R3);
    let slow = script.write(MOMENT)?;
    assert!(!script.has_reply(slow));
    script.heal()?;
    assert!(script.has_reply(slow));
    Ok(())
}

#[test]
fn a_bundle_that_the_primary_made_up_is_refused() -> Outcome {
    for protocol in [pbft::PROTOCOL, poe::PROTOCOL, zyzzyva::PROTOCOL] {
        let mut script = Script::new(protocol);
        script.rule(|packet| match packet.header.kind {
            Kind::PROPOSE | Kind::ENTRIES => {
                let mut body = packet.body().to_vec();
                body[50] ^= 1;
                Fate::Replace(packet.header, body)
            }
            _ => Fate::Deliver,
        });
        let id = script.write(WHILE)?;
        assert!(script.cluster.counters(Some(R1)).rejected[Reject::WrongDigest] > 0);
        assert!(!script.has_reply(id));
        assert!(
            script
                .sent(Kind::PREPARE)
                .iter()
                .all(|it| it.source == R0 || it.header.slot == Slot(0))
        );
        script.heal()?;
    }
    Ok(())
}

#[test]
fn poe_runs_nothing_on_a_certificate_that_is_empty_padded_or_forged() -> Outcome {
    const VOTE_BYTES: usize = 108;
    let mut script = Script::new(poe::PROTOCOL);
    script.lose(|packet| packet.hop == R3 && packet.header.kind != Kind::PROPOSE);
    script.write(MOMENT)?;
    let genuine = script.sent(Kind::CERTIFICATE).remove(0);
    let first = &genuine.body()[..VOTE_BYTES];
    let renamed = [&[0, 0, 0, 1], &first[4..]].concat();
    let has_run = |script: &Script| script.sent(Kind::REPLY).iter().any(|it| it.source == R3);
    for body in [&[][..], &first.repeat(3), &renamed] {
        script.say(R0, R3, genuine.header, body)?;
    }
    assert!(!has_run(&script));
    script.say(R0, R3, genuine.header, genuine.body())?;
    assert!(has_run(&script));
    Ok(())
}

#[test]
fn poe_repeats_a_vote_that_the_primary_lacks_though_the_voter_has_seen_a_quorum() -> Outcome {
    let mut script = Script::with(poe::PROTOCOL, |setup| setup.settings.batch = 1);
    script.kill(R2);
    // Only replica 1's vote for slot 1 arrives, so the certificate for it has two votes for slot 2.
    script.rule(|packet| match (packet.header.kind, packet.source, packet.header.slot.0) {
        (Kind::PREPARE, R1, 1) => Fate::Delay(2 * MOMENT),
        (Kind::PREPARE, R1, _) => Fate::Drop,
        _ => Fate::Deliver,
    });
    script.write(MOMENT)?;
    let id = script.write(2 * MOMENT)?;
    script.cluster.disconnect(script.session);
    assert_eq!((script.told(R1, Kind::CERTIFICATE), script.has_reply(id)), (vec![(1, 0)], false));
    script.heal()?;
    assert_eq!(script.settled(R0), Some((2, 2)));
    Ok(())
}

#[test]
fn a_bundle_that_is_repeated_while_it_waits_for_votes_takes_one_slot() -> Outcome {
    let mut script = Script::new(chelate_protocols::pbft::PROTOCOL);
    script.lose(|packet| packet.header.kind == Kind::COMMIT);
    script.write(WHILE)?;
    assert!(script.sent(Kind::REQUEST).len() > 2);
    script.heal()?;
    assert_eq!(script.settled(R1), Some((1, 1)));
    Ok(())
}
