//! The execute element: runs slots in order, exactly once, and takes back those that are cancelled.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use chelate_core::wire::{
    Bundle, Entry, Flags, Frame, Header, Kind, ReplyBody, ReplyHead, SessionId, numbers,
};
use chelate_core::{ClientId, Context, Group, Reject, Service, Sink, Slot, Time};
use zerocopy::IntoBytes;
use zerocopy::big_endian::U64;

use super::encoding::{Reader, Writer};
use super::log::cost;
use super::session::{Cursors, Made, Session, Taken};
use crate::client::MOST_RECALLED;

const MOST_HOLES_REPORTED: usize = 64;
/// While a session lacks a bundle, it says so again each time it has parked this many more.
const REMIND_EVERY: u64 = 32;

/// The replicated state outside the sessions and the state machine.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub slot: Slot,
    pub time: Time,
    pub last_no_op: Slot,
    pub requests: u64,
    pub log_bytes: u64,
}

/// What it takes to undo one slot.
struct Step {
    before: Totals,
    commands: usize,
    session: Option<Change>,
}

struct Change {
    client: ClientId,
    before: Cursors,
    parked: Option<u64>,
}

pub(super) struct Executor {
    group: Arc<Group>,
    pub service: Service,
    pub totals: Totals,
    sessions: Vec<Session>,
    /// One for each slot that has run and is not final.
    steps: VecDeque<Step>,
    replies: Vec<u8>,
    /// No reply after this slot is owed.
    pub owed_through: Slot,
}

impl Executor {
    pub fn new(group: Arc<Group>, service: Service) -> Self {
        let sessions = group.clients().map(|_| Session::default()).collect();
        let (steps, replies) = (VecDeque::new(), Vec::new());
        Self {
            group,
            service,
            totals: Totals::default(),
            sessions,
            steps,
            replies,
            owed_through: Slot(0),
        }
    }

    /// The totals as of the last slot that has run and is final.
    #[inline]
    pub fn settled(&self) -> &Totals {
        self.steps.front().map_or(&self.totals, |step| &step.before)
    }

    /// Runs the next slot. Its replies go out under `stamp`, if there is one, and are cached anyway.
    #[inline]
    pub fn run(
        &mut self,
        entry: Entry<'_>,
        is_final: bool,
        stamp: Option<Header>,
        sink: &mut Sink<'_>,
    ) {
        assert!(!is_final || self.steps.is_empty(), "a final slot follows only final ones");
        let before = self.totals;
        self.totals.slot = before.slot + 1;
        self.totals.time = before.time.max(entry.time);
        self.totals.log_bytes += cost(&entry);
        let session = if entry.is_no_op() {
            self.totals.last_no_op = self.totals.slot;
            None
        } else {
            let bundle =
                Bundle::parse(entry.bundle, &self.group).expect("the log holds sound bundles");
            Some(self.run_bundle(&bundle, is_final, stamp, sink))
        };
        if !is_final {
            let commands = (self.totals.requests - before.requests) as usize;
            self.steps.push_back(Step { before, commands, session });
        }
    }

    #[inline]
    fn run_bundle(
        &mut self,
        bundle: &Bundle<'_>,
        is_final: bool,
        stamp: Option<Header>,
        sink: &mut Sink<'_>,
    ) -> Change {
        let (client, number) = (bundle.client(), bundle.head.number.get());
        let session = &mut self.sessions[client.index()];
        let before = session.at;
        let context = Context { slot: self.totals.slot, time: self.totals.time };
        let capacity = ReplyBody::capacity(&self.group);

        self.replies.clear();
        let mut commands = 0;
        let taken = session.take(
            bundle,
            &self.group.limits,
            capacity,
            &mut self.replies,
            |request, reply| {
                self.service.run(request, context, is_final, reply);
                commands += 1;
            },
        );
        self.totals.requests += commands;
        session.touched = context.slot;

        let frames =
            if self.replies.len() <= capacity { 1 } else { self.replies.len().div_ceil(capacity) };
        let replies = commands.div_ceil(frames as u64).try_into().unwrap_or(u16::MAX);
        for stream in self.replies.chunks(capacity) {
            let made = Made { slot: context.slot, replies, owed: false };
            let number = session.cache(made, stream);
            if let Some(stamp) = stamp {
                send_reply(client, session.id(), number, &made, stream, stamp, sink);
            }
        }
        if stamp.is_some() && (taken != Taken::InOrder || session.is_waiting()) {
            advise(session, bundle, taken, sink);
        }
        if is_final {
            session.release(session.at);
        }
        Change { client, before, parked: (taken == Taken::Parked).then_some(number) }
    }

    /// Drops the undo records up to a slot that is now final, and sends the replies that are owed.
    #[inline]
    pub fn finalize(&mut self, last: Slot, sink: &mut Sink<'_>) {
        if self.owed_through > self.settled().slot {
            self.repay(self.settled().slot, last, final_stamp(), sink);
        }
        let mut commands = 0;
        while let Some(step) = self.steps.pop_front_if(|step| step.before.slot < last) {
            commands += step.commands;
            if let Some(change) = step.session {
                let session = &mut self.sessions[change.client.index()];
                session.release(if session.touched <= step.before.slot + 1 {
                    session.at
                } else {
                    change.before
                });
            }
        }
        self.service.forget(commands);
    }

    /// Undoes every slot after `last`, which must not be before the last final one.
    pub fn roll_back(&mut self, last: Slot) {
        while self.totals.slot > last {
            let step = self.steps.pop_back().expect("a final slot is never undone");
            self.service.undo(step.commands);
            if let Some(change) = step.session {
                self.sessions[change.client.index()].undo(change.before, change.parked);
            }
            self.totals = step.before;
        }
    }

