//! What lies under every protocol: the log, execution with sessions and rollback, checkpoints,
//! trimming, and catching up.
//!
//! A protocol stores slots, says which are final, and says how far to speculate. The marks keep
//! this order:
//!
//! ```text
//! base <= settled <= executed <= held <= end        settled <= decided
//! ```

mod arena;
mod checkpoints;
mod encoding;
mod executor;
mod history;
mod log;
#[cfg(test)]
mod log_tests;
mod session;
mod snapshots;
mod transfer;

use std::sync::Arc;

use chelate_core::wire::{Entry, Flags, Frame, Header, Kind, entries, take};
use chelate_core::{
    Backoff, Count, Decision, Digest, Fingerprint, Group, Output, Reject, ReplicaId, Service, Sink,
    Slot, View,
};
use zerocopy::IntoBytes;
use zerocopy::big_endian::U64;

pub use checkpoints::Attestor;
use checkpoints::Checkpoints;
use executor::{Executor, final_stamp};
pub use history::{History, Link, identity};
pub use log::{Log, weight};
use snapshots::Snapshots;
use transfer::{Fetched, PIECES_PER_ASK, Transfer};

use crate::elements::{Claim, REPAIR_REACH};

/// A replica with a backlog runs this many batches a turn, so that it stays responsive.
const BATCHES_PER_TURN: usize = 4;

/// How a replica answers clients as it executes. Recalled replies are sent whatever it says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Voice {
    /// It sends no replies.
    pub silent: bool,
    /// The view that replies carry until they are final.
    pub view: View,
    /// The flags that they carry.
    pub flags: Flags,
    /// The last no-op that they carry.
    pub last_no_op: Slot,
    /// Whether they carry the history's digest.
    pub with_history: bool,
}

/// One replica's log and state.
pub struct Ledger {
    group: Arc<Group>,
    log: Log,
    history: History,
    executor: Executor,
    snapshots: Snapshots,
    checkpoints: Checkpoints,
    transfer: Transfer,
    decided: Slot,
    most_log_bytes: u64,
    /// What the log had grown to, in all, at its base.
    trimmed_bytes: u64,
    rewinds: u64,
    /// A peer or the switch has said that what this replica lacks is trimmed.
    left_behind: bool,
    stalled: Backoff,
}

/// Decodes a record that a ledger has written: a slot, and what it holds from now on.
pub fn parse_record(record: &[u8]) -> Result<(Slot, Entry<'_>), Reject> {
    let (slot, entry) = take::<U64>(record)?;
    Ok((Slot(slot.get()), entries(entry).next().ok_or(Reject::Malformed)??))
}

impl Ledger {
    /// An empty ledger.
    pub fn new(group: &Arc<Group>, me: ReplicaId, service: Service, attestor: Attestor) -> Self {
        Self {
            group: group.clone(),
            log: Log::default(),
            history: History::new(Link::default(), group.limits.checkpoint_slots),
            executor: Executor::new(group.clone(), service),
            snapshots: Snapshots::default(),
            checkpoints: Checkpoints::new(group.clone(), me, attestor),
            transfer: Transfer::new(group.clone(), me),
            decided: Slot(0),
            most_log_bytes: group.limits.log_bytes,
            trimmed_bytes: 0,
            rewinds: 0,
            left_behind: false,
            stalled: Backoff::new(group.limits.retry * 4),
        }
    }

    /// The log.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// The hash chain. It covers the final slots, and any more that [`hash`](Self::hash) added.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The last slot that is known to be final, which this replica may not hold yet.
    pub fn decided(&self) -> Slot {
        self.decided
    }

    /// The last slot that is final and has run.
    pub fn settled(&self) -> Slot {
        self.executor.settled().slot
    }

    /// The last no-op among the settled slots.
    pub fn last_settled_no_op(&self) -> Slot {
        self.executor.settled().last_no_op
    }

    /// How often catching up has replaced part of the history. Votes that were matched against the
    /// history before then no longer count.
    pub fn rewinds(&self) -> u64 {
        self.rewinds
    }

    /// Whether the state machine can run slots that are not final.
    pub fn speculates(&self) -> bool {
        self.executor.service.speculates()
    }

    /// Whether a client waits for slots to become final, so that votes should not linger.
    pub fn is_urgent(&self) -> bool {
        !self.speculates() || self.executor.owed_through > self.decided
    }

    /// Whether the slot is near enough to the first hole to be stored.
    #[inline]
    pub fn reaches(&self, slot: Slot) -> bool {
        slot <= self.log.held() + self.group.limits.window_slots
    }

