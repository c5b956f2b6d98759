//! The sending half of a client: packing requests into bundles, and keeping them until they finish.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chelate_core::wire::messages::{self, PREFIX_BYTES};
use chelate_core::wire::{Bundle, BundleHead, Header, Kind, SessionId};
use chelate_core::{
    CLIENT_TAG_BYTES, ClientId, Count, DIGEST_BLOCK, Digester, Group, MAX_MESSAGE_BYTES,
    MAX_REPLICAS, NodeId, Seal, Sink, Slot, Tape, Time,
};
use zerocopy::{FromBytes, IntoBytes};

use super::{SubmitError, Ticket};

/// With fewer bundles than this unfinished, a request never waits for others to fill its bundle.
const BACKED_UP: u64 = 128;

struct Packed {
    /// The bundle is needed until this many requests have finished.
    needed_until: u64,
    requests: u16,
    stream_len: usize,
    sent: Time,
    resent: Option<Time>,
    /// Of its latest frame.
    serial: u64,
}

pub(super) struct Requests {
    group: Arc<Group>,
    client: ClientId,
    session: SessionId,
    capacity: usize,
    /// The stream of the bundle that is being filled.
    open: Vec<u8>,
    open_requests: usize,
    /// Numbered as in the session, without tags.
    bundles: Tape<Packed>,
    /// The next bundle to send. A refusal moves it back.
    next: u64,
    never_sent: u64,
    /// The serial of the next frame.
    serial: u64,
    /// The bundles that go out in this turn.
    outgoing: Vec<u64>,
    digester: Digester,
    submitted: u64,
    finished: u64,
    unfinished_bytes: usize,
}

impl Requests {
    pub fn new(group: Arc<Group>, client: ClientId, session: SessionId) -> Self {
        let capacity = group.bundle_bytes() - size_of::<BundleHead>();
        Self {
            client,
            session,
            capacity,
            open: Vec::with_capacity(capacity),
            open_requests: 0,
            bundles: Tape::default(),
            next: 0,
            never_sent: 0,
            serial: 0,
            outgoing: Vec::new(),
            digester: Digester::new(group.hash),
            submitted: 0,
            finished: 0,
            unfinished_bytes: 0,
            group,
        }
    }

    /// The tickets of the requests that have not finished.
    #[inline]
    pub fn unfinished(&self) -> Range<u64> {
        self.finished..self.submitted
    }

    /// A request that fits a bundle is never cut, so it never waits for a second frame.
    #[inline]
    pub fn submit(&mut self, request: &[u8]) -> Result<Ticket, SubmitError> {
        let len = PREFIX_BYTES + request.len();
        let limits = &self.group.limits;
        let room = limits.session_bytes.min(limits.session_frames as usize * self.capacity);
        let most = MAX_MESSAGE_BYTES.min(room - PREFIX_BYTES);
        if request.len() > most {
            return Err(SubmitError::TooLarge { len: request.len(), most });
        }
        let fits = self.open.len() + len <= self.capacity;
        let frames = if fits {
            1
        } else {
            u64::from(!self.open.is_empty()) + len.div_ceil(self.capacity) as u64
        };
        let frames_held = self.bundles.end() - self.bundles.first();
        if self.unfinished_bytes + len > limits.session_bytes
            || frames_held + frames > limits.session_frames
        {
            return Err(SubmitError::Full);
        }

        if !fits {
            self.close();
        }
        self.submitted += 1;
        self.unfinished_bytes += len;
        self.open.extend_from_slice(&(request.len() as u32).to_be_bytes());
        let mut rest = request;
        while self.open.len() + rest.len() > self.capacity {
            let (piece, after) = rest.split_at(self.capacity - self.open.len());
            self.open.extend_from_slice(piece);
            self.close();
            rest = after;
        }
        messages::extend(&mut self.open, rest);
        self.open_requests += 1;
        if self.open_requests >= self.group.bundle {
            self.close();
        }
        Ok(Ticket(self.submitted - 1))
    }

    /// Finishes the oldest request, and returns its ticket.
    #[inline]
    pub fn finish(&mut self) -> Option<Ticket> {
        let ticket = Ticket(self.unfinished().next()?);
        self.finished += 1;
        Some(ticket)
    }

    /// Frees the bundles of finished requests. Returns when the last of them was first sent.
    #[inline]
    pub fn release(&mut self) -> Option<Time> {
        let mut sent = None;
        while let Some((packed, _)) =
            self.bundles.front().filter(|(packed, _)| packed.needed_until <= self.finished)
        {
            sent = Some(packed.sent);
            self.unfinished_bytes -= packed.stream_len;
            self.bundles.pop_front();
        }
        self.next = self.next.max(self.bundles.first());
        sent
    }

    /// The latest serial that ends in these bits.
    pub fn serial(&self, low_bits: u16) -> u64 {
        self.serial.saturating_sub(u64::from((self.serial as u16).wrapping_sub(low_bits)))
    }

