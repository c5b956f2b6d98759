//! A session's limits, and its end.

use chelate_core::wire::Kind;
use chelate_core::{ClientId, Count, MAX_MESSAGE_BYTES};
use chelate_protocols::client::{RequestError, SubmitError};
use chelate_protocols::unreplicated;
use chelate_sim::{Command, Ending};

use crate::script::*;

#[test]
fn a_superseded_session_is_told_so_and_runs_nothing_more() -> Outcome {
    for protocol in protocols() {
        let mut script = Script::new(protocol);
        script.writes(1)?;
        let old = script.session;
        script.session = script.cluster.connect(ClientId(0));
        script.writes(1)?;
        script.session = old;
        let (taken, late) = (script.write(WHILE)?, script.write(WHILE)?);
        script.cluster.settle()?;
        assert_eq!(script.cluster.ending(taken), Some(&Ending::Failed(RequestError::Superseded)));
        assert_eq!(script.cluster.ending(late), Some(&Ending::Refused(SubmitError::Superseded)));
        assert_eq!(script.settled(R0).map(|(_, ran)| ran), Some(2));
    }
    Ok(())
}

#[test]
fn a_replayed_request_runs_once() -> Outcome {
    for protocol in protocols() {
        let mut script = Script::new(protocol);
        script.writes(2)?;
        script.sent(Kind::REQUEST).into_iter().for_each(|packet| script.cluster.inject(packet));
        script.cluster.settle()?;
        assert_eq!(script.settled(R0), Some((4, 2)), "{}", protocol.name);
    }
    Ok(())
}

#[test]
fn a_message_over_the_limit_fails_alone() -> Outcome {
    let mut script = Script::new(unreplicated::PROTOCOL);
    let len = MAX_MESSAGE_BYTES + 1;
    let request = script.submit(Command { request_bytes: len, ..Command::default() });
    let reply = script.submit(Command { reply_bytes: len, ..Command::default() });
    let next = script.submit(Command::default());
    script.cluster.settle()?;
    let too_large = SubmitError::TooLarge { len, most: MAX_MESSAGE_BYTES };
    assert_eq!(script.cluster.ending(request), Some(&Ending::Refused(too_large)));
    assert_eq!(script.cluster.ending(reply), Some(&Ending::Failed(RequestError::ReplyTooLarge)));
    assert!(script.has_reply(next));
    Ok(())
}

#[test]
fn a_request_that_needs_more_frames_than_a_session_has_is_too_large_and_not_kept_waiting() -> Outcome
{
    let mut script =
        Script::with(unreplicated::PROTOCOL, |it| it.settings.limits.session_frames = 2);
    let id = script.submit(Command { request_bytes: 30_000, ..Command::default() });
    script.cluster.finish_requests()?;
    let Some(&Ending::Refused(SubmitError::TooLarge { most, .. })) = script.cluster.ending(id)
    else {
        panic!("it ended as {:?}", script.cluster.ending(id));
    };
    let largest = script.submit(Command { request_bytes: most, ..Command::default() });
    script.cluster.settle()?;
    assert!(script.has_reply(largest));
    Ok(())
}

#[test]
fn requests_share_bundles_only_once_many_are_unfinished() -> Outcome {
    let mut script = Script::new(chelate_protocols::paxos::PROTOCOL);
    script.rule(|_| chelate_sim::Fate::Hold);
    for _ in 0..140 {
        script.write(MOMENT / 20)?;
    }
    assert_eq!(script.count(CLIENT, Count::Bundles), 128);
    script.lose(|_| false);
    script.release();
    script.heal()?;
    assert_eq!(script.count(CLIENT, Count::Bundles), 129);
    Ok(())
}
