//! NOPaxos's traps. Replica 0 leads.

use chelate_core::Count;
use chelate_core::wire::Kind;
use chelate_protocols::nopaxos::PROTOCOL;
use chelate_sim::{Fate, Packet};

use crate::script::*;

fn is_first_slot(packet: &Packet) -> bool {
    matches!(packet.header.kind, Kind::ORDERED | Kind::ENTRIES) && packet.header.slot.0 == 1
}

#[test]
fn the_followers_without_the_leader_complete_nothing() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| touches(packet, R0));
    let id = script.write(WHILE)?;
    assert!(script.told(CLIENT, Kind::HOLDING).len() >= 2 && !script.has_reply(id));
    script.heal()
}

#[test]
fn the_leader_without_a_follower_completes_nothing() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| touches(packet, R1) || touches(packet, R2));
    let id = script.write(WHILE)?;
    assert!(!script.told(CLIENT, Kind::REPLY).is_empty() && !script.has_reply(id));
    script.heal()
}

#[test]
fn a_follower_never_decides_a_no_op() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| is_first_slot(packet) && packet.hop != R0);
    script.write(MOMENT)?;
    script.write(WHILE)?;
    script.heal()?;
    assert!(script.count(R1, Count::Repairs) > 1);
    assert_eq!(script.cluster.counters(None).events[Count::NoOps], 0);
    Ok(())
}

#[test]
fn the_leader_runs_nothing_past_a_no_op_until_a_quorum_has_it() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| {
        is_first_slot(packet) && packet.hop == R0 || packet.header.kind == Kind::GAP
    });
    script.write(MOMENT)?;
    script.write(WHILE)?;
    assert_eq!(script.count(R0, Count::NoOps), 1);
    assert!(script.sent(Kind::REPLY).is_empty() && script.sent(Kind::LACKING).is_empty());
    script.heal()?;
    assert_eq!(script.count(R1, Count::NoOps), 1);
    Ok(())
}

#[test]
fn a_request_that_arrives_after_its_slot_became_a_no_op_shifts_nothing() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.rule(|packet| if is_first_slot(packet) { Fate::Hold } else { Fate::Deliver });
    script.writes(2)?;
    script.cluster.settle()?;
    let before = script.settled(R0);
    script.release();
    script.cluster.settle()?;
    assert_eq!((script.count(R0, Count::NoOps), script.settled(R0)), (1, before));
    Ok(())
}

#[test]
fn a_last_slot_that_only_the_leader_missed_becomes_final() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| is(packet, Kind::ORDERED, R0));
    script.write(MOMENT)?;
    script.cluster.disconnect(script.session);
    script.cluster.settle()?;
    assert_eq!(script.settled(R0), Some((1, 1)));
    Ok(())
}

#[test]
fn slots_become_final_before_the_followers_can_reach_the_latest_no_op() -> Outcome {
    let mut script = Script::with(PROTOCOL, small_window);
    // The followers get the first slot and no other, and slot 20 is beyond their window.
    script.lose(|packet| match packet.header.kind {
        Kind::ORDERED => packet.header.slot.0 == 20 || packet.hop != R0 && !is_first_slot(packet),
        kind => kind == Kind::ENTRIES || kind == Kind::PREPARE,
    });
    (0..21).try_for_each(|_| script.write(MOMENT / 10).map(drop))?;
    script.cluster.disconnect(script.session);
    script.cluster.run_for(WHILE)?;
    assert_eq!(script.count(R0, Count::NoOps), 1);
    script.lose(|packet| packet.header.kind == Kind::ENTRIES);
    script.cluster.run_for(10 * WHILE)?;
    assert_eq!(script.settled(R1), Some((1, 1)));
    script.heal()
}

#[test]
fn the_leader_settles_slots_that_it_hears_of_only_through_a_followers_hole() -> Outcome {
    let mut script = Script::new(PROTOCOL);
    script.lose(|packet| {
        packet.header.kind == Kind::ORDERED && (packet.header.slot.0, packet.hop) != (2, R2)
    });
    script.write(MOMENT)?;
    script.write(MOMENT)?;
    script.cluster.disconnect(script.session);
    script.heal()?;
    assert_eq!((script.settled(R2), script.count(R0, Count::NoOps)), (Some((2, 0)), 1));
    Ok(())
}
