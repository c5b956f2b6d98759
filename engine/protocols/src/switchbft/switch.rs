//! SwitchBFT's rules in the switch.
//!
//! Each frame makes one pass over the state, in the order of [`Switch`]'s fields, and no step
//! writes an earlier field. A Tofino can do no more, so its program can follow this file.

use std::sync::Arc;

use chelate_core::wire::{Flags, Frame, Header, Kind};
use chelate_core::{Digest, Group, Node, NodeId, Reject, ReplicaId, Sink, Slot, Time};

use crate::elements::{Sequencer, refuse};
use crate::ledger::Link;

/// The software switch, which is also the reference for the Tofino program.
pub struct Switch {
    /// f+1. Where n is even it is a majority, so that a slot cannot be both final and a no-op.
    quorum: usize,
    /// The checkpoint that the window starts after.
    base: Link,
    sequencer: Sequencer,
    positions: Vec<u64>,
    last_no_op: Slot,
    rows: Vec<Row>,
}

/// What the switch keeps of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The digest that the client gave.
    pub digest: Digest,
    /// The client.
    pub sender: NodeId,
    /// When it was ordered.
    pub time: Time,
    /// If the slot is a no-op, the no-op before it.
    pub previous_no_op: Option<Slot>,
}

/// Where a slot is, against the window.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Trimmed,
    Within,
    Unassigned,
}

impl Node for Switch {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let header = &frame.header;
        match header.kind {
            Kind::REQUEST => self.on_request(frame, sink)?,
            Kind::REPLY if header.to.client().is_some() => {
                self.on_reply(frame.replica()?, frame, sink)
            }
            Kind::POSITION => self.on_position(frame.replica()?, header, sink),
            Kind::QUERY if header.to == NodeId::REPLICAS => {
                self.on_query(frame.replica()?, frame, sink)
            }
            Kind::SUPPLY if header.to.replica().is_some() => {
                frame.replica()?;
                self.on_supply(frame, sink);
            }
            // Rule 8.
            Kind::POLL => sink.send(
                frame.replica()?,
                self.with_last_no_op(Kind::TAIL, self.sequencer.last()),
                &[],
            ),
            Kind::ADVANCE => {
                frame.expect_from(NodeId::CONTROLLER)?;
                self.on_advance(Link { slot: header.slot, digest: header.digest }, sink);
            }
            kind if kind.is_plain() && header.to != NodeId::SWITCH => sink.forward(frame),
            _ => return Err(Reject::Forbidden),
        }
        Ok(())
    }

    fn on_turn(&mut self, _: &mut Sink<'_>) {}
}

impl Switch {
    /// A switch whose window starts after `base`. A new group's is `Link::default()`.
    pub fn new(group: &Arc<Group>, base: Link) -> Self {
        let row = Row {
            digest: Digest::default(),
            sender: NodeId::SWITCH,
            time: Time(0),
            previous_no_op: None,
        };
        Self {
            quorum: group.quorums.majority(),
            base,
            sequencer: Sequencer::after(base.slot),
            positions: vec![0; group.quorums.n],
            last_no_op: Slot(0),
            rows: vec![row; group.limits.window_slots as usize],
        }
    }

    /// The slots that have been given out and not trimmed, with their rows.
    pub fn window(&self) -> impl Iterator<Item = (Slot, Row)> {
        let slots = self.base.slot.through(self.sequencer.last());
        slots.map(|slot| (slot, self.rows[self.row_index(slot)]))
    }

    /// Each replica's position.
    pub fn positions(&self) -> &[u64] {
        &self.positions
    }

    /// The highest slot that is locked as a no-op.
    pub fn last_no_op(&self) -> Slot {
        self.last_no_op
    }

    /// Rule 1.
    #[inline]
    fn on_request(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let client = frame.client()?;
        if self.sequencer.last() >= self.base.slot + self.rows.len() as u64 {
            refuse(client, frame.body, sink);
        } else {
            let Header { slot, digest, from: sender, time, .. } =
                self.sequencer.order(frame, self.last_no_op, sink);
            *self.row(slot) = Row { digest, sender, time, previous_no_op: None };
        }
        Ok(())
    }

    /// Rules 3 and 7.
    #[inline]
    fn on_reply(&mut self, replica: ReplicaId, frame: &Frame<'_>, sink: &mut Sink<'_>) {
        let header = &frame.header;
        let is_vote = self.place(header.slot) == Place::Within;
        if is_vote {
            self.raise(replica, 2 * header.slot.0);
        }
        if header.flags.has(Flags::FINAL) || is_vote && header.mark == self.last_no_op {
            sink.forward(frame);
        }
    }

