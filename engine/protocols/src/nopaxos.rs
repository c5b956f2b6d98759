//! NOPaxos (Li, Michael, Sharma, Szekeres and Ports, "Just Say NO to Paxos Overhead", 2016).
//!
//! n = 2f+1 replicas, of which f may crash, and a switch that sequences. The leader executes at
//! once. The client accepts its reply when a majority, the leader among them, holds the slot.
//!
//! ```text
//! client --REQUEST--> switch --ORDERED--> leader    --REPLY--> client
//!                                         followers --HOLDING--> client
//! followers --PREPARE--> leader --SYNC--> followers              now and then
//! ```
//!
//! A follower with a hole asks the leader. A leader with one asks the followers, and failing that
//! decides a no-op (`GAP`) and waits for a majority before it goes on. Synchronisation makes slots
//! final, and the followers execute them then. No-ops are chained, so a sync names only the last
//! one that it covers where the paper sends the log. Replica 0 leads, with no view change or session
//! change.

use std::collections::VecDeque;
use std::sync::Arc;

use chelate_core::wire::{Bundle, Entry, Flags, Frame, Header, Kind, entries};
use chelate_core::{
    Backoff, Count, Faults, Fingerprint, Group, Node, NodeId, Reject, ReplicaId, Seal, Service,
    Sink, Slot, Time, View,
};

use crate::Protocol;
use crate::client::Acceptance;
use crate::elements::{NoOps, Pace, REPAIR_REACH, Repair, Sequencer, Tally, TurnBatch};
use crate::ledger::{Attestor, Ledger, Voice, identity};

/// The protocol's entry in the registry.
pub const PROTOCOL: Protocol = Protocol {
    name: "nopaxos",
    formula: "O(switch) - X(speculative)",
    faults: Faults::Crash,
    replicas_per_fault: 2,
    seal: Seal::None,
    signs: false,
    emulated: false,
    acceptance: |quorums| Acceptance {
        speculative: Some(1),
        holders: quorums.majority() - 1,
        ..Acceptance::when_final(quorums)
    },
    replica: |group, me, service| Box::new(Replica::new(group, me, service)),
    switch: Some(|_| Box::new(Switch(Sequencer::default()))),
    controller: None,
};

struct Switch(Sequencer);

impl Node for Switch {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        match frame.header.kind {
            Kind::REQUEST => {
                frame.client()?;
                self.0.order(frame, Slot(0), sink);
            }
            kind if (kind == Kind::REPLY || kind.is_plain())
                && frame.header.to != NodeId::SWITCH =>
            {
                sink.forward(frame)
            }
            _ => return Err(Reject::Forbidden),
        }
        Ok(())
    }

    fn on_turn(&mut self, _: &mut Sink<'_>) {}
}

struct Replica {
    group: Arc<Group>,
    me: ReplicaId,
    view: View,
    ledger: Ledger,
    repair: Repair,
    batch: TurnBatch,
    role: Role,
}

enum Role {
    Leader(Leader),
    Follower(Follower),
}

struct Leader {
    /// Who holds the same log as the leader, and how far.
    tally: Tally,
    /// The no-ops in the log, after the last one that was trimmed. Never empty.
    no_ops: VecDeque<Slot>,
    synced: Slot,
    held: Slot,
    heartbeat: Backoff,
}

struct Follower {
    no_ops: NoOps,
    pace: Pace,
    /// The clients of the slots up to here have been told.
    reported: Slot,
    /// The leader waits to hear that a no-op is in the log.
    gap: Slot,
}

impl Replica {
    fn new(group: &Arc<Group>, me: ReplicaId, service: Service) -> Self {
        let (view, limits) = (View(0), &group.limits);
        let role = if group.leader(view) == me {
            Role::Leader(Leader {
                tally: Tally::new(group.quorums.n, group.quorums.majority()),
                no_ops: [Slot(0)].into(),
                synced: Slot(0),
                held: Slot(0),
                heartbeat: Backoff::new(limits.retry),
            })
        } else {
            Role::Follower(Follower {
                no_ops: NoOps::new(limits),
                pace: Pace::new(limits),
                reported: Slot(0),
                gap: Slot(0),
            })
        };
        let ledger = Ledger::new(group, me, service, Attestor::Peers);
        Self {
            group: group.clone(),
            me,
            view,
            ledger,
            repair: Repair::new(limits),
            batch: TurnBatch::default(),
            role,
        }
    }

