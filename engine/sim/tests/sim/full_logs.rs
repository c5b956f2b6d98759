//! Replicas that cannot take the slots that others vote for.

use chelate_core::wire::Kind;
use chelate_core::{Count, Limits};
use chelate_protocols::{paxos, pbft};
use chelate_sim::Command;

use crate::script::*;

#[test]
fn a_vote_for_a_longer_history_still_helps_a_replica_that_cannot_get_there() -> Outcome {
    let mut script = Script::new(pbft::PROTOCOL);
    script.kill(R3);
    script.lose(|packet| is(packet, Kind::PREPARE, R2));
    let first = script.write(MOMENT)?;
    script.lose(|packet| {
        matches!(packet.header.kind, Kind::PROPOSE | Kind::ENTRIES) && packet.hop == R2
    });
    script.write(WHILE)?;
    assert!(script.has_reply(first));
    script.heal()
}

#[test]
fn a_leader_fills_only_half_a_log_with_slots_that_are_not_final() -> Outcome {
    let mut script = Script::with(paxos::PROTOCOL, |setup| {
        setup.settings.limits = Limits {
            checkpoint_slots: 1,
            snapshot_bytes: 1,
            log_bytes: 100_000,
            ..Limits::default()
        };
    });
    script.lose(|packet| packet.header.kind == Kind::PREPARE);
    for _ in 0..20 {
        script.submit(Command { request_bytes: 8000, ..Command::default() });
    }
    script.cluster.run_for(WHILE)?;
    assert_eq!(script.told(R1, Kind::HEARTBEAT).last(), Some(&(7, 0)));
    assert!(script.count(R0, Count::Refusals) > 0);
    script.heal()
}
