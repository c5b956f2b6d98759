//! Catching up from one untrusted peer at a time: the log up to a checkpoint while a peer still has
//! it, and otherwise a snapshot. Nothing fetched is used before it matches a trusted claim.

use std::sync::Arc;

use chelate_core::wire::{Bundle, Frame, Header, Kind, entries};
use chelate_core::{Backoff, Digest, Digester, Group, Reject, ReplicaId, Seal, Sink, Slot, Time};

use super::{History, Link, Log, identity};
use crate::elements::{Claim, Latest};

/// The most slots, or frames of a snapshot, that one request asks for or is given.
pub(super) const PIECES_PER_ASK: u64 = 128;
/// A source is given up after this many timeouts in a row.
const PATIENCE: u32 = 3;

/// What a transfer brought, checked.
pub(super) enum Fetched {
    /// The slots after the log's base, with their digests.
    Log(Log, Vec<Digest>),
    Snapshot(Claim, Vec<u8>),
}

enum Goal {
    Log { start: Link, claim: Claim, staged: Log },
    // The buffers grow as pieces arrive, so a claim alone costs no memory.
    Snapshot { claim: Claim, pieces: u64, bytes: Vec<u8>, arrived: Vec<bool>, whole: usize },
}

impl Goal {
    fn claim(&self) -> Claim {
        let (Self::Log { claim, .. } | Self::Snapshot { claim, .. }) = self;
        *claim
    }

    /// How many pieces have arrived with none missing before them, and how many there are.
    fn progress(&self) -> (u64, u64) {
        match self {
            Self::Log { start, claim, staged } => {
                (staged.held().0 - start.slot.0, claim.slot.0 - start.slot.0)
            }
            Self::Snapshot { pieces, whole, .. } => (*whole as u64, *pieces),
        }
    }
}

pub(super) struct Transfer {
    group: Arc<Group>,
    me: ReplicaId,
    source: ReplicaId,
    goal: Option<Goal>,
    /// The log up to here is not to be had, so a snapshot must cover it.
    gone: Slot,
    asked: u64,
    timeouts: u32,
    timer: Backoff,
}

impl Transfer {
    pub fn new(group: Arc<Group>, me: ReplicaId) -> Self {
        let timer = Backoff::new(group.limits.retry * 2);
        let mut transfer =
            Self { group, me, source: me, goal: None, gone: Slot(0), asked: 0, timeouts: 0, timer };
        transfer.give_up();
        transfer
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.goal.is_some()
    }

    /// Starts to fetch what lies between the last final link and a trusted claim after `settled`.
    pub fn start(&mut self, start: Link, settled: Slot, trusted: &Latest) {
        let (history, snapshot) = (trusted.history, trusted.snapshot);
        let log_will_do = history.slot > settled && self.gone <= start.slot;
        self.goal = if snapshot.slot > settled && !log_will_do {
            let pieces =
                snapshot.snapshot_bytes.unwrap_or(0).div_ceil(self.group.body_bytes() as u64);
            let (bytes, arrived) = Default::default();
            Some(Goal::Snapshot { claim: snapshot, pieces, bytes, arrived, whole: 0 })
        } else {
            (history.slot > settled).then(|| Goal::Log {
                start,
                claim: history,
                staged: Log::after(start.slot),
            })
        };
        (self.asked, self.timeouts) = (0, 0);
        self.timer.reset();
    }