    /// A slot that has become a no-op is no hole, so a late request shifts nothing.
    #[inline]
    fn store(&mut self, slot: Slot, time: Time, bundle: &Bundle<'_>, sink: &mut Sink<'_>) {
        let entry = Entry { time, ends_batch: false, bundle: bundle.covered };
        self.ledger.store(slot, entry, identity(bundle.covered), sink);
    }

    fn on_peer(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let (peer, header, ledger) = (frame.replica()?, &frame.header, &mut self.ledger);
        if header.view != self.view {
            return Ok(());
        }
        let from_leader = peer == self.group.leader(self.view);
        match (header.kind, &mut self.role) {
            (Kind::ENTRIES, _) => {
                for (index, entry) in (0..).zip(entries(frame.body)) {
                    // No-ops are taken only from the chain, in order.
                    let Some(entry) = Some(entry?).filter(|entry| !entry.is_no_op()) else {
                        continue;
                    };
                    let bundle = Bundle::parse(entry.bundle, &self.group)?;
                    self.store(header.slot + index, entry.time, &bundle, sink);
                }
            }
            (Kind::FETCH, role) => {
                if let Role::Leader(leader) = role {
                    // Only the leader can close a hole, and it may not know that the slot exists.
                    self.repair.hear_of(header.mark);
                    leader.send_gaps(peer.into(), header, sink);
                }
                ledger.on_frame(frame, sink)?;
            }
            (Kind::PREPARE, Role::Leader(leader)) => {
                self.repair.hear_of(header.slot);
                leader.on_vote(peer, header, sink);
            }
            (Kind::GAP, Role::Follower(follower)) if from_leader => {
                self.repair.hear_of(header.slot);
                follower.no_ops.learn(header.slot, header.mark, ledger, sink);
            }
            (Kind::SYNC, Role::Follower(follower)) if from_leader => {
                self.repair.hear_of(header.slot);
                follower.no_ops.decide(header.slot, header.mark, ledger);
            }
            (Kind::HEARTBEAT, Role::Follower(_)) if from_leader => self.repair.hear_of(header.slot),
            _ => return Err(Reject::Forbidden),
        }
        Ok(())
    }
}

impl Node for Replica {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let header = &frame.header;
        match header.kind {
            Kind::ORDERED => {
                self.repair.hear_of(header.slot);
                let bundle = Bundle::parse_from(frame.client()?, frame.body, &self.group)?;
                self.batch.add(&bundle);
                self.store(header.slot, header.time, &bundle, sink);
                Ok(())
            }
            Kind::ENTRIES
            | Kind::FETCH
            | Kind::PREPARE
            | Kind::GAP
            | Kind::SYNC
            | Kind::HEARTBEAT => self.on_peer(frame, sink),
            _ => self.ledger.on_frame(frame, sink),
        }
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let Self { group, me, view, ledger, repair, batch, role } = self;
        batch.count(sink);
        let fetch = Header { view: *view, ..Header::new(Kind::FETCH, Slot(0)) };
        match role {
            Role::Leader(leader) => {
                if let Some(hole) = repair.poll(ledger, NodeId::REPLICAS, fetch, sink) {
                    leader.give_up(hole, *view, ledger, sink);
                }
                leader.on_turn(*me, *view, ledger, sink);
            }
            Role::Follower(follower) => {
                let leader = group.leader(*view).into();
                repair.poll(ledger, leader, fetch, sink);
                if let Some(no_op) = follower.no_ops.poll(ledger, sink) {
                    sink.send(leader, Header { slot: no_op, mark: no_op, ..fetch }, &[]);
                    sink.count(Count::Repairs, 1);
                }
                follower.on_turn(group, *view, ledger, sink);
            }
        }
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.ledger.fingerprint()
    }
}

impl Leader {
    fn last_no_op(&self) -> Slot {
        self.no_ops[self.no_ops.len() - 1]
    }

    /// It names no later no-op than it must, since a follower with a full log cannot reach that one.
    fn sync(&self, view: View) -> Header {
        let covered = self.no_ops.partition_point(|&no_op| no_op <= self.synced);
        let mark = self.no_ops[covered.saturating_sub(1)];
        Header { view, mark, ..Header::new(Kind::SYNC, self.synced) }
    }

