//! The client of every protocol.
//!
//! A session is two byte streams. Requests go out in numbered bundles, and replies come back in
//! numbered frames that every replica cuts alike. A protocol only says who orders bundles and how
//! many matching frames make a reply safe.
//!
//! Loss is repaired a frame at a time. Replicas report bundles that they lack, and the client
//! recalls reply frames that later ones have overtaken. When all is quiet for too long it does
//! both blindly: it recalls the next frames and sends its newest bundle again.

mod replies;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use chelate_core::wire::messages::Message;
use chelate_core::wire::{
    BundleHead, Flags, Frame, Header, Kind, ReplyBody, SessionId, numbers, take,
};
use chelate_core::{
    Backoff, ClientId, Count, Group, NodeId, Quorums, Reject, ReplicaSet, Route, Sink, Slot, Time,
    View,
};
use replies::Replies;
use requests::Requests;
use zerocopy::IntoBytes;
use zerocopy::big_endian::U64;

/// The most reply frames that one recall names.
pub(crate) const MOST_RECALLED: usize = 64;

/// How many matching reply frames make a reply safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acceptance {
    /// Of those sent before the slot is prepared or final, if the protocol has such.
    pub speculative: Option<usize>,
    /// Of those marked as prepared, if the protocol has such.
    pub prepared: Option<usize>,
    /// Of those marked as final.
    pub settled: usize,
    /// If not zero, a speculative reply counts only from the leader, and only once this many
    /// followers hold its slot.
    pub holders: usize,
}

impl Acceptance {
    /// Only final replies count, and one of them must be truthful.
    pub fn when_final(quorums: Quorums) -> Self {
        Self { speculative: None, prepared: None, settled: quorums.witness(), holders: 0 }
    }
}

/// A request's place among those that its client has submitted, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Why a request was not taken. It has certainly not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubmitError {
    /// It is over the limit.
    #[error("a request of {len} bytes is over the limit of {most}; split it")]
    TooLarge {
        /// Its length.
        len: usize,
        /// The limit.
        most: usize,
    },
    /// The session holds all the unfinished requests that it can.
    #[error("the session is full; submit again when a request has finished")]
    Full,
    /// A later session of this client has started.
    #[error("a later session has taken this client's identity; give each client its own")]
    Superseded,
}

/// Why a request that was taken has no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// It ran, once.
    #[error("the request ran, but its reply is over the limit of 1 MiB")]
    ReplyTooLarge,
    /// It ran once or not at all.
    #[error(
        "a later session has taken this client's identity; the request may or may not have run"
    )]
    Superseded,
}

/// A request's reply, or why it has none.
pub type Outcome<'a> = Result<&'a [u8], RequestError>;

/// One session. Its requests run exactly once, and run and finish in the order of submission.
///
/// A [`Node`](chelate_core::Node) that wants to use a service holds one, and passes its frames and
/// turns on.
pub struct Client {
    group: Arc<Group>,
    session: SessionId,
    view: View,
    leader_speaks: bool,
    requests: Requests,
    replies: Replies,
    /// What the last bundle sent acknowledged, in frames and in bytes.
    acknowledged: (u64, u64),
    recalled: u64,
    /// What had been accepted at the last turn.
    progress: u64,
    round_trip: Duration,
    /// Bundles sent before this may have waited for a repair, so they say nothing of the round trip.
    troubled: Time,
    silence: Backoff,
    refused: bool,
    pause: Backoff,
    superseded_at: ReplicaSet,
}

impl Client {
    /// A new session, whose id must be higher than any that this client has had.
    pub fn new(
        group: &Arc<Group>,
        me: ClientId,
        session: SessionId,
        acceptance: Acceptance,
    ) -> Self {
        Self {
            group: group.clone(),
            session,
            view: View(0),
            leader_speaks: acceptance.holders > 0,
            requests: Requests::new(group.clone(), me, session),
            replies: Replies::new(group, acceptance),
            acknowledged: (0, 0),
            recalled: 0,
            progress: 0,
            round_trip: Duration::ZERO,
            troubled: Time(0),
            silence: Backoff::new(group.limits.retry * 2),
            refused: false,
            pause: Backoff::new(group.limits.retry / 2),
            superseded_at: ReplicaSet::default(),
        }
    }

    /// Takes a request. It goes out at the next [`on_turn`](Self::on_turn).
    #[inline]
    pub fn submit(&mut self, request: &[u8]) -> Result<Ticket, SubmitError> {
        if self.is_superseded() {
            Err(SubmitError::Superseded)
        } else {
            self.requests.submit(request)
        }
    }

    /// How many requests have not finished.
    #[inline]
    pub fn in_flight(&self) -> usize {
        let unfinished = self.requests.unfinished();
        (unfinished.end - unfinished.start) as usize
    }

