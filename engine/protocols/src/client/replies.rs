//! The receiving half of a client: counting matching reply frames, and joining them into replies.

use std::collections::VecDeque;

use chelate_core::wire::messages::{self, Message};
use chelate_core::wire::{Flags, Header, ReplyBody};
use chelate_core::{Digest, Group, MAX_MESSAGE_BYTES, ReplicaId, ReplicaSet, Slot, View};

use super::Acceptance;
use crate::elements::Tally;

/// How far a replica says that a reply's slot has come. Different grades never count together.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Grade {
    #[default]
    Speculative,
    Prepared,
    Final,
}

/// What reply frames must share, beside their bytes, to count together.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Stamp {
    grade: Grade,
    view: View,
    slot: Slot,
    last_no_op: Slot,
    history: Digest,
}

impl From<&Header> for Stamp {
    #[inline]
    fn from(header: &Header) -> Self {
        let grade = match header.flags {
            flags if flags.has(Flags::FINAL) => Grade::Final,
            flags if flags.has(Flags::PREPARED) => Grade::Prepared,
            _ => Grade::Speculative,
        };
        Self {
            grade,
            view: header.view,
            slot: header.slot,
            last_no_op: header.mark,
            history: header.digest,
        }
    }
}

/// One version of a reply frame. A replica backs one version of each grade, so it cannot add more.
#[derive(Default)]
struct Version {
    stamp: Stamp,
    backers: ReplicaSet,
    stream: Vec<u8>,
}

pub(super) struct Replies {
    rule: Rule,
    /// The number of the next frame to accept.
    next: u64,
    window: u64,
    /// The versions of that frame and of those after it.
    pending: VecDeque<Vec<Version>>,
    spare: Vec<Vec<Version>>,
    /// The start of a reply whose end is in a later frame.
    partial: Vec<u8>,
    accepted_bytes: u64,
    /// The highest frame that could be accepted, were it next.
    ready: u64,
}

struct Rule {
    acceptance: Acceptance,
    /// How far the followers hold the log, where the protocol asks for that.
    holding: Option<Tally>,
}

impl Rule {
    #[inline]
    fn accepts(&self, stamp: &Stamp, backers: usize) -> bool {
        let is_held =
            || self.holding.as_ref().is_none_or(|holding| stamp.slot <= holding.reached());
        match stamp.grade {
            Grade::Speculative => {
                self.acceptance.speculative.is_some_and(|needed| backers >= needed) && is_held()
            }
            Grade::Prepared => self.acceptance.prepared.is_some_and(|needed| backers >= needed),
            Grade::Final => backers >= self.acceptance.settled,
        }
    }

    #[inline]
    fn winner<'a>(&self, versions: &'a [Version]) -> Option<&'a Version> {
        versions.iter().find(|version| self.accepts(&version.stamp, version.backers.len()))
    }
}

impl Replies {
    pub fn new(group: &Group, acceptance: Acceptance) -> Self {
        let holding =
            (acceptance.holders > 0).then(|| Tally::new(group.quorums.n, acceptance.holders));
        Self {
            rule: Rule { acceptance, holding },
            next: 0,
            // A session stops at its limit of frames only between two replies.
            window: group.limits.session_frames
                + 2
                + (MAX_MESSAGE_BYTES / ReplyBody::capacity(group)) as u64,
            pending: VecDeque::new(),
            spare: Vec::new(),
            partial: Vec::new(),
            accepted_bytes: 0,
            ready: 0,
        }
    }

    /// How many frames have been accepted, and their bytes.
    #[inline]
    pub fn accepted(&self) -> (u64, u64) {
        (self.next, self.accepted_bytes)
    }

    /// The highest frame that has its quorum. Any before it that lack theirs are probably lost.
    #[inline]
    pub fn ready(&self) -> u64 {
        self.ready
    }

    /// The frames from this number on that lack a quorum.
    pub fn lacking(&self, first: u64) -> impl Iterator<Item = u64> {
        let versions = |number: u64| self.pending.get((number - self.next) as usize);
        (first.max(self.next)..).filter(move |&number| {
            versions(number).is_none_or(|versions| self.rule.winner(versions).is_none())
        })
    }