    /// Takes `LOG`, `SNAPSHOT` and `GONE`. A stretch of log larger than `most_bytes` is given up.
    pub fn on_frame(
        &mut self,
        frame: &Frame<'_>,
        most_bytes: u64,
        now: Time,
    ) -> Result<(), Reject> {
        let header = &frame.header;
        let from_source = frame.replica()? == self.source;
        let Some(goal) = self.goal.as_mut().filter(|_| from_source) else { return Ok(()) };
        let before = goal.progress();
        match (header.kind, &mut *goal) {
            (Kind::LOG, Goal::Log { start, claim, staged }) => {
                let last = claim.slot.min(start.slot + self.asked);
                for (slot, entry) in (header.slot - 1).through(last).zip(entries(frame.body)) {
                    let entry = entry?;
                    if !entry.is_no_op() {
                        Bundle::parse(entry.bundle, &self.group)?;
                    }
                    if staged.is_hole(slot) {
                        staged.put(slot, entry, Digest::default());
                    }
                }
                if staged.bytes() > most_bytes {
                    self.gone = claim.slot;
                    self.give_up();
                    return Ok(());
                }
            }
            (Kind::SNAPSHOT, Goal::Snapshot { claim, bytes, arrived, whole, .. })
                if header.slot == claim.slot && header.mark.0 < self.asked =>
            {
                let (index, size) = (header.mark.0 as usize, self.group.body_bytes());
                let len = claim.snapshot_bytes.unwrap_or(0) as usize;
                let piece = index * size..len.min((index + 1) * size);
                if piece.len() != frame.body.len() {
                    return Err(Reject::Malformed);
                }
                if index >= arrived.len() {
                    arrived.resize(index + 1, false);
                    bytes.resize(piece.end, 0);
                }
                bytes[piece].copy_from_slice(frame.body);
                arrived[index] = true;
                *whole += arrived[*whole..].iter().take_while(|&&arrived| arrived).count();
            }
            (Kind::GONE, goal) if header.mark == goal.claim().slot => {
                if let Goal::Log { start, .. } = goal {
                    self.gone = start.slot + 1;
                }
                self.give_up();
                return Ok(());
            }
            _ => {}
        }
        if goal.progress() != before {
            self.timeouts = 0;
            self.timer.answered(now);
        }
        Ok(())
    }

    /// Asks for more, and returns what was fetched once it is whole and matches its claim.
    pub fn on_turn(&mut self, settled: Slot, sink: &mut Sink<'_>) -> Option<Fetched> {
        self.goal.take_if(|goal| goal.claim().slot <= settled);
        let goal = self.goal.as_ref()?;
        let (whole, all) = goal.progress();
        if whole == all {
            let fetched = self.goal.take().and_then(|goal| self.check(goal));
            if fetched.is_none() {
                sink.reject(Reject::WrongDigest);
                self.give_up();
            }
            return fetched;
        }
        if sink.expired(&mut self.timer) {
            self.timeouts += 1;
            self.asked = whole;
        }
        if self.timeouts > PATIENCE {
            self.give_up();
        } else if self.asked <= whole + PIECES_PER_ASK / 2 && self.asked < all {
            let first = self.asked.max(whole);
            self.asked = (first + PIECES_PER_ASK).min(all);
            let header = match goal {
                Goal::Log { start, claim, .. } => Header {
                    mark: claim.slot,
                    ..Header::new(Kind::ASK_LOG, start.slot + first + 1)
                },
                Goal::Snapshot { claim, .. } => {
                    Header { mark: Slot(first), ..Header::new(Kind::ASK_SNAPSHOT, claim.slot) }
                }
            };
            sink.send(self.source, header, &[]);
        }
        None
    }

    fn check(&self, goal: Goal) -> Option<Fetched> {
        match goal {
            Goal::Snapshot { claim, bytes, .. } => {
                (Digest::of(&bytes) == claim.digest).then_some(Fetched::Snapshot(claim, bytes))
            }
            Goal::Log { start, claim, staged } => {
                let all = start.slot.through(claim.slot).filter_map(|slot| staged.get(slot));
                let mut digests: Vec<Digest> =
                    all.clone().map(|entry| identity(entry.bundle)).collect();
                if self.group.seal != Seal::None {
                    let bundles = all
                        .clone()
                        .filter_map(|entry| Bundle::parse(entry.bundle, &self.group).ok());
                    let mut digester = Digester::new(self.group.hash);
                    let computed = digester.digests(bundles.map(|bundle| bundle.covered));
                    let places =
                        digests.iter_mut().zip(all.clone()).filter(|(_, entry)| !entry.is_no_op());
                    places.zip(computed).for_each(|((place, _), digest)| *place = *digest);
                }
                let mut history = History::new(start, self.group.limits.checkpoint_slots);
                all.zip(&digests).for_each(|(entry, &digest)| history.push(&entry, digest));
                (history.last() == claim.link()).then_some(Fetched::Log(staged, digests))
            }
        }
    }

    /// Drops all that this source sent, since one bad piece would spoil the next source's too.
    fn give_up(&mut self) {
        self.goal = None;
        let ring = self.group.replicas().cycle().skip(self.source.index() + 1).take(2);
        self.source = ring.into_iter().find(|&replica| replica != self.me).unwrap_or(self.me);
    }
}
