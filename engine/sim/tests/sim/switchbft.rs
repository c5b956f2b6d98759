//! SwitchBFT's rules, and the weaker readings of them that fail. Replica 2 is the liar.

use chelate_core::wire::{Flags, Header, Kind, ReplyHead};
use chelate_core::{Count, Digest, NodeId, Reject, Service};
use chelate_protocols::switchbft::PROTOCOL;
use chelate_sim::{Fate, Packet};
use zerocopy::IntoBytes;

use crate::script::*;

/// A switch that has ordered this many bundles, with the script speaking for every replica.
fn switch_alone(slots: u8) -> Result<Script, chelate_sim::Violation> {
    let mut script = Script::with(PROTOCOL, small_window);
    [R0, R1, R2].into_iter().for_each(|replica| script.kill(replica));
    (1..=slots).try_for_each(|slot| order(&mut script, slot))?;
    Ok(script)
}

fn order(script: &mut Script, tag: u8) -> Outcome {
    let request = Header { digest: Digest([tag; 32]), ..header(Kind::REQUEST, 0, 0, Flags::NONE) };
    script.say(OTHER_CLIENT, SWITCH, request, &[tag])
}

fn holds(script: &mut Script, replica: NodeId, slot: u64) -> Outcome {
    script.say(replica, SWITCH, header(Kind::POSITION, slot, 0, Flags::NONE), &[])
}

fn misses(script: &mut Script, replicas: &[NodeId], slot: u64) -> Outcome {
    let vote = header(Kind::POSITION, slot, 0, Flags::MISSING);
    replicas.iter().try_for_each(|&replica| script.say(replica, SWITCH, vote, &[]))
}

fn replies(script: &mut Script, replica: NodeId, slot: u64, no_op: u64, flags: Flags) -> Outcome {
    script.say(replica, OTHER_CLIENT, header(Kind::REPLY, slot, no_op, flags), &[])
}

/// Whether a client accepts these replies, each a sender, a last no-op and flags, all of which the
/// switch lets through.
fn client_accepts(replies: &[(NodeId, u64, Flags)]) -> bool {
    let mut script = switch_alone(0).unwrap();
    let id = script.write(MOMENT).unwrap();
    let session =
        u64::from_be_bytes(*script.sent(Kind::REQUEST)[0].body()[8..].first_chunk().unwrap());
    let head = ReplyHead { session: session.into(), number: 0.into() };
    for &(from, last_no_op, flags) in replies {
        let reply = Header { from, to: CLIENT, ..header(Kind::REPLY, 9, last_no_op, flags) };
        for packet in script.cluster.forge(SWITCH, reply, &[head.as_bytes(), &[0; 4]].concat()) {
            script.cluster.inject(packet);
        }
    }
    script.cluster.run_for(MOMENT).unwrap();
    script.has_reply(id)
}

/// Only replica 0 ever gets the bundles up to this slot.
fn only_r0_gets(packet: &Packet, slot: u64) -> bool {
    packet.header.kind == Kind::ORDERED && packet.header.slot.0 <= slot && packet.hop != R0
}

#[test]
fn rule_1_the_switch_stamps_slots_and_refuses_until_the_controller_moves_the_window() -> Outcome {
    let mut script = switch_alone(9)?;
    for replica in [R0, R1, R2] {
        assert_eq!(script.told(replica, Kind::ORDERED), Vec::from_iter((1..=8).map(|k| (k, 0))));
    }
    assert!(script.sent(Kind::ORDERED).is_sorted_by_key(|packet| packet.header.time));
    let advance = header(Kind::ADVANCE, 4, 0, Flags::NONE);
    script.say(R2, SWITCH, advance, &[])?;
    order(&mut script, 9)?;
    assert_eq!(script.told(OTHER_CLIENT, Kind::REFUSED).len(), 2);
    script.say(NodeId::CONTROLLER, SWITCH, advance, &[])?;
    order(&mut script, 9)?;
    assert_eq!(script.told(R0, Kind::ORDERED).last(), Some(&(9, 0)));
    Ok(())
}

#[test]
fn rule_2_a_wrong_digest_counts_as_lost_and_its_slot_becomes_final_with_no_reply() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.writes(1)?;
    let genuine = script.sent(Kind::REQUEST).remove(0);
    script.say(
        CLIENT,
        SWITCH,
        Header { digest: Digest([1; 32]), ..genuine.header },
        genuine.body(),
    )?;
    script.heal()?;
    assert_eq!(script.cluster.counters(Some(R1)).rejected[Reject::WrongDigest], 1);
    assert_eq!((script.count(R1, Count::NoOps), script.settled(R1)), (1, Some((2, 1))));
    Ok(())
}