    /// Marks every reply that is not final, to be sent again when it is.
    pub fn owe_all(&mut self) {
        self.visit_replies(self.settled().slot, self.totals.slot, |_, _, _, made, _| {
            made.owed = true
        });
        self.owed_through = self.totals.slot;
    }

    /// Sends, under `stamp`, the owed replies of the slots after `after` and up to `last`.
    pub fn repay(&mut self, after: Slot, last: Slot, stamp: Header, sink: &mut Sink<'_>) {
        self.visit_replies(
            after,
            last.min(self.owed_through),
            |client, session, number, made, stream| {
                if made.owed {
                    send_reply(client, session, number, made, stream, stamp, sink);
                }
            },
        );
    }

    /// Sends the recalled replies that are final, and owes the others.
    pub fn on_recall(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let client = frame.client()?;
        let (id, wanted) = numbers(frame.body)?.split_first().ok_or(Reject::Malformed)?;
        let (id, settled) = (SessionId(id.get()), self.settled().slot);
        let session = &mut self.sessions[client.index()];
        if id != session.id() {
            return Ok(());
        }
        for number in wanted.iter().take(MOST_RECALLED).map(|number| number.get()) {
            let record = session.reply_record(number);
            let Some((made, stream)) = record.and_then(|record| session.replies.get_mut(record))
            else {
                continue;
            };
            if made.slot <= settled {
                send_reply(client, id, number, made, stream, final_stamp(), sink);
            } else {
                made.owed = true;
                self.owed_through = self.owed_through.max(made.slot);
            }
        }
        Ok(())
    }

    /// Writes the totals and the sessions.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut out = Writer(out);
        let Totals { slot, time, last_no_op, requests, log_bytes } = self.totals;
        for number in [slot.0, time.0, last_no_op.0, requests, log_bytes] {
            out.number(number);
        }
        for session in &self.sessions {
            session.encode(&mut out);
        }
    }

    /// Replaces all state with what [`encode`](Self::encode) and then the state machine wrote at
    /// this slot, or else changes nothing.
    pub fn restore(&mut self, slot: Slot, snapshot: &[u8]) -> Option<()> {
        assert!(self.steps.is_empty(), "speculation is undone before a restore");
        let mut from = Reader(snapshot);
        let totals = Totals {
            slot: Some(Slot(from.number()?)).filter(|&taken| taken == slot)?,
            time: Time(from.number()?),
            last_no_op: Slot(from.number()?),
            requests: from.number()?,
            log_bytes: from.number()?,
        };
        let sessions =
            self.group.clients().map(|_| Session::decode(&mut from)).collect::<Option<_>>()?;
        self.service.machine().restore(from.0).ok()?;
        (self.totals, self.sessions) = (totals, sessions);
        Some(())
    }

    /// Visits the unacknowledged replies of slots that are not final.
    fn visit_replies(
        &mut self,
        after: Slot,
        last: Slot,
        mut visit: impl FnMut(ClientId, SessionId, u64, &mut Made, &[u8]),
    ) {
        let skipped = after.0.saturating_sub(self.settled().slot.0) as usize;
        for step in self.steps.iter().skip(skipped).take_while(|step| step.before.slot < last) {
            let Some(change) = &step.session else { continue };
            let session = &mut self.sessions[change.client.index()];
            for record in change.before.reply_end.. {
                let (id, number) = (session.id(), session.reply_number(record));
                let reply = session.replies.get_mut(record);
                let Some((made, stream)) =
                    reply.filter(|(made, _)| made.slot == step.before.slot + 1)
                else {
                    break;
                };
                if let Some(number) = number {
                    visit(change.client, id, number, made, stream);
                }
            }
        }
    }
}

/// The header of a reply whose slot is final. It is the same from every replica, in every view.
pub(super) fn final_stamp() -> Header {
    Header { flags: Flags::FINAL, ..Header::new(Kind::REPLY, Slot(0)) }
}

#[inline]
fn send_reply(
    client: ClientId,
    session: SessionId,
    number: u64,
    made: &Made,
    stream: &[u8],
    stamp: Header,
    sink: &mut Sink<'_>,
) {
    let head = ReplyHead { session: session.0.into(), number: number.into() };
    sink.send(
        client,
        Header { slot: made.slot, requests: made.replies, ..stamp },
        &[head.as_bytes(), stream],
    );
}

/// Tells the client why its session cannot go on. These are hints, and prove nothing.
#[cold]
fn advise(session: &Session, bundle: &Bundle<'_>, taken: Taken, sink: &mut Sink<'_>) {
    let number = bundle.head.number.get();
    let mut body: ArrayVec<U64, { 1 + 2 * MOST_HOLES_REPORTED }> =
        [bundle.head.session].into_iter().collect();
    let mut report = |hole: Range<u64>| {
        if !hole.is_empty() {
            body.extend([hole.start.into(), hole.end.into()]);
        }
    };
    match taken {
        Taken::Superseded => {
            return sink.send(
                bundle.client(),
                Header::new(Kind::SUPERSEDED, Slot(0)),
                &[body.as_bytes()],
            );
        }
        Taken::InOrder => session.holes().take(1).for_each(report),
        Taken::Parked => {
            session.holes().take(number.is_multiple_of(REMIND_EVERY).into()).for_each(&mut report);
            report(session.hole_before(number));
        }
        // A client that hears nothing sends its newest bundle again, to learn this.
        Taken::Ignored => session.holes().take(MOST_HOLES_REPORTED).for_each(report),
    }
    if body.len() > 1 {
        let mark = Slot(bundle.head.serial.get().into());
        sink.send(
            bundle.client(),
            Header { mark, ..Header::new(Kind::LACKING, Slot(0)) },
            &[body.as_bytes()],
        );
    }
}