    /// Takes a frame, and calls `finished` for each request that it finishes.
    #[inline]
    pub fn on_frame(
        &mut self,
        frame: &Frame<'_>,
        sink: &mut Sink<'_>,
        mut finished: impl FnMut(Ticket, Outcome<'_>),
    ) -> Result<(), Reject> {
        let header = &frame.header;
        let from_leader = header.from == self.group.leader(header.view).into();
        let mut deliver = |message: Message<'_>| match (self.requests.finish(), message) {
            (Some(ticket), Message::Whole(reply)) => finished(ticket, Ok(reply)),
            (Some(ticket), Message::TooLarge) => finished(ticket, Err(RequestError::ReplyTooLarge)),
            (None, _) => {}
        };
        match header.kind {
            Kind::REPLY => {
                let (replica, body) = (frame.replica()?, ReplyBody::parse(frame.body)?);
                if self.leader_speaks && !from_leader && !header.flags.has(Flags::FINAL) {
                    return Err(Reject::Forbidden);
                }
                if body.head.session == self.session.0 {
                    self.replies.on_reply(replica, header, &body, &mut deliver);
                }
            }
            Kind::HOLDING if !from_leader && header.view == self.view => {
                self.replies.on_holding(frame.replica()?, header.slot, &mut deliver);
            }
            Kind::LACKING | Kind::SUPERSEDED => self.on_advice(frame, sink, finished)?,
            Kind::REFUSED => {
                frame.expect_from(self.orderer())?;
                let (head, _) = take::<BundleHead>(frame.body)?;
                if head.session == self.session.0 && self.requests.rewind(head) {
                    (self.refused, self.troubled) = (true, sink.now());
                    sink.count(Count::Refusals, 1);
                }
            }
            _ => return Err(Reject::Forbidden),
        }
        if let Some(sent) = self.requests.release().filter(|&sent| sent > self.troubled) {
            self.round_trip = smooth(self.round_trip, sink.now() - sent);
        }
        Ok(())
    }

    /// Sends what has been submitted, and asks again for what seems lost.
    #[inline]
    pub fn on_turn(&mut self, sink: &mut Sink<'_>) {
        let accepted @ (frames, bytes) = self.replies.accepted();
        let limits = &self.group.limits;
        if std::mem::replace(&mut self.progress, frames) != frames || self.in_flight() == 0 {
            self.silence.set_least((limits.retry * 2).max(self.round_trip * 3));
            self.silence.answered(sink.now());
            // A reset would put a refused bundle off for as long as earlier ones keep finishing.
            if self.refused { self.pause.hasten(sink.now()) } else { self.pause.reset() }
        }
        if self.in_flight() == 0 {
            return;
        }
        // The session would stop for want of an acknowledgement, and no new bundle may carry one.
        let owes_acknowledgement = 2 * (frames - self.acknowledged.0) >= limits.session_frames
            || 2 * (bytes - self.acknowledged.1) >= limits.session_bytes as u64;

        self.refused = self.refused && !sink.expired(&mut self.pause);
        if !self.refused {
            self.requests.queue_waiting(sink);
        }
        if sink.expired(&mut self.silence) {
            self.recall(frames, u64::MAX, sink);
            self.requests.probe(sink.now());
        } else if self.replies.ready() > self.recalled.max(frames) {
            self.recalled = self.recall(self.recalled, self.replies.ready(), sink);
        }
        if owes_acknowledgement && !self.requests.has_outgoing() {
            self.requests.probe(sink.now());
        }
        if self.requests.has_outgoing() {
            self.requests.send(self.orderer(), frames, sink);
            self.acknowledged = accepted;
        }
    }

    #[cold]
    fn on_advice(
        &mut self,
        frame: &Frame<'_>,
        sink: &mut Sink<'_>,
        mut finished: impl FnMut(Ticket, Outcome<'_>),
    ) -> Result<(), Reject> {
        let replica = frame.replica()?;
        let (session, holes) = numbers(frame.body)?.split_first().ok_or(Reject::Malformed)?;
        if *session != self.session.0 {
            return Ok(());
        }
        if frame.header.kind == Kind::SUPERSEDED {
            self.superseded_at.insert(replica);
        }
        while self.is_superseded()
            && let Some(ticket) = self.requests.finish()
        {
            finished(ticket, Err(RequestError::Superseded));
        }
        let witness = self.requests.serial(frame.header.mark.0 as u16);
        let guard = self.round_trip.max(self.group.limits.retry / 4);
        let mut next = 0;
        for [start, end] in holes.as_chunks().0 {
            // Holes come in order, so a liar cannot make one frame cost more than one pass.
            self.requests.resend(start.get().max(next)..end.get(), witness, guard, sink.now());
            next = next.max(end.get());
        }
        self.troubled = sink.now();
        Ok(())
    }

    /// Recalls frames from `first` and before `end` that lack a quorum. Returns where it stopped.
    #[cold]
    fn recall(&mut self, first: u64, end: u64, sink: &mut Sink<'_>) -> u64 {
        let lacking = self.replies.lacking(first).take_while(|&number| number < end);
        let wanted: ArrayVec<U64, MOST_RECALLED> =
            lacking.take(MOST_RECALLED).map(U64::new).collect();
        if !wanted.is_empty() {
            let body = [&self.session.0.to_be_bytes(), wanted.as_bytes()];
            sink.send(NodeId::REPLICAS, Header::new(Kind::RECALL, Slot(0)), &body);
            self.troubled = sink.now();
        }
        if wanted.is_full() { wanted[MOST_RECALLED - 1].get() + 1 } else { end }
    }

    #[inline]
    fn is_superseded(&self) -> bool {
        !self.superseded_at.is_empty() && self.superseded_at.len() >= self.group.quorums.witness()
    }

    #[inline]
    fn orderer(&self) -> NodeId {
        match self.group.links.route {
            Route::Sequenced => NodeId::SWITCH,
            _ => self.group.leader(self.view).into(),
        }
    }
}

/// Moves an average an eighth of the way to a sample. One long pause must not blunt the timers.
#[inline]
fn smooth(average: Duration, sample: Duration) -> Duration {
    let nanos = |span: Duration| span.min(Backoff::LONGEST).as_nanos() as u64;
    Duration::from_nanos((7 * nanos(average) + nanos(sample)) / 8)
}
