//! The log: slots that fill in any order and are trimmed from the front.

use std::collections::VecDeque;

use arrayvec::ArrayVec;
use chelate_core::wire::{BundleHead, ENTRY_PREFIX_BYTES, Entry, EntryPrefix, Header, take};
use chelate_core::{Digest, Group, NodeId, Sink, Slot, Time};
use zerocopy::IntoBytes;

use super::arena::{Arena, Extent};

/// What a slot is charged beyond its bundle, so that small ones fill a log too.
const SLOT_OVERHEAD_BYTES: u64 = 96;
const ENTRIES_PER_FRAME: usize = 64;

/// The slots after a base. A slot holds a bundle, is a no-op, or is a hole.
#[derive(Default)]
pub struct Log {
    base: Slot,
    held: Slot,
    places: VecDeque<Option<Place>>,
    bundles: Arena,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Place {
    bundle: Extent,
    time: Time,
    digest: Digest,
    ends_batch: bool,
}

impl Place {
    fn cost(&self) -> u64 {
        u64::from(self.bundle.len) + SLOT_OVERHEAD_BYTES
    }
}

/// What an entry counts towards the log's limit and the next snapshot.
#[inline]
pub(super) fn cost(entry: &Entry<'_>) -> u64 {
    entry.bundle.len() as u64 + SLOT_OVERHEAD_BYTES
}

/// How much of a batch an entry uses up.
#[inline]
pub fn weight(entry: &Entry<'_>) -> usize {
    take::<BundleHead>(entry.bundle).map_or(1, |(head, _)| usize::from(head.requests.get()).max(1))
}

impl Log {
    /// An empty log whose first slot follows `base`.
    pub fn after(base: Slot) -> Self {
        Self { base, held: base, ..Self::default() }
    }

    /// The last slot that was trimmed.
    pub fn base(&self) -> Slot {
        self.base
    }

    /// The last slot before the first hole.
    pub fn held(&self) -> Slot {
        self.held
    }

    /// The last slot that is not a hole.
    pub fn end(&self) -> Slot {
        self.base + self.places.len() as u64
    }

    /// What the slots count towards the log's limit.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether the slot is still to be filled.
    #[inline]
    pub fn is_hole(&self, slot: Slot) -> bool {
        slot > self.held && self.place(slot).is_none()
    }

    /// The slot's contents, unless it is a hole or trimmed.
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<Entry<'_>> {
        let place = self.place(slot)?;
        let bundle = self.bundles.get(place.bundle);
        Some(Entry { time: place.time, ends_batch: place.ends_batch, bundle })
    }

    /// The slot's contents and the digest that they were stored with.
    #[inline]
    pub fn get_with_digest(&self, slot: Slot) -> Option<(Entry<'_>, Digest)> {
        Some((self.get(slot)?, self.place(slot)?.digest))
    }

    /// Fills or overwrites a slot after the base. The caller bounds how far after.
    #[inline(always)]
    pub(super) fn put(&mut self, slot: Slot, entry: Entry<'_>, digest: Digest) {
        let index = self.index(slot).expect("the slot is not trimmed");
        if index > self.places.len() {
            self.places.resize(index, None);
        }
        let place = Place {
            bundle: self.bundles.push(slot, entry.bundle),
            time: entry.time,
            digest,
            ends_batch: entry.ends_batch,
        };
        self.bytes += place.cost();
        match self.places.get_mut(index) {
            Some(old) => self.bytes -= old.replace(place).map_or(0, |old| old.cost()),
            None => self.places.push_back(Some(place)),
        }
        // Reading back what was just written would wait for memory that is not in the cache.
        if slot == self.held + 1 {
            self.held = slot;
            self.advance();
        }
    }

    pub(super) fn end_batch(&mut self, slot: Slot) {
        let place = self.index(slot).and_then(|index| self.places[index].as_mut());
        place.expect("a batch ends at a slot that is held").ends_batch = true;
    }

    /// Forgets the slots up to `base`, holes included, and returns the bytes that they counted.
    pub(super) fn trim(&mut self, base: Slot) -> u64 {
        let gone = (base.0.saturating_sub(self.base.0) as usize).min(self.places.len());
        let freed = self.places.drain(..gone).flatten().map(|place| place.cost()).sum();
        self.bytes -= freed;
        self.base = self.base.max(base);
        self.bundles.trim(base);
        self.held = self.held.max(base);
        self.advance();
        freed
    }

    /// Sends those of the slots from `header.slot` to `last` that are held, packed into frames.
    pub fn send(&self, to: NodeId, header: Header, last: Slot, group: &Group, sink: &mut Sink<'_>) {
        let mut first = header.slot;
        while first <= last {
            let mut run: ArrayVec<(EntryPrefix, &[u8]), ENTRIES_PER_FRAME> = ArrayVec::new();
            let (mut room, mut requests) = (group.body_bytes(), 0);
            for entry in (first - 1).through(last).map_while(|slot| self.get(slot)) {
                let len = ENTRY_PREFIX_BYTES + entry.bundle.len();
                if len > room || run.try_push((entry.prefix(), entry.bundle)).is_err() {
                    break;
                }
                room -= len;
                requests += weight(&entry);
            }
            if !run.is_empty() {
                let parts: ArrayVec<&[u8], { 2 * ENTRIES_PER_FRAME }> =
                    run.iter().flat_map(|(prefix, bundle)| [prefix.as_bytes(), bundle]).collect();
                let requests = requests.try_into().unwrap_or(u16::MAX);
                sink.send(to, Header { slot: first, requests, ..header }, &parts);
            }
            first = first + run.len().max(1) as u64;
        }
    }

    #[inline]
    fn advance(&mut self) {
        while self.place(self.held + 1).is_some() {
            self.held = self.held + 1;
        }
    }

    #[inline]
    fn index(&self, slot: Slot) -> Option<usize> {
        Some(slot.0.checked_sub(self.base.0 + 1)? as usize)
    }

    #[inline]
    fn place(&self, slot: Slot) -> Option<&Place> {
        self.places.get(self.index(slot)?)?.as_ref()
    }
}