    /// Whether the slot is a hole that there is room to fill. Slots past the first hole get only
    /// half the log, so that the first can always be filled.
    #[inline]
    pub fn wants(&self, slot: Slot) -> bool {
        let share = if slot == self.log.held() + 1 { 1 } else { 2 };
        self.log.is_hole(slot)
            && self.reaches(slot)
            && self.log.bytes() * share < self.most_log_bytes
    }

    /// Fills a slot if it is [wanted](Self::wants). The bundle must be sound, with this digest.
    #[inline]
    pub fn store(&mut self, slot: Slot, entry: Entry<'_>, digest: Digest, sink: &mut Sink<'_>) {
        if self.wants(slot) {
            self.put(slot, entry, digest, sink);
        }
    }

    /// As a leader, puts a sound bundle in the next slot if there is room. It is not written to the
    /// disk until it is [published](Self::publish).
    ///
    /// Slots that are not final get half the least log, so that a follower has room for all of them:
    /// it cannot count a vote for a slot that it does not hold.
    #[inline]
    pub fn append(&mut self, entry: Entry<'_>, digest: Digest) -> bool {
        let slot = self.log.held() + 1;
        let open_bytes = self.trimmed_bytes + self.log.bytes() - self.executor.settled().log_bytes;
        let has_room = self.wants(slot) && 2 * open_bytes < self.group.limits.log_bytes;
        if has_room {
            self.log.put(slot, entry, digest);
        }
        has_room
    }

    /// Writes the appended slots after `after` and up to `last`, and may mark them as a batch.
    #[inline]
    pub fn publish(&mut self, after: Slot, last: Slot, as_batch: bool, sink: &mut Sink<'_>) {
        if as_batch {
            self.log.end_batch(last);
        }
        for slot in after.through(last) {
            persist(slot, self.log.get(slot).expect("it was appended"), sink);
        }
    }

    /// Makes a slot [within reach](Self::reaches) a no-op, and undoes it and all after it if it ran.
    /// A settled slot stays as it is.
    pub fn cancel(&mut self, slot: Slot, sink: &mut Sink<'_>) {
        if slot > self.settled() {
            self.roll_back(slot - 1, sink);
            self.put(slot, Entry::NO_OP, Digest::default(), sink);
            sink.count(Count::NoOps, 1);
        }
    }

    /// Extends the history over held slots that are not final, so that they can be voted on.
    #[inline]
    pub fn hash(&mut self, last: Slot) {
        self.history.extend(&self.log, last);
    }

    /// Notes that what the log holds up to this slot, now or once its holes fill, is final.
    #[inline]
    pub fn decide(&mut self, slot: Slot) {
        self.decided = self.decided.max(slot);
    }

    /// Makes every reply so far that is not final go out again when it is.
    pub fn owe_replies(&mut self) {
        self.executor.owe_all();
    }

    /// Sends the owed replies of slots that a quorum has just prepared.
    pub fn vouch(&mut self, after: Slot, last: Slot, view: View, sink: &mut Sink<'_>) {
        let stamp = Header { flags: Flags::PREPARED, view, ..Header::new(Kind::REPLY, Slot(0)) };
        self.executor.repay(after, last, stamp, sink);
    }

