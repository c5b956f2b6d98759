//! Everything that leaves a node: frames, timers, writes and decisions.

use std::sync::Arc;
use std::time::Duration;

use crate::keys::FRAME_TAG_BYTES;
use crate::tape::gather;
use crate::wire::{Frame, HEADER_BYTES, Header};
use crate::{
    Backoff, Count, Counters, Decision, Disk, Group, Keys, NodeId, Observer, Reject, Route, Tape,
    Time, Wire,
};

/// Frames that wait for the disk are dropped beyond this, like any others on a full link.
const MOST_HELD_BYTES: usize = 16 << 20;
/// How often a node looks at a disk that it waits for.
const DISK_POLL: Duration = Duration::from_micros(10);

/// The part of a sink that outlives a turn.
pub(crate) struct Outlet {
    pub me: NodeId,
    pub group: Arc<Group>,
    pub keys: Keys,
    pub counters: Counters,
    pub wake: Time,
    pub observer: Option<Observer>,
    pub journal: Option<Journal>,
}

/// A disk, and the frames that must not leave before its writes are durable.
pub(crate) struct Journal {
    disk: Box<dyn Disk>,
    appended: u64,
    durable: u64,
    held: Tape<Held>,
}

struct Held {
    hop: NodeId,
    records: u64,
}

impl Journal {
    pub fn new(disk: Box<dyn Disk>) -> Self {
        Self { disk, appended: 0, durable: 0, held: Tape::default() }
    }

    #[inline(never)]
    fn hold(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        let label = Held { hop, records: self.appended };
        (self.held.bytes() < MOST_HELD_BYTES).then(|| self.held.reserve(label, len))
    }
}

/// Takes a node's output during one call.
pub struct Sink<'a> {
    pub(crate) now: Time,
    pub(crate) wire: &'a mut dyn Wire,
    pub(crate) outlet: &'a mut Outlet,
}

impl Sink<'_> {
    /// The time of this turn.
    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    /// Asks for a turn no later than this. The request lasts until the next turn.
    #[inline]
    pub fn wake_at(&mut self, time: Time) {
        self.outlet.wake = self.outlet.wake.min(time);
    }

    /// Keeps a timer running, and says whether it has just run out.
    #[inline]
    pub fn expired(&mut self, timer: &mut Backoff) -> bool {
        let (fired, due) = timer.poll(self.now);
        self.wake_at(due);
        fired
    }

    /// Adds to a counter.
    #[inline]
    pub fn count(&mut self, what: Count, amount: u64) {
        self.outlet.counters.events[what] += amount;
    }

    /// Counts bad input that was found after its frame had been taken.
    pub fn reject(&mut self, reason: Reject) {
        self.outlet.counters.rejected[reason] += 1;
    }

    /// This node's keys.
    pub fn keys(&mut self) -> &mut Keys {
        &mut self.outlet.keys
    }

    /// Whoever follows this replica's decisions.
    #[inline]
    pub fn observer(&mut self) -> Option<&mut (dyn FnMut(Decision<'_>) + Send + 'static)> {
        self.outlet.observer.as_deref_mut()
    }

    /// Writes a record, if the node has a disk. No frame sent after this leaves before the record
    /// is durable.
    #[inline]
    pub fn persist(&mut self, parts: &[&[u8]]) {
        if let Some(journal) = &mut self.outlet.journal {
            journal.disk.append(parts, self.now);
            journal.appended += 1;
        }
    }

    /// Sends a frame from this node to another, or to [`NodeId::REPLICAS`].
    #[inline(always)]
    pub fn send(&mut self, to: impl Into<NodeId>, header: Header, body: &[&[u8]]) {
        self.deliver(Header { from: self.outlet.me, to: to.into(), ..header }, body);
    }

    /// Sends a frame whose header already names both ends. Only a switch that is part of the
    /// protocol can name a sender other than itself and be believed.
    // Inlined so that the header goes from registers to the frame. Built on the stack, its narrow
    // stores stall the wide loads that copy it.
    #[inline(always)]
    pub fn deliver(&mut self, header: Header, body: &[&[u8]]) {
        let route = self.outlet.group.links.route;
        let via_switch = route != Route::Direct && self.outlet.me != NodeId::SWITCH;
        let fans_out = header.to == NodeId::REPLICAS && !(via_switch && route == Route::Sequenced);
        let copies = if fans_out { self.outlet.group.quorums.n as u16 } else { 1 };
        for copy in 0..copies {
            let to = if fans_out { NodeId(copy) } else { header.to };
            if !fans_out || to != header.from {
                self.emit(
                    if via_switch { NodeId::SWITCH } else { to },
                    Header { to, ..header },
                    body,
                );
            }
        }
    }

    /// As a switch, passes a frame on unchanged.
    #[inline]
    pub fn forward(&mut self, frame: &Frame<'_>) {
        if self.outlet.group.links.route == Route::Sequenced {
            return self.deliver(frame.header, &[frame.body]);
        }
        // Any MAC is from end to end, so the bytes must stay as they are.
        if let Some(out) = self.wire.frame(frame.header.to, frame.bytes.len()) {
            out.copy_from_slice(frame.bytes);
            self.count(Count::FramesSent, 1);
            self.count(Count::BytesSent, frame.bytes.len() as u64);
        }
    }

    #[inline(always)]
    fn emit(&mut self, hop: NodeId, header: Header, body: &[&[u8]]) {
        let Outlet { group, keys, counters, journal, .. } = &mut *self.outlet;
        let body_len: usize = body.iter().map(|part| part.len()).sum();
        assert!(body_len <= group.body_bytes(), "a body of {body_len} bytes does not fit a frame");
        let covered = HEADER_BYTES + body_len;
        let len = covered + if group.links.mac { FRAME_TAG_BYTES } else { 0 };

        let out = match journal {
            Some(journal) if journal.durable < journal.appended => journal.hold(hop, len),
            _ => self.wire.frame(hop, len),
        };
        let Some(out) = out else { return };
        let (frame, tag) = out.split_at_mut(covered);
        let (head, rest) = frame.split_first_chunk_mut().expect("sized above");
        header.write(group, body_len, head);
        gather(rest, body);
        if group.links.mac {
            let peer = if group.links.route == Route::Sequenced { hop } else { header.to };
            tag.copy_from_slice(&keys.frame_tag(peer, frame).unwrap_or_default());
        }
        counters.events[Count::FramesSent] += 1;
        counters.events[Count::BytesSent] += len as u64;
    }

    /// Sends the held frames whose writes are now durable.
    #[inline]
    pub(crate) fn release(&mut self) {
        let Some(journal) = &mut self.outlet.journal else { return };
        journal.durable = journal.disk.durable(self.now);
        while let Some((held, frame)) = journal.held.front() {
            if held.records > journal.durable {
                return self.wake_at(self.now + DISK_POLL);
            }
            if let Some(out) = self.wire.frame(held.hop, frame.len()) {
                out.copy_from_slice(frame);
            }
            journal.held.pop_front();
        }
    }
}
