//! When to send a cumulative vote.

use std::time::Duration;

use chelate_core::wire::Flags;
use chelate_core::{Backoff, Limits, Sink, Slot, Time};

/// Sends an urgent vote at once, lets others linger so that one covers many slots, and repeats a
/// vote that goes unanswered.
pub struct Pace {
    linger: Duration,
    told: Slot,
    due: Time,
    answered: Slot,
    unanswered: Backoff,
}

impl Pace {
    /// Nothing told yet.
    pub fn new(limits: &Limits) -> Self {
        let unanswered = Backoff::new(limits.retry);
        Self {
            linger: limits.retry / 4,
            told: Slot(0),
            due: Time::NEVER,
            answered: Slot(0),
            unanswered,
        }
    }

    /// Makes the next position count as new, whatever was told before.
    pub fn forget(&mut self) {
        self.told = Slot(0);
    }

    /// The flags of the vote for `position` to send now, if one is due. Votes up to `answered` have
    /// had their effect.
    #[inline]
    pub fn poll(
        &mut self,
        position: Slot,
        answered: Slot,
        urgent: bool,
        sink: &mut Sink<'_>,
    ) -> Option<Flags> {
        if answered > self.answered || self.told <= answered {
            self.answered = answered;
            self.unanswered.answered(sink.now());
        }
        if position > self.told {
            self.due = self.due.min(sink.now() + self.linger);
        }
        let is_new = position > self.told && (urgent || sink.now() >= self.due);
        if is_new {
            (self.told, self.due) = (position, Time::NEVER);
        } else if position > self.told {
            sink.wake_at(self.due);
        }
        let again = self.told > answered && sink.expired(&mut self.unanswered);
        (is_new || again).then_some(Flags::AGAIN.when(again))
    }
}
