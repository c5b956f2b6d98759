//! The protocols pass the simulator's checks with the program as their switch.

use std::cell::Cell;
use std::sync::Arc;

use chelate_core::wire::{Frame, Header, Kind};
use chelate_core::{Count, Counters, Group, Node, NodeId, Reject, Sink, Slot};
use chelate_protocols::ledger::Link;
use chelate_protocols::{Protocol, nopaxos, switchbft};
use chelate_sim::Plan;
use chelate_switch_p4::interpreter::Chip;
use chelate_switch_p4::{Mode, REPLICAS, ROWS};

use crate::rig::{self, CABLED, Rig};

/// The chip's slots are the nodes' plus this. Its slots and its positions both wrap within a run.
const HEAD_START: u64 = (2 << 32) - 10;

thread_local! {
    /// The last slot that this thread's chip gave out.
    static LAST_SLOT: Cell<Slot> = const { Cell::new(Slot(0)) };
}

/// The chip, as a node.
struct Interpreted {
    chip: Chip,
    rig: Rig,
}

impl Interpreted {
    fn node(mode: Mode, group: &Arc<Group>) -> Box<dyn Node> {
        let mut chip = rig::shipped();
        let rig =
            Rig::new(&mut chip, mode, group, Link { slot: Slot(HEAD_START), ..Link::default() });
        Box::new(Self { chip, rig })
    }
}

impl Node for Interpreted {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let (mut header, group) = (frame.header, self.rig.tenant.group().clone());
        if !header.kind.is_plain() {
            header.slot = header.slot + HEAD_START;
            header.mark = if header.mark == Slot(0) { Slot(0) } else { header.mark + HEAD_START };
        }
        if (header.kind, header.from) == (Kind::ADVANCE, NodeId::CONTROLLER) {
            self.rig.advance(&mut self.chip, Link { slot: header.slot, digest: header.digest });
            sink.send(header.from, Header::new(Kind::ADVANCE, self.rig.base - HEAD_START), &[]);
            return Ok(());
        }
        let bytes = rig::frame(&group, &header, frame.body);
        for (node, bytes) in self.rig.send(&mut self.chip, header.from, &bytes, sink.now()).unwrap()
        {
            let Frame { mut header, body, .. } = Frame::parse(&bytes, &group).unwrap();
            assert_eq!(header.to, node);
            if !header.kind.is_plain() {
                (header.slot, header.mark) = (header.slot - HEAD_START, header.mark - HEAD_START);
            }
            sink.deliver(header, &[body]);
        }
        Ok(())
    }

    fn on_turn(&mut self, _: &mut Sink<'_>) {
        LAST_SLOT.set(self.rig.last_slot(&self.chip));
    }
}

/// Returns all that the nodes counted.
fn simulate(protocol: Protocol) -> Counters {
    const SEEDS: u64 = 60;
    let (mut counters, mut wrapped) = (Counters::default(), 0);
    for seed in 0..SEEDS {
        let mut plan = Plan::new(protocol, seed);
        plan.setup.medium = CABLED;
        let settings = &mut plan.setup.settings;
        settings.replicas = settings.replicas.min(Some(REPLICAS));
        settings.limits.window_slots = settings.limits.window_slots.min(ROWS);
        let report = plan.run();
        if let Some(violation) = report.violation {
            panic!("seed {seed}: {violation}");
        }
        wrapped += u64::from(LAST_SLOT.get().0 >> 32 > HEAD_START >> 32);
        counters += &report.counters;
    }
    assert!(wrapped > SEEDS / 2, "only {wrapped} runs went past the wrap");
    counters
}

#[test]
fn switchbft_runs_on_the_program() {
    let switch = |group: &Arc<Group>| Interpreted::node(Mode::SwitchBft, group);
    let events = simulate(Protocol { switch: Some(switch), ..switchbft::PROTOCOL }).events;
    for event in
        [Count::Refusals, Count::Repairs, Count::NoOps, Count::Rollbacks, Count::LogTransfers]
    {
        assert!(events[event] > 0, "no run had any {event:?}");
    }
}

#[test]
fn nopaxos_runs_on_the_program() {
    let switch = |group: &Arc<Group>| Interpreted::node(Mode::NoPaxos, group);
    let events = simulate(Protocol { switch: Some(switch), ..nopaxos::PROTOCOL }).events;
    for event in [Count::Repairs, Count::NoOps] {
        assert!(events[event] > 0, "no run had any {event:?}");
    }
}