    /// Takes the frames that all protocols share. Any other kind is forbidden.
    pub fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        match frame.header.kind {
            Kind::RECALL => self.executor.on_recall(frame, sink),
            Kind::FETCH => self.serve_log(frame, Kind::ENTRIES, self.log.end(), REPAIR_REACH, sink),
            Kind::ASK_LOG => self.serve_log(frame, Kind::LOG, self.settled(), PIECES_PER_ASK, sink),
            Kind::ASK_SNAPSHOT => self.serve_snapshot(frame, sink),
            kind @ (Kind::LOG | Kind::SNAPSHOT | Kind::GONE) => {
                self.transfer.on_frame(frame, self.most_log_bytes, sink.now())?;
                self.note_left_behind(
                    kind == Kind::GONE && frame.header.slot > self.settled(),
                    sink,
                );
                Ok(())
            }
            kind => {
                self.checkpoints.on_frame(frame, &self.snapshots, sink)?;
                self.note_left_behind(
                    kind == Kind::TRIMMED && frame.header.slot > self.settled(),
                    sink,
                );
                Ok(())
            }
        }
    }

    /// Ends a turn. Runs the held slots that are final, and those up to `speculate_to` if the state
    /// machine can undo them; then sees to checkpoints and to catching up.
    #[inline]
    pub fn advance(&mut self, speculate_to: Slot, voice: Voice, sink: &mut Sink<'_>) {
        let before = self.settled();
        self.execute(speculate_to, voice, sink);
        if self.settled() > before {
            self.record_settled(before, sink);
            self.stalled.answered(sink.now());
            self.left_behind = false;
        }
        self.keep_snapshots(sink);
        self.checkpoints.on_turn(&self.snapshots, sink);
        self.catch_up(sink);
    }

    /// See [`chelate_core::Node::fingerprint`].
    pub fn fingerprint(&mut self) -> Option<Fingerprint> {
        let totals = self.executor.totals;
        (self.settled() == self.log.end()).then(|| {
            let mut state = Vec::new();
            self.executor.encode(&mut state);
            self.executor.service.machine().snapshot(&mut Output::new(&mut state));
            let (history, state) = (self.history.running(), Digest::of(&state));
            Fingerprint { slot: totals.slot, requests: totals.requests, history, state }
        })
    }

    #[inline]
    fn execute(&mut self, speculate_to: Slot, voice: Voice, sink: &mut Sink<'_>) {
        self.executor.finalize(self.decided, sink);
        let last = if self.speculates() { speculate_to.max(self.decided) } else { self.decided };
        let mut budget = BATCHES_PER_TURN * self.group.batch;
        for slot in self.executor.totals.slot.through(last.min(self.log.held())) {
            if budget == 0 {
                return sink.wake_at(sink.now());
            }
            let entry = self.log.get(slot).expect("it is held");
            budget = budget.saturating_sub(weight(&entry));
            let is_final = slot <= self.decided;
            let stamp = (!voice.silent)
                .then(|| if is_final { final_stamp() } else { self.stamp(slot, voice) });
            self.executor.run(entry, is_final, stamp, sink);
            if slot.0.is_multiple_of(self.group.limits.checkpoint_slots) {
                self.snapshots.on_checkpoint(&mut self.executor, self.group.limits.snapshot_bytes);
            }
        }
    }

    #[inline]
    fn stamp(&self, slot: Slot, voice: Voice) -> Header {
        let link = voice.with_history.then(|| self.history.covering(slot)).flatten();
        let Voice { view, flags, last_no_op: mark, .. } = voice;
        Header {
            view,
            flags,
            mark,
            digest: link.unwrap_or_default().digest,
            ..Header::new(Kind::REPLY, slot)
        }
    }

    /// Hashes, reports and attests the slots that have settled since `before`.
    #[inline]
    fn record_settled(&mut self, before: Slot, sink: &mut Sink<'_>) {
        let settled = self.settled();
        self.history.extend(&self.log, settled);
        if let Some(observer) = sink.observer() {
            for slot in before.through(settled) {
                let Entry { time, bundle, .. } = self.log.get(slot).expect("it is held");
                observer(Decision {
                    slot,
                    time,
                    bundle: &bundle[..bundle.len().saturating_sub(self.group.tag_bytes())],
                });
            }
        }
        let interval = self.group.limits.checkpoint_slots;
        for slot in
            (before.0 / interval..settled.0 / interval).map(|passed| Slot((passed + 1) * interval))
        {
            let digest = self.history.at(slot).expect("a checkpoint is a link");
            self.checkpoints.attest(Claim { slot, digest, snapshot_bytes: None }, sink);
        }
    }

    #[inline]
    fn keep_snapshots(&mut self, sink: &mut Sink<'_>) {
        if self.snapshots.busy(self.settled()) {
            if let Some(claim) = self.snapshots.step(&mut self.executor, &self.history) {
                self.checkpoints.attest(claim, sink);
            }
            self.fit_log_to_snapshots();
            sink.wake_at(sink.now());
        }
        // While there is room, one more interval of log stays, for peers that are catching up.
        let grace = usize::from(2 * self.log.bytes() < self.most_log_bytes);
        if let Some(base) = self
            .snapshots
            .retire(self.checkpoints.stable, grace)
            .filter(|&base| base > self.log.base())
        {
            self.trimmed_bytes += self.log.trim(base);
            self.history.trim(base);
            sink.count(Count::Trims, 1);
            sink.wake_at(sink.now());
        }
    }

    /// Snapshots are as far apart as they are large, and half the log must span that distance.
    fn fit_log_to_snapshots(&mut self) {
        self.most_log_bytes = self.group.limits.log_bytes + 2 * self.snapshots.largest();
    }

    #[inline]
    fn catch_up(&mut self, sink: &mut Sink<'_>) {
        let (settled, trusted) = (self.settled(), self.checkpoints.trusted);
        let behind = trusted.history.slot.max(trusted.snapshot.slot) > settled;
        if trusted.history.slot > self.decided
            && self.history.at(trusted.history.slot) == Some(trusted.history.digest)
        {
            self.decide(trusted.history.slot);
            sink.wake_at(sink.now());
        }
        if behind || self.left_behind || self.log.end() > settled {
            let stalled = sink.expired(&mut self.stalled);
            if stalled {
                self.checkpoints.ask(sink);
            }
            if behind
                && !self.transfer.is_running()
                && (stalled || std::mem::take(&mut self.left_behind))
            {
                self.transfer.start(self.history.within(settled), settled, &trusted);
            }
        } else {
            self.stalled.reset();
        }
        if self.transfer.is_running()
            && let Some(fetched) = self.transfer.on_turn(settled, sink)
        {
            self.install(fetched, sink);
        }
    }

    fn note_left_behind(&mut self, told: bool, sink: &mut Sink<'_>) {
        if told && !self.transfer.is_running() && !std::mem::replace(&mut self.left_behind, true) {
            self.checkpoints.ask(sink);
        }
    }

    #[cold]
    fn install(&mut self, fetched: Fetched, sink: &mut Sink<'_>) {
        let settled = self.settled();
        self.roll_back(settled, sink);
        match fetched {
            Fetched::Log(staged, digests) => {
                for (slot, digest) in staged
                    .base()
                    .through(staged.end())
                    .zip(digests)
                    .filter(|(slot, _)| *slot > settled)
                {
                    self.put(slot, staged.get(slot).expect("a transfer is whole"), digest, sink);
                }
                self.history.rewind(settled);
                self.history.extend(&self.log, settled);
                self.decide(staged.end());
                sink.count(Count::LogTransfers, 1);
            }
            Fetched::Snapshot(claim, bytes) => {
                let Some(link) = self.snapshots.install(claim, bytes, &mut self.executor) else {
                    return sink.reject(Reject::Malformed);
                };
                self.log.trim(link.slot);
                self.trimmed_bytes = self.executor.totals.log_bytes;
                self.history = History::new(link, self.group.limits.checkpoint_slots);
                self.decide(link.slot);
                self.fit_log_to_snapshots();
                self.checkpoints
                    .attest(Claim { digest: link.digest, snapshot_bytes: None, ..claim }, sink);
                self.checkpoints.attest(claim, sink);
                sink.count(Count::StateTransfers, 1);
            }
        }
        self.rewinds += 1;
        self.stalled.reset();
        sink.wake_at(sink.now());
    }

    fn roll_back(&mut self, last: Slot, sink: &mut Sink<'_>) {
        if self.executor.totals.slot > last {
            self.snapshots.roll_back(last, &mut self.executor);
            self.executor.roll_back(last);
            sink.count(Count::Rollbacks, 1);
        }
    }

    #[inline]
    fn put(&mut self, slot: Slot, entry: Entry<'_>, digest: Digest, sink: &mut Sink<'_>) {
        self.log.put(slot, entry, digest);
        persist(slot, entry, sink);
    }

    /// Answers a request for the slots from `slot` to `mark`, with at most `most` and none after `last`.
    fn serve_log(
        &self,
        frame: &Frame<'_>,
        answer: Kind,
        last: Slot,
        most: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Reject> {
        let (peer, asked) = (frame.replica()?, frame.header);
        if asked.slot <= self.log.base() {
            sink.send(peer, Header { kind: Kind::GONE, ..asked }, &[]);
        } else {
            let header = Header { view: asked.view, ..Header::new(answer, asked.slot) };
            self.log.send(
                peer.into(),
                header,
                last.min(asked.mark).min(asked.slot + (most - 1)),
                &self.group,
                sink,
            );
        }
        Ok(())
    }

    fn serve_snapshot(&self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let (peer, Header { slot, mark: first, .. }) = (frame.replica()?, frame.header);
        let Some(bytes) = self.snapshots.bytes_at(slot) else {
            sink.send(peer, Header { mark: slot, ..Header::new(Kind::GONE, slot) }, &[]);
            return Ok(());
        };
        let pieces = bytes.chunks(self.group.body_bytes()).enumerate();
        for (index, piece) in pieces.skip(first.0 as usize).take(PIECES_PER_ASK as usize) {
            sink.send(
                peer,
                Header { mark: Slot(index as u64), ..Header::new(Kind::SNAPSHOT, slot) },
                &[piece],
            );
        }
        Ok(())
    }
}

#[inline]
fn persist(slot: Slot, entry: Entry<'_>, sink: &mut Sink<'_>) {
    sink.persist(&[&slot.0.to_be_bytes(), entry.prefix().as_bytes(), entry.bundle]);
}