    /// Rules 6 and 7.
    fn on_position(&mut self, replica: ReplicaId, header: &Header, sink: &mut Sink<'_>) {
        let (slot, missing) = (header.slot, header.flags.has(Flags::MISSING));
        match self.place(slot) {
            Place::Unassigned => {}
            Place::Trimmed if missing => self.point_to_checkpoint(replica, sink),
            Place::Trimmed => {
                sink.send(replica, self.with_last_no_op(Kind::FINAL, self.base.slot), &[])
            }
            Place::Within if missing => {
                let lacks = 2 * slot.0 - 1;
                self.raise(replica, lacks);
                if self.has_quorum(|position| position == lacks) && slot > self.last_no_op {
                    self.row(slot).previous_no_op =
                        Some(std::mem::replace(&mut self.last_no_op, slot));
                    self.answer_for_no_op(slot, NodeId::REPLICAS, sink);
                } else {
                    self.answer_for_no_op(slot, replica.into(), sink);
                }
            }
            Place::Within => {
                self.raise(replica, 2 * slot.0);
                if self.has_quorum(|position| position >= 2 * slot.0) {
                    sink.send(NodeId::REPLICAS, self.with_last_no_op(Kind::FINAL, slot), &[]);
                }
            }
        }
    }

    /// Rule 5. One pass reads one row, so only the first slot of the run is looked up.
    fn on_query(&mut self, replica: ReplicaId, frame: &Frame<'_>, sink: &mut Sink<'_>) {
        match self.place(frame.header.slot) {
            Place::Unassigned => {}
            Place::Trimmed => self.point_to_checkpoint(replica, sink),
            Place::Within if self.answer_for_no_op(frame.header.slot, replica.into(), sink) => {}
            Place::Within => sink.forward(frame),
        }
    }

    /// Rule 5. The receiver checks the bundle against the row, as it would the original.
    fn on_supply(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) {
        let Header { slot, to, requests, .. } = frame.header;
        if self.place(slot) == Place::Within && !self.answer_for_no_op(slot, to, sink) {
            let Row { digest, sender: from, time, .. } = *self.row(slot);
            let header = Header {
                from,
                to,
                requests,
                time,
                digest,
                ..self.with_last_no_op(Kind::ORDERED, slot)
            };
            sink.deliver(header, &[frame.body]);
        }
    }

    /// The controller's write. Positions need no raising: no vote at or below the base is counted.
    fn on_advance(&mut self, checkpoint: Link, sink: &mut Sink<'_>) {
        if self.place(checkpoint.slot) == Place::Within {
            self.base = checkpoint;
        }
        sink.send(NodeId::CONTROLLER, Header::new(Kind::ADVANCE, self.base.slot), &[]);
    }

    /// Tells of the slot if it is a no-op, and returns whether it is.
    fn answer_for_no_op(&mut self, slot: Slot, to: NodeId, sink: &mut Sink<'_>) -> bool {
        let Some(previous) = self.row(slot).previous_no_op else { return false };
        sink.send(to, Header { mark: previous, ..Header::new(Kind::NO_OP, slot) }, &[]);
        true
    }

    fn point_to_checkpoint(&self, replica: ReplicaId, sink: &mut Sink<'_>) {
        sink.send(
            replica,
            Header { digest: self.base.digest, ..Header::new(Kind::TRIMMED, self.base.slot) },
            &[],
        );
    }

    fn with_last_no_op(&self, kind: Kind, slot: Slot) -> Header {
        Header { mark: self.last_no_op, ..Header::new(kind, slot) }
    }

    #[inline]
    fn place(&self, slot: Slot) -> Place {
        match slot {
            _ if slot <= self.base.slot => Place::Trimmed,
            _ if slot <= self.sequencer.last() => Place::Within,
            _ => Place::Unassigned,
        }
    }

    #[inline]
    fn raise(&mut self, replica: ReplicaId, position: u64) {
        let kept = &mut self.positions[replica.index()];
        *kept = position.max(*kept);
    }

    fn has_quorum(&self, counts: impl Fn(u64) -> bool) -> bool {
        self.positions.iter().filter(|&&position| counts(position)).count() >= self.quorum
    }

    #[inline]
    fn row(&mut self, slot: Slot) -> &mut Row {
        let index = self.row_index(slot);
        &mut self.rows[index]
    }

    #[inline]
    fn row_index(&self, slot: Slot) -> usize {
        slot.0 as usize & (self.rows.len() - 1)
    }
}