#[test]
fn rule_2_a_bundle_in_anothers_name_never_runs_even_when_a_liar_supplies_it() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| packet.source == CLIENT);
    script.write(MOMENT)?;
    script.cluster.disconnect(script.session);
    let stolen = script.sent(Kind::REQUEST).remove(0);
    script.say(OTHER_CLIENT, SWITCH, stolen.header, stolen.body())?;
    script.say(R2, R0, header(Kind::SUPPLY, 1, 0, Flags::NONE), stolen.body())?;
    script.heal()?;
    assert_eq!(script.cluster.counters(Some(R0)).rejected[Reject::Forged], 2);
    assert_eq!(script.settled(R0), Some((1, 0)));
    Ok(())
}

#[test]
fn rule_3_a_slot_whose_reply_could_be_accepted_never_locks() -> Outcome {
    let mut script = switch_alone(1)?;
    replies(&mut script, R0, 1, 0, Flags::NONE)?;
    replies(&mut script, R2, 1, 0, Flags::NONE)?;
    misses(&mut script, &[R1, R2], 1)?;
    assert_eq!(script.told(OTHER_CLIENT, Kind::REPLY).len(), 2);
    assert!(script.sent(Kind::NO_OP).is_empty());
    Ok(())
}

#[test]
fn rule_3_right_behind_a_lock_only_a_reply_that_names_it_or_is_final_passes() -> Outcome {
    let mut script = switch_alone(2)?;
    misses(&mut script, &[R1], 1)?;
    // The locking vote and the reply reach the switch in one burst.
    script.cluster.speak(R2, SWITCH, header(Kind::POSITION, 1, 0, Flags::MISSING), &[]);
    replies(&mut script, R2, 1, 0, Flags::NONE)?;
    assert_eq!(script.told(OTHER_CLIENT, Kind::REPLY), []);
    replies(&mut script, R0, 2, 1, Flags::NONE)?;
    replies(&mut script, R2, 1, 0, Flags::FINAL)?;
    assert_eq!(script.told(OTHER_CLIENT, Kind::REPLY), [(2, 1), (1, 0)]);
    Ok(())
}

#[test]
fn rule_4_the_client_needs_two_replicas_that_name_the_same_last_no_op() {
    let none = Flags::NONE;
    assert!(client_accepts(&[(R0, 0, none), (R2, 0, none)]));
    assert!(!client_accepts(&[(R2, 0, none), (R2, 0, none)]));
    assert!(!client_accepts(&[(R0, 0, none), (R2, 1, none)]));
}

#[test]
fn rule_5_a_peer_fills_a_hole_and_a_lying_supplier_changes_nothing() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    let mut is_first = true;
    script.rule(move |packet| match (packet.header.kind, packet.source) {
        (Kind::ORDERED, _) if packet.hop == R1 && std::mem::take(&mut is_first) => Fate::Drop,
        (Kind::SUPPLY, R0) => Fate::Delay(MOMENT),
        (Kind::SUPPLY, R2) => {
            let mut body = packet.body().to_vec();
            body[40] ^= 1;
            Fate::Replace(Header { digest: Digest::of(&body), ..packet.header }, body)
        }
        _ => Fate::Deliver,
    });
    script.writes(2)?;
    script.cluster.settle()?;
    assert_eq!(script.cluster.counters(Some(R1)).rejected[Reject::WrongDigest], 1);
    assert_eq!((script.count(R1, Count::NoOps), script.settled(R1)), (0, Some((2, 2))));
    Ok(())
}

#[test]
fn rule_5_missing_is_taken_back_when_the_bundle_turns_up() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.kill(R2);
    script.lose(|packet| only_r0_gets(packet, 1));
    let id = script.write(WHILE)?;
    assert!(script.sent(Kind::POSITION).iter().any(|vote| vote.header.flags.has(Flags::MISSING)));
    assert!(!script.has_reply(id));
    script.heal()?;
    assert_eq!(script.count(R1, Count::NoOps), 0);
    Ok(())
}

#[test]
fn rule_5_votes_outside_the_window_count_for_nothing() -> Outcome {
    let mut script = switch_alone(8)?;
    script.say(NodeId::CONTROLLER, SWITCH, header(Kind::ADVANCE, 4, 0, Flags::NONE), &[])?;
    order(&mut script, 9)?;
    // Slot 1 had the row that slot 9 has now.
    for slot in [1, 10, 1 << 31, 1 << 63, u64::MAX] {
        misses(&mut script, &[R1, R2], slot)?;
        replies(&mut script, R2, slot, 0, Flags::NONE)?;
    }
    assert_eq!(script.told(R1, Kind::TRIMMED), [(4, 0)]);
    assert!(script.sent(Kind::NO_OP).is_empty() && script.sent(Kind::REPLY).is_empty());
    misses(&mut script, &[R1, R2], 9)?;
    assert_eq!(script.told(R0, Kind::NO_OP), [(9, 0)]);
    Ok(())
}

