//! Following the chain of no-ops that a switch or a leader decides.

use std::collections::BTreeMap;

use chelate_core::{Backoff, Limits, Sink, Slot};

use crate::ledger::Ledger;

/// No-ops are decided in slot order, and each names the one before it. So a replica can tell
/// whether it has missed one, and it believes that a slot is final only when it has not.
pub struct NoOps {
    applied: Slot,
    announced: Slot,
    /// No-ops that wait for an earlier one, each with the one before it.
    unlinked: BTreeMap<Slot, Slot>,
    /// A final slot, and the no-op that must be applied before that is believed.
    deferred: Option<(Slot, Slot)>,
    asked: Slot,
    timer: Backoff,
}

impl NoOps {
    /// No no-op yet.
    pub fn new(limits: &Limits) -> Self {
        Self {
            applied: Slot(0),
            announced: Slot(0),
            unlinked: BTreeMap::new(),
            deferred: None,
            asked: Slot(0),
            timer: Backoff::new(limits.retry),
        }
    }

    /// The last no-op that is in the log, with none unknown before it.
    #[inline]
    pub fn last(&self) -> Slot {
        self.applied
    }

    /// Whether every no-op that has been heard of is in the log.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.announced <= self.applied
    }

    /// Notes that this slot is a no-op.
    #[inline]
    pub fn hear_of(&mut self, no_op: Slot) {
        self.announced = self.announced.max(no_op);
    }

    /// Notes a no-op and the one before it. Applies all that now link up, and says whether any did.
    pub fn learn(
        &mut self,
        no_op: Slot,
        previous: Slot,
        ledger: &mut Ledger,
        sink: &mut Sink<'_>,
    ) -> bool {
        self.hear_of(no_op);
        if no_op > self.applied && ledger.reaches(no_op) {
            self.unlinked.insert(no_op, previous);
        }
        self.link(ledger, sink)
    }

    /// Takes the word that all up to `slot` is final, given when the last no-op was `last_no_op`.
    pub fn decide(&mut self, slot: Slot, last_no_op: Slot, ledger: &mut Ledger) {
        self.hear_of(last_no_op);
        if last_no_op <= self.applied {
            ledger.decide(slot);
        } else {
            // The oldest is kept, or a stream of new no-ops could put finality off for ever.
            self.deferred.get_or_insert((slot, last_no_op));
        }
    }

    /// Returns a no-op to ask about, when that is due.
    #[inline]
    pub fn poll(&mut self, ledger: &mut Ledger, sink: &mut Sink<'_>) -> Option<Slot> {
        // Catching up brings no-ops of its own.
        if ledger.last_settled_no_op() > self.applied {
            self.applied = ledger.last_settled_no_op();
            self.link(ledger, sink);
        }
        if self.is_complete() {
            self.timer.answered(sink.now());
            return None;
        }
        let wanted =
            self.unlinked.first_key_value().map_or(self.announced, |(_, &previous)| previous);
        let is_new = std::mem::replace(&mut self.asked, wanted) != wanted;
        if is_new {
            self.timer.answered(sink.now());
        }
        (sink.expired(&mut self.timer) || is_new).then_some(wanted)
    }

    fn link(&mut self, ledger: &mut Ledger, sink: &mut Sink<'_>) -> bool {
        let before = self.applied;
        while let Some(next) =
            self.unlinked.first_entry().filter(|next| *next.get() <= self.applied)
        {
            let (no_op, _) = next.remove_entry();
            if no_op > self.applied {
                ledger.cancel(no_op, sink);
                self.applied = no_op;
            }
        }
        if let Some((slot, _)) =
            self.deferred.take_if(|&mut (_, last_no_op)| last_no_op <= self.applied)
        {
            ledger.decide(slot);
        }
        self.applied > before
    }
}
