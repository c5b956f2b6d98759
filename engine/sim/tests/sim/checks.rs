//! Each check catches a protocol or a machine that is broken on purpose.

use std::time::Duration;

use chelate_core::wire::{Frame, Header, Kind};
use chelate_core::{
    ClientId, Context, Fingerprint, Node, Output, Reject, RestoreError, Service, Sink,
    StateMachine, Time, Undo,
};
use chelate_protocols::client::Acceptance;
use chelate_protocols::{Protocol, paxos, switchbft, unreplicated};
use chelate_sim::{Command, Fate, Plan, Property, Store};

use crate::script::*;

/// A store whose `apply` goes through a flaw, which may keep a command for later.
struct Flawed(Store, Flaw, Option<Vec<u8>>);

type Flaw = fn(&mut Flawed, &[u8], Context, &mut Output<'_>);

impl StateMachine for Flawed {
    fn apply(&mut self, command: &[u8], context: Context, reply: &mut Output<'_>) {
        self.1(self, command, context, reply);
    }

    fn snapshot(&self, out: &mut Output<'_>) {
        self.0.snapshot(out);
        out.put(self.2.as_deref().unwrap_or_default());
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), RestoreError> {
        self.0.restore(snapshot)
    }
}

/// It claims to undo, and so lets a machine that cannot see commands that are not final.
impl Undo for Flawed {
    type Record = ();

    fn speculate(&mut self, command: &[u8], context: Context, reply: &mut Output<'_>) {
        self.apply(command, context, reply);
    }

    fn undo(&mut self, (): ()) {}
}

fn flawed(store: Store, flaw: Flaw) -> Service {
    Service::speculative(Flawed(store, flaw, None))
}

fn broken(mut script: Script) -> Property {
    script.writes(4).and_then(|()| script.cluster.settle()).unwrap_err().property
}

fn broken_by(service: fn(Store) -> Service) -> Property {
    broken(Script::with(paxos::PROTOCOL, |setup| setup.service = service))
}

#[test]
fn a_command_that_runs_twice() {
    let found = broken_by(|store| {
        flawed(store, |it, command, context, reply| {
            it.0.apply(command, context, reply);
            it.0.apply(command, context, &mut Output::new(&mut Vec::new()));
        })
    });
    assert_eq!(found, Property::ExactlyOnce);
}

#[test]
fn a_reply_to_a_command_that_never_ran() {
    assert_eq!(broken_by(|store| flawed(store, |_, _, _, _| {})), Property::ExactlyOnce);
}

#[test]
fn commands_that_change_places() {
    let found = broken_by(|store| {
        flawed(store, |it, command, context, reply| match it.2.take() {
            None => it.2 = Some(command.into()),
            Some(kept) => [command, &kept].iter().for_each(|next| it.0.apply(next, context, reply)),
        })
    });
    assert_eq!(found, Property::ClientOrder);
}

#[test]
fn a_stale_reply() {
    let found = broken_by(|store| {
        flawed(store, |it, command, context, reply| {
            let mut fresh = Vec::new();
            it.0.apply(command, context, &mut Output::new(&mut fresh));
            reply.put(it.2.get_or_insert(fresh));
        })
    });
    assert_eq!(found, Property::Linearizability);
}

#[test]
fn a_write_that_takes_effect_after_one_that_began_when_it_had_finished() -> Outcome {
    let mut script = Script::with(paxos::PROTOCOL, |setup| {
        setup.service = |store| {
            flawed(store, |it, command, context, reply| {
                if let Some(kept) = it.2.replace(command.into()) {
                    [command, &kept].iter().for_each(|next| it.0.apply(next, context, reply));
                }
            })
        }
    });
    for client in [0, 1] {
        script.session = script.cluster.connect(ClientId(client));
        script.submit(Command { reply_bytes: 0, ..Command::default() });
        script.cluster.finish_requests()?;
    }
    let violation = script.cluster.settle().unwrap_err();
    assert_eq!(violation.property, Property::Linearizability);
    assert!(violation.detail.contains("already finished"), "{violation}");
    Ok(())
}

#[test]
fn time_that_runs_backwards() {
    let found = broken_by(|store| {
        flawed(store, |it, command, context, reply| {
            it.0.apply(command, Context { time: Time(!context.time.0), ..context }, reply);
        })
    });
    assert_eq!(found, Property::MonotonicTime);
}

#[test]
fn state_that_differs_between_replicas() {
    let found = broken_by(|store| {
        let secret = Some(vec![store.replica().0]);
        Service::committed(Flawed(
            store,
            |it, command, at, out| it.0.apply(command, at, out),
            secret,
        ))
    });
    assert_eq!(found, Property::Agreement);
}

#[test]
fn a_leader_that_lies_where_none_may() {
    let mut script = Script::new(paxos::PROTOCOL);
    script.rule(|packet| match is(packet, Kind::PROPOSE, R2) {
        true => Fate::Replace(packet.header, [&[1], &packet.body()[1..]].concat()),
        false => Fate::Deliver,
    });
    assert_eq!(broken(script), Property::Agreement);
}

#[test]
fn a_cancelled_command_in_a_machine_that_cannot_undo() {
    let mut script = Script::with(switchbft::PROTOCOL, |setup| {
        setup.service = |store| flawed(store, |it, command, at, out| it.0.apply(command, at, out));
    });
    script.lose(|it| it.header.kind == Kind::ORDERED && it.header.slot.0 == 1 && it.hop != R0);
    script.write(MOMENT).unwrap();
    script.cluster.disconnect(script.session);
    assert_eq!(script.cluster.settle().unwrap_err().property, Property::Finality);
}

#[test]
fn a_leader_that_waits_for_no_other_disk() {
    let hasty = Protocol {
        replica: |group, me, service| match me.0 {
            0 => (unreplicated::PROTOCOL.replica)(group, me, service),
            _ => (paxos::PROTOCOL.replica)(group, me, service),
        },
        ..paxos::PROTOCOL
    };
    let mut script =
        Script::with(hasty, |setup| setup.disk_delay = Some(Duration::from_micros(50)));
    // That leader sends no heartbeats, so each proposal is made to say that it is final.
    script.rule(|packet| match packet.header {
        header @ Header { kind: Kind::PROPOSE, slot, .. } => {
            Fate::Replace(Header { mark: slot, ..header }, packet.body().into())
        }
        _ => Fate::Deliver,
    });
    assert_eq!(broken(script), Property::Durability);
}

/// A node with something more at the end of each turn.
struct Meddled(Box<dyn Node>, fn(&mut Sink<'_>));

impl Node for Meddled {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        self.0.on_frame(frame, sink)
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        self.0.on_turn(sink);
        self.1(sink);
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.0.fingerprint()
    }
}

#[test]
fn a_replica_that_polls_when_idle() {
    let restless = Protocol {
        replica: |group, me, service| {
            let node = (paxos::PROTOCOL.replica)(group, me, service);
            Box::new(Meddled(node, |sink| sink.wake_at(sink.now() + Duration::from_millis(5))))
        },
        ..paxos::PROTOCOL
    };
    assert_eq!(broken(Script::new(restless)), Property::Quiet);
}

#[test]
fn a_client_that_waits_for_too_many() {
    let acceptance = |quorums| Acceptance { settled: 4, ..Acceptance::when_final(quorums) };
    assert_eq!(broken(Script::new(Protocol { acceptance, ..paxos::PROTOCOL })), Property::Progress);
}

#[test]
fn a_replica_that_stays_behind() {
    let mut script = Script::new(paxos::PROTOCOL);
    script.lose(|packet| touches(packet, R2));
    assert_eq!(broken(script), Property::Progress);
}

#[test]
fn a_panic_is_reported_with_its_node_and_a_trace() {
    let mut plan = Plan::new(unreplicated::PROTOCOL, 1);
    plan.setup.service = |store| flawed(store, |_, _, _, _| panic!("on purpose"));
    let text = plan.run().violation.unwrap().to_string();
    assert!(text.starts_with("NoPanic broken: replica-0 panicked: on purpose\n"), "{text}");
    assert!(text.contains("REQUEST"), "{text}");
}

#[test]
fn the_sweep_catches_a_client_that_trusts_one_speculative_reply() {
    let acceptance =
        |quorums| Acceptance { speculative: Some(1), ..Acceptance::when_final(quorums) };
    let gullible = Protocol { acceptance, ..switchbft::PROTOCOL };
    let mut violations = (0..200).filter_map(|seed| chelate_sim::run(gullible, seed).violation);
    assert!(violations.any(|violation| violation.property == Property::Linearizability));
}