    /// A follower's log is the leader's up to the first no-op that it has not applied.
    fn on_vote(&mut self, follower: ReplicaId, vote: &Header, sink: &mut Sink<'_>) {
        let applied = self.no_ops.partition_point(|&no_op| no_op <= vote.mark);
        let missed = self.no_ops.get(applied).copied().filter(|&no_op| no_op <= vote.slot);
        self.tally.raise(follower, missed.map_or(vote.slot, |no_op| no_op - 1));
        if let Some(slot) = missed {
            self.send_gaps(follower.into(), &Header { slot, mark: vote.slot, ..*vote }, sink);
        }
        if missed.is_some() || vote.flags.has(Flags::AGAIN) {
            sink.send(follower, self.sync(vote.view), &[]);
        }
    }

    /// Makes the first hole a no-op.
    fn give_up(&mut self, hole: Slot, view: View, ledger: &mut Ledger, sink: &mut Sink<'_>) {
        ledger.cancel(hole, sink);
        // A follower that voted past the hole holds a request there.
        self.tally.cap(hole - 1);
        self.no_ops.push_back(hole);
        self.send_gaps(
            NodeId::REPLICAS,
            &Header { view, mark: hole, ..Header::new(Kind::FETCH, hole) },
            sink,
        );
        sink.wake_at(sink.now());
    }

    /// Sends the no-ops among the slots that a fetch asks for.
    fn send_gaps(&self, to: NodeId, asked: &Header, sink: &mut Sink<'_>) {
        let first = self.no_ops.partition_point(|&no_op| no_op < asked.slot).max(1);
        let chained = self.no_ops.range(first..).zip(self.no_ops.range(first - 1..));
        for (&no_op, &previous) in
            chained.take_while(|(no_op, _)| **no_op <= asked.mark).take(REPAIR_REACH as usize)
        {
            sink.send(
                to,
                Header { view: asked.view, mark: previous, ..Header::new(Kind::GAP, no_op) },
                &[],
            );
        }
    }

    #[inline]
    fn on_turn(&mut self, me: ReplicaId, view: View, ledger: &mut Ledger, sink: &mut Sink<'_>) {
        let held = ledger.log().held();
        self.tally.raise(me, held);
        // Followers can be ahead of the leader, whose holes may yet become no-ops.
        let agreed = self.tally.reached().min(held);
        ledger.decide(agreed);
        let gaps_are_agreed = ledger.decided() >= self.last_no_op();
        ledger.advance(
            if gaps_are_agreed { held } else { Slot(0) },
            Voice { view, ..Voice::default() },
            sink,
        );

        if std::mem::replace(&mut self.held, held) != held {
            self.heartbeat.reset();
        }
        let is_quiet = sink.expired(&mut self.heartbeat);
        if is_quiet {
            sink.send(NodeId::REPLICAS, Header { view, ..Header::new(Kind::HEARTBEAT, held) }, &[]);
        }
        if is_quiet || agreed > self.synced {
            self.synced = self.synced.max(agreed);
            sink.send(NodeId::REPLICAS, self.sync(view), &[]);
        }
        while self.no_ops.get(1).is_some_and(|&second| second <= ledger.log().base()) {
            self.no_ops.pop_front();
        }
    }
}

impl Follower {
    #[inline]
    fn on_turn(&mut self, group: &Group, view: View, ledger: &mut Ledger, sink: &mut Sink<'_>) {
        let held = ledger.log().held();
        let reported = std::mem::replace(&mut self.reported, held);
        if ledger.speculates() {
            for slot in reported.max(ledger.log().base()).through(held) {
                if let Some(bundle) =
                    ledger.log().get(slot).and_then(|entry| Bundle::parse(entry.bundle, group).ok())
                {
                    sink.send(
                        bundle.client(),
                        Header { view, ..Header::new(Kind::HOLDING, slot) },
                        &[],
                    );
                }
            }
        }

        let last_no_op = self.no_ops.last();
        if std::mem::replace(&mut self.gap, last_no_op) != last_no_op {
            self.pace.forget();
        }
        let urgent = ledger.is_urgent() || last_no_op > ledger.decided();
        if let Some(flags) = self.pace.poll(held, ledger.decided(), urgent, sink) {
            let vote = Header { flags, view, mark: last_no_op, ..Header::new(Kind::PREPARE, held) };
            sink.send(group.leader(view), vote, &[]);
        }
        ledger.advance(Slot(0), Voice { silent: true, ..Voice::default() }, sink);
    }
}