    /// Queues again those of these bundles that the frame with serial `witness` has overtaken. One
    /// that was sent after it may still be on its way, however long the queues are. Whoever names
    /// the witness may lie, so no bundle is repeated twice within `guard`.
    pub fn resend(&mut self, numbers: Range<u64>, witness: u64, guard: Duration, now: Time) {
        for number in numbers.start.max(self.bundles.first())..numbers.end.min(self.next) {
            let (packed, _) = self.bundles.get_mut(number).expect("it is in range");
            if packed.serial < witness
                && packed.resent.is_none_or(|last| now > last && now - last >= guard)
            {
                packed.resent = Some(now);
                self.outgoing.push(number);
            }
        }
    }

    /// Queues the newest bundle again. It carries an acknowledgement, and makes any hole show.
    pub fn probe(&mut self, now: Time) {
        self.resend(self.next.saturating_sub(1)..self.next, u64::MAX, Duration::ZERO, now);
    }

    /// Sends all from a refused bundle on again, unless that has been done since it was refused.
    /// Returns whether it will.
    pub fn rewind(&mut self, refused: &BundleHead) -> bool {
        let (number, serial) = (refused.number.get(), self.serial(refused.serial.get()));
        let is_news = number < self.never_sent
            && self.bundles.get(number).is_some_and(|(packed, _)| packed.serial == serial);
        if is_news {
            self.next = self.next.min(number);
        }
        is_news
    }

    /// Queues up to a batch of the requests that wait.
    #[inline]
    pub fn queue_waiting(&mut self, sink: &mut Sink<'_>) {
        let mut budget = self.group.batch;
        loop {
            if self.next == self.bundles.end() && !self.is_backed_up() {
                self.close();
            }
            let Some((packed, _)) = self.bundles.get(self.next) else { return };
            if budget == 0 {
                return sink.wake_at(sink.now());
            }
            budget = budget.saturating_sub(usize::from(packed.requests).max(1));
            self.outgoing.push(self.next);
            self.next += 1;
        }
    }

    /// Whether so many bundles are under way that the open one would only join a queue. It goes on
    /// filling then, unless it holds the end of a request that they wait for.
    #[inline]
    fn is_backed_up(&self) -> bool {
        let before_open = self.submitted - self.open_requests as u64;
        let newest = self.bundles.get(self.bundles.end().wrapping_sub(1));
        self.bundles.end() - self.bundles.first() >= BACKED_UP
            && newest.is_some_and(|(packed, _)| packed.needed_until <= before_open)
    }

    /// Whether any bundle is queued.
    #[inline]
    pub fn has_outgoing(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Seals and sends the queued bundles, acknowledging the reply frames before `acknowledged`.
    #[inline]
    pub fn send(&mut self, to: NodeId, acknowledged: u64, sink: &mut Sink<'_>) {
        self.outgoing.retain(|&number| {
            let Some((packed, bytes)) = self.bundles.get_mut(number) else { return false };
            let (head, _) = BundleHead::mut_from_prefix(bytes).expect("it starts with a head");
            (head.acknowledged, head.serial) = (acknowledged.into(), (self.serial as u16).into());
            packed.serial = self.serial;
            self.serial += 1;
            if number < self.never_sent {
                sink.count(Count::Resends, 1);
            } else {
                (self.never_sent, packed.sent) = (number + 1, sink.now());
                sink.count(Count::Bundles, 1);
                sink.count(Count::BundledRequests, packed.requests.into());
            }
            true
        });

        let outgoing = self.outgoing.iter().filter_map(|&number| self.bundles.get(number));
        let digests = match self.group.seal {
            Seal::None => &[],
            _ => self.digester.digests(outgoing.clone().map(|(_, bytes)| bytes)),
        };
        let mut tags = arrayvec::ArrayVec::<[u8; CLIENT_TAG_BYTES], MAX_REPLICAS>::new();
        for (index, (packed, bytes)) in outgoing.enumerate() {
            let digest = digests.get(index).copied().unwrap_or_default();
            if self.group.seal == Seal::Tags {
                tags.clear();
                tags.extend(
                    self.group
                        .replicas()
                        .filter_map(|replica| sink.keys().client_tag(replica.into(), &digest)),
                );
            }
            let header =
                Header { requests: packed.requests, digest, ..Header::new(Kind::REQUEST, Slot(0)) };
            sink.send(to, header, &[bytes, tags.as_flattened()]);
        }
        self.outgoing.clear();
    }

    #[inline]
    fn close(&mut self) {
        let stream_len = self.open.len();
        if stream_len == 0 {
            return;
        }
        let requests = std::mem::take(&mut self.open_requests) as u16;
        let head = BundleHead {
            client: self.client.0.into(),
            requests: requests.into(),
            stream_len: (stream_len as u16).into(),
            serial: 0.into(),
            session: self.session.0.into(),
            number: self.bundles.end().into(),
            acknowledged: 0.into(),
        };
        let padding =
            Bundle::covered_len(stream_len, &self.group) - size_of::<BundleHead>() - stream_len;
        let packed = Packed {
            needed_until: self.submitted,
            requests,
            stream_len,
            sent: Time(0),
            resent: None,
            serial: 0,
        };
        self.bundles.push(packed, &[head.as_bytes(), &self.open, &[0; DIGEST_BLOCK][..padding]]);
        self.open.clear();
    }
}