    /// Counts a replica's reply frame, and delivers the replies that this makes safe, in order.
    #[inline]
    pub fn on_reply(
        &mut self,
        replica: ReplicaId,
        header: &Header,
        body: &ReplyBody<'_>,
        deliver: &mut impl FnMut(Message<'_>),
    ) {
        let number = body.head.number.get();
        let Some(index) = number.checked_sub(self.next).filter(|&ahead| ahead < self.window) else {
            return;
        };
        let (index, stamp) = (index as usize, Stamp::from(header));
        if index == 0 && self.rule.accepts(&stamp, 1) {
            self.accepted_bytes += join(&mut self.partial, body.stream, deliver);
            self.pass();
            return self.deliver_ready(deliver);
        }

        while self.pending.len() <= index {
            self.pending.push_back(self.spare.pop().unwrap_or_default());
        }
        let versions = &mut self.pending[index];
        if self.rule.winner(versions).is_some() {
            return;
        }
        back(versions, replica, stamp, body.stream);
        if self.rule.winner(versions).is_some() {
            self.ready = self.ready.max(number);
            self.deliver_ready(deliver);
        }
    }

    /// Counts a follower's word that it holds the log up to a slot.
    #[inline]
    pub fn on_holding(
        &mut self,
        follower: ReplicaId,
        slot: Slot,
        deliver: &mut impl FnMut(Message<'_>),
    ) {
        if let Some(holding) = &mut self.rule.holding {
            holding.raise(follower, slot);
            self.deliver_ready(deliver);
            // The next frame has not come at all, and this may have made a later one safe.
            let is_absent =
                |versions: &Vec<Version>| versions.iter().all(|it| it.backers.is_empty());
            if self.pending.front().is_some_and(is_absent)
                && let Some(index) =
                    self.pending.iter().rposition(|it| self.rule.winner(it).is_some())
            {
                self.ready = self.ready.max(self.next + index as u64);
            }
        }
    }

    #[inline]
    fn deliver_ready(&mut self, deliver: &mut impl FnMut(Message<'_>)) {
        while let Some(version) =
            self.pending.front().and_then(|versions| self.rule.winner(versions))
        {
            self.accepted_bytes += join(&mut self.partial, &version.stream, deliver);
            self.pass();
        }
    }

    #[inline]
    fn pass(&mut self) {
        self.next += 1;
        if let Some(mut versions) = self.pending.pop_front() {
            versions.iter_mut().for_each(|version| version.backers = ReplicaSet::default());
            self.spare.push(versions);
        }
    }
}

/// Moves the replica's backing, within the stamp's grade, to this version.
#[inline]
fn back(versions: &mut Vec<Version>, replica: ReplicaId, stamp: Stamp, stream: &[u8]) {
    let mut found = None;
    for (index, version) in
        versions.iter_mut().enumerate().filter(|(_, version)| version.stamp.grade == stamp.grade)
    {
        version.backers.remove(replica);
        if !version.backers.is_empty() && version.stamp == stamp && version.stream == stream {
            found = Some(index);
        }
    }
    let index = found.unwrap_or_else(|| {
        let unused = versions.iter().position(|version| version.backers.is_empty());
        let index = unused.unwrap_or(versions.len());
        versions.resize_with(versions.len().max(index + 1), Version::default);
        versions[index].stamp = stamp;
        stream.clone_into(&mut versions[index].stream);
        index
    });
    versions[index].backers.insert(replica);
}

/// Delivers the replies that end in this piece of the stream, and returns its length.
#[inline]
fn join(partial: &mut Vec<u8>, piece: &[u8], deliver: &mut impl FnMut(Message<'_>)) -> u64 {
    let mut deliver_whole = |mut stream: &[u8]| {
        while let Some(message) = messages::next(&mut stream) {
            deliver(message);
        }
        stream.len()
    };
    if partial.is_empty() {
        let left = deliver_whole(piece);
        messages::extend(partial, &piece[piece.len() - left..]);
    } else {
        partial.extend_from_slice(piece);
        let left = deliver_whole(partial);
        partial.drain(..partial.len() - left);
    }
    piece.len() as u64
}