#[test]
fn rule_6_locks_are_chained_and_the_switch_answers_for_them() -> Outcome {
    let mut script = switch_alone(3)?;
    misses(&mut script, &[R1, R2], 1)?;
    misses(&mut script, &[R1, R2], 3)?;
    script.say(R0, NodeId::REPLICAS, header(Kind::QUERY, 1, 1, Flags::NONE), &[])?;
    script.say(R2, R0, header(Kind::SUPPLY, 3, 0, Flags::NONE), &[3])?;
    assert_eq!(script.told(R0, Kind::NO_OP), [(1, 0), (3, 1), (1, 0), (3, 1)]);
    Ok(())
}

#[test]
fn rule_6_a_replica_that_ran_a_locked_slot_undoes_it_and_one_without_undo_never_ran_it() -> Outcome
{
    for (service, rollbacks) in [(Service::speculative as fn(_) -> _, 1), (Service::committed, 0)] {
        let mut script = Script::with(PROTOCOL, |setup| setup.service = service);
        script.lose(|packet| only_r0_gets(packet, 1));
        script.write(MOMENT)?;
        script.write(MOMENT)?;
        script.cluster.settle()?;
        assert_eq!(script.count(R0, Count::NoOps), 1);
        assert_eq!(script.count(R0, Count::Rollbacks), rollbacks);
    }
    Ok(())
}

#[test]
fn rule_7_final_takes_a_quorum_and_names_the_last_no_op() -> Outcome {
    let mut script = switch_alone(2)?;
    misses(&mut script, &[R1, R2], 1)?;
    holds(&mut script, R2, 2)?;
    holds(&mut script, R2, 2)?;
    assert_eq!(script.told(R0, Kind::FINAL), []);
    holds(&mut script, R1, 2)?;
    assert_eq!(script.told(R0, Kind::FINAL), [(2, 1)]);
    Ok(())
}

#[test]
fn rule_7_final_and_speculative_replies_never_count_together() {
    assert!(client_accepts(&[(R0, 0, Flags::FINAL), (R2, 0, Flags::FINAL)]));
    assert!(!client_accepts(&[(R0, 0, Flags::NONE), (R2, 0, Flags::FINAL)]));
}

#[test]
fn rule_7_final_is_not_believed_before_the_no_ops_that_it_names() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| only_r0_gets(packet, 2) || is(packet, Kind::NO_OP, R0));
    script.write(MOMENT)?;
    script.write(WHILE)?;
    assert!(script.told(R0, Kind::FINAL).iter().any(|&(_, last_no_op)| last_no_op == 2));
    assert_eq!(script.settled(R0), None);
    script.heal()?;
    assert_eq!((script.count(R0, Count::NoOps), script.count(R0, Count::Rollbacks)), (2, 1));
    Ok(())
}

#[test]
fn rule_8_an_idle_replica_learns_of_a_last_slot_that_it_never_saw() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| packet.hop == R1);
    script.write(WHILE)?;
    assert_eq!(script.settled(R1), Some((0, 0)));
    script.heal()?;
    assert!(script.told(R1, Kind::TAIL).contains(&(1, 0)));
    assert_eq!(script.settled(R1), Some((1, 1)));
    Ok(())
}

#[test]
fn speculative_slots_are_not_attested_and_one_claim_moves_no_window() -> Outcome {
    let mut script = Script::with(PROTOCOL, small_window);
    script.lose(|packet| packet.header.kind == Kind::FINAL);
    script.writes(4)?;
    script.cluster.run_for(WHILE)?;
    assert!(script.sent(Kind::ATTEST).is_empty());
    script.say(R2, NodeId::CONTROLLER, header(Kind::ATTEST, 4, 0, Flags::NONE), &[])?;
    script.cluster.run_for(WHILE)?;
    assert!(script.sent(Kind::ADVANCE).is_empty());
    script.heal()?;
    assert_eq!(script.told(SWITCH, Kind::ADVANCE), [(4, 0)]);
    Ok(())
}

#[test]
fn a_replica_cannot_speak_as_the_switch_or_order_a_bundle() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    let kinds = [Kind::REQUEST, Kind::ORDERED, Kind::FINAL, Kind::NO_OP, Kind::TAIL, Kind::TRIMMED];
    for kind in kinds {
        script.say(R2, R0, header(kind, 1, 0, Flags::NONE), &[])?;
    }
    assert_eq!(script.cluster.counters(Some(SWITCH)).rejected[Reject::Forbidden], 6);
    assert!(script.take_sent().is_empty());
    Ok(())
}

#[test]
fn a_client_that_overruns_the_window_is_served_at_the_windows_pace() -> Outcome {
    let mut script = Script::with(PROTOCOL, |setup| {
        small_window(setup);
        setup.settings.bundle = Some(1);
    });
    let last = (0..400).map(|_| script.submit(Default::default())).last().unwrap();
    // Fifty windows, each of which waits a millisecond for the controller.
    script.cluster.run_for(20 * WHILE)?;
    assert!(script.has_reply(last) && script.count(CLIENT, Count::Refusals) > 0);
    Ok(())
}
