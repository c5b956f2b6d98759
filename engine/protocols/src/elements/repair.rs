//! Noticing holes in the log, and asking for them.

use chelate_core::wire::Header;
use chelate_core::{Backoff, Count, Limits, NodeId, Sink, Slot};

use crate::ledger::Ledger;

/// How far past its first hole a replica asks for slots, and the most that one request is given.
pub const REPAIR_REACH: u64 = 256;

/// Asks for each hole as soon as it is seen, and for all of them again while the first stays open.
pub struct Repair {
    tail: Slot,
    held: Slot,
    asked: Slot,
    /// The holes up to here have been asked for in vain.
    overdue: Slot,
    timer: Backoff,
}

impl Repair {
    /// No slot heard of yet.
    pub fn new(limits: &Limits) -> Self {
        Self {
            tail: Slot(0),
            held: Slot(0),
            asked: Slot(0),
            overdue: Slot(0),
            timer: Backoff::new(limits.retry),
        }
    }

    /// Notes that this slot has been given out.
    #[inline]
    pub fn hear_of(&mut self, slot: Slot) {
        self.tail = self.tail.max(slot);
    }

    /// Sends `ask` to `source` for each run of holes that is due, with the run in `slot` and `mark`.
    /// Returns the first hole whenever asking for it is newly found to have been in vain.
    #[inline]
    pub fn poll(
        &mut self,
        ledger: &Ledger,
        source: NodeId,
        ask: Header,
        sink: &mut Sink<'_>,
    ) -> Option<Slot> {
        let log = ledger.log();
        let first_hole = log.held() + 1;
        let moved = std::mem::replace(&mut self.held, log.held()) != log.held();
        // With a full log, the hole is of this replica's own making.
        let idle = first_hole > self.tail || !ledger.wants(first_hole);
        if moved || idle {
            self.timer.answered(sink.now());
        }
        if idle {
            self.asked = self.held;
            return None;
        }

        let expired = sink.expired(&mut self.timer);
        if expired {
            self.overdue = std::mem::replace(&mut self.asked, self.held);
        }
        let last = self.tail.min(self.held + REPAIR_REACH);
        let mut holes =
            self.asked.max(self.held).through(last).filter(|&slot| log.is_hole(slot)).peekable();
        while let Some(slot) = holes.next() {
            let mut mark = slot;
            while let Some(next) = holes.next_if_eq(&(mark + 1)) {
                mark = next;
            }
            sink.send(source, Header { slot, mark, ..ask }, &[]);
            sink.count(Count::Repairs, 1);
        }
        self.asked = last;
        ((moved || expired) && first_hole <= self.overdue).then_some(first_hole)
    }
}
