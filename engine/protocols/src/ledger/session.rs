//! One client's replicated state: its requests put back in order and together, and its replies.
//!
//! The buffers only grow at the back, and the [`Cursors`] say which parts count. So undoing a slot
//! restores the cursors and cuts the back off, and the front is freed once a slot is final.

use std::collections::BTreeMap;
use std::ops::Range;

use chelate_core::wire::messages::{self, Message};
use chelate_core::wire::{Bundle, SessionId};
use chelate_core::{Limits, Output, Slot, Tape};

use super::encoding::{Reader, Writer};

/// All of a session that a slot can change, apart from what it appends.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursors {
    session: SessionId,
    next_bundle: u64,
    parked_bytes: usize,
    /// The part of the request stream that has arrived in order and has not run.
    input_start: u64,
    input_end: u64,
    /// The number on the tape of this session's first reply frame, of the first that the client
    /// has not acknowledged, and of the next to be made.
    reply_origin: u64,
    reply_acknowledged: u64,
    pub reply_end: u64,
    reply_bytes: usize,
}

/// The label of a cached reply frame.
#[derive(Clone, Copy)]
pub(super) struct Made {
    pub slot: Slot,
    pub replies: u16,
    /// Not replicated: this replica is to send the frame again when its slot is final.
    pub owed: bool,
}

/// What became of a bundle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Taken {
    /// It was next in order.
    InOrder,
    /// It waits for an earlier one.
    Parked,
    /// It was seen before, or is beyond the session's limits. Only its acknowledgement counts.
    Ignored,
    /// It belongs to a session that has been replaced.
    Superseded,
}

#[derive(Default)]
pub(super) struct Session {
    pub at: Cursors,
    /// The latest slot that changed the session, or a later one that was undone.
    pub touched: Slot,
    pub replies: Tape<Made>,
    input: Vec<u8>,
    input_origin: u64,
    parked: BTreeMap<(SessionId, u64), Vec<u8>>,
}

impl Session {
    pub fn id(&self) -> SessionId {
        self.at.session
    }

    /// Takes a bundle, and calls `run` for each request that can now run, which appends its reply
    /// to `out`. Requests wait while the client leaves too many replies unacknowledged.
    #[inline]
    pub fn take(
        &mut self,
        bundle: &Bundle<'_>,
        limits: &Limits,
        frame_capacity: usize,
        out: &mut Vec<u8>,
        mut run: impl FnMut(&[u8], &mut Output<'_>),
    ) -> Taken {
        let session = SessionId(bundle.head.session.get());
        if session < self.at.session {
            return Taken::Superseded;
        }
        if session > self.at.session {
            self.restart(session);
        }
        self.acknowledge(bundle.head.acknowledged.get());

        let frames_left =
            limits.session_frames.saturating_sub(self.at.reply_end - self.at.reply_acknowledged);
        let room = limits
            .session_bytes
            .saturating_sub(self.at.reply_bytes)
            .min(frames_left as usize * frame_capacity);
        let mut run_all = |stream: &mut &[u8]| {
            while out.len() < room {
                match messages::next(stream) {
                    Some(Message::Whole(request)) => {
                        messages::append(out, |reply| run(request, reply))
                    }
                    // No client of ours sends this, and it gets no reply.
                    Some(Message::TooLarge) => {}
                    None => break,
                }
            }
        };

        let taken = self.place(bundle, limits);
        if taken == Taken::InOrder {
            let mut stream = bundle.stream;
            if self.at.input_start == self.at.input_end {
                run_all(&mut stream);
            }
            messages::extend(&mut self.input, stream);
            self.at.next_bundle += 1;
            while let Some(stream) = self.parked.get(&(session, self.at.next_bundle)) {
                self.input.extend_from_slice(stream);
                self.at.parked_bytes -= stream.len();
                self.at.next_bundle += 1;
            }
            self.at.input_end = self.input_origin + self.input.len() as u64;
        }
        let mut waiting = self.waiting();
        run_all(&mut waiting);
        self.at.input_start = self.at.input_end - waiting.len() as u64;
        taken
    }

    /// Caches a reply frame, and returns its number.
    #[inline]
    pub fn cache(&mut self, made: Made, stream: &[u8]) -> u64 {
        self.at.reply_end = self.replies.push(made, &[stream]) + 1;
        self.at.reply_bytes += stream.len();
        self.at.reply_end - 1 - self.at.reply_origin
    }

    /// Where on the tape the unacknowledged reply frame with this number is.
    pub fn reply_record(&self, number: u64) -> Option<u64> {
        let record = self.at.reply_origin.checked_add(number)?;
        self.unacknowledged().contains(&record).then_some(record)
    }

    /// The number of the reply frame at this place on the tape, if it is unacknowledged.
    pub fn reply_number(&self, record: u64) -> Option<u64> {
        self.unacknowledged().contains(&record).then(|| record - self.at.reply_origin)
    }

    /// Whether a parked bundle waits for an earlier one.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.at.parked_bytes > 0
    }

    /// The runs of bundles that parked ones wait for, in order.
    pub fn holes(&self) -> impl Iterator<Item = Range<u64>> {
        let mut next = self.at.next_bundle;
        let gaps =
            self.parked().map(move |(number, _)| std::mem::replace(&mut next, number + 1)..number);
        gaps.filter(|hole| !hole.is_empty())
    }

    /// The run of missing bundles that ends at the parked one with this number.
    pub fn hole_before(&self, number: u64) -> Range<u64> {
        let Cursors { session, next_bundle, .. } = self.at;
        let before = self.parked.range((session, next_bundle)..(session, number)).next_back();
        before.map_or(next_bundle, |(&(_, parked), _)| parked + 1)..number
    }

    /// Reverses the latest slot that changed the session, given the cursors from before it and the
    /// number of the bundle that it parked.
    pub fn undo(&mut self, before: Cursors, parked: Option<u64>) {
        if let Some(number) = parked {
            self.parked.remove(&(self.at.session, number));
        }
        self.input.truncate((before.input_end - self.input_origin) as usize);
        self.replies.truncate(before.reply_end);
        self.at = before;
    }

    /// Frees what cursors that can no longer be undone have passed.
    #[inline]
    pub fn release(&mut self, settled: Cursors) {
        self.replies.trim(settled.reply_acknowledged);
        while let Some(oldest) = self.parked.first_entry()
            && *oldest.key() < (settled.session, settled.next_bundle)
        {
            oldest.remove();
        }
        // Moving the rest down only when it is the smaller part keeps the cost linear.
        let passed = settled.input_start.saturating_sub(self.input_origin) as usize;
        if passed > 0 && 2 * passed >= self.input.len() {
            self.input.drain(..passed);
            self.input_origin = settled.input_start;
        }
    }

    /// Writes what counts, which is the same on every replica.
    pub fn encode(&self, out: &mut Writer<'_>) {
        out.number(self.at.session.0);
        out.number(self.at.next_bundle);
        out.bytes(self.waiting());
        out.number(self.parked().count() as u64);
        for (number, stream) in self.parked() {
            out.number(number);
            out.bytes(stream);
        }
        out.number(self.at.reply_acknowledged - self.at.reply_origin);
        out.number(self.at.reply_end - self.at.reply_acknowledged);
        for (made, stream) in self.replies.since(self.at.reply_acknowledged) {
            out.number(made.slot.0);
            out.number(made.replies.into());
            out.bytes(stream);
        }
    }

    pub fn decode(from: &mut Reader<'_>) -> Option<Self> {
        let mut session = Self::default();
        session.at.session = SessionId(from.number()?);
        session.at.next_bundle = from.number()?;
        session.input = from.bytes()?.into();
        session.at.input_end = session.input.len() as u64;
        for _ in 0..from.number()? {
            let (number, stream) = (from.number()?, from.bytes()?);
            session.park(number, stream);
        }
        let acknowledged = from.number()?;
        session.replies = Tape::starting_at(acknowledged);
        (session.at.reply_acknowledged, session.at.reply_end) = (acknowledged, acknowledged);
        for _ in 0..from.number()? {
            let made =
                Made { slot: Slot(from.number()?), replies: from.number()? as u16, owed: false };
            session.cache(made, from.bytes()?);
        }
        Some(session)
    }

    #[inline]
    fn place(&mut self, bundle: &Bundle<'_>, limits: &Limits) -> Taken {
        let number = bundle.head.number.get();
        let stored = self.waiting().len() + self.at.parked_bytes;
        match number.checked_sub(self.at.next_bundle) {
            // A client keeps its unfinished requests within this limit itself.
            _ if stored + bundle.stream.len() > limits.session_bytes => Taken::Ignored,
            Some(0) => Taken::InOrder,
            Some(ahead)
                if ahead < limits.session_frames
                    && !self.parked.contains_key(&(self.id(), number)) =>
            {
                self.park(number, bundle.stream);
                Taken::Parked
            }
            _ => Taken::Ignored,
        }
    }

    fn park(&mut self, number: u64, stream: &[u8]) {
        self.parked.insert((self.id(), number), stream.into());
        self.at.parked_bytes += stream.len();
    }

    #[cold]
    fn restart(&mut self, session: SessionId) {
        let Cursors { input_end, reply_end, .. } = self.at;
        self.at = Cursors {
            session,
            input_start: input_end,
            input_end,
            reply_origin: reply_end,
            reply_acknowledged: reply_end,
            reply_end,
            ..Cursors::default()
        };
    }

    #[inline]
    fn acknowledge(&mut self, number: u64) {
        let record = self.at.reply_origin.saturating_add(number).min(self.at.reply_end);
        while self.at.reply_acknowledged < record {
            let (_, stream) =
                self.replies.get(self.at.reply_acknowledged).expect("it is unacknowledged");
            self.at.reply_bytes -= stream.len();
            self.at.reply_acknowledged += 1;
        }
    }

    fn unacknowledged(&self) -> Range<u64> {
        self.at.reply_acknowledged..self.at.reply_end
    }

    #[inline]
    fn waiting(&self) -> &[u8] {
        &self.input[(self.at.input_start - self.input_origin) as usize..]
    }

    fn parked(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let waiting = self.parked.range((self.id(), self.at.next_bundle)..);
        waiting.map(|(&(_, number), stream)| (number, stream.as_slice()))
    }
}
