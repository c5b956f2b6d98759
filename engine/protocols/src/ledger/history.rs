//! The hash chain over the log.

use std::collections::VecDeque;

use chelate_core::wire::{BundleHead, Entry};
use chelate_core::{Digest, Slot};
use zerocopy::IntoBytes;

use super::Log;

/// The hash of the log up to a slot that ends a batch or is a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// The last slot covered.
    pub slot: Slot,
    /// The hash of the link before, and of each slot since: its digest, time, length and marks.
    pub digest: Digest,
}

/// The links of the chain that the log still covers.
pub struct History {
    checkpoint_slots: u64,
    /// Never empty.
    links: VecDeque<Link>,
    hashed: Slot,
    /// The last link's digest, and the slots since.
    open: Vec<u8>,
}

/// What stands for a bundle's digest where replicas trust each other: its head, which names it.
/// A no-op's is zero.
#[inline]
pub fn identity(bundle: &[u8]) -> Digest {
    Digest(bundle.first_chunk::<{ size_of::<BundleHead>() }>().copied().unwrap_or_default())
}

impl History {
    /// A chain that goes on from `start`.
    pub fn new(start: Link, checkpoint_slots: u64) -> Self {
        Self {
            checkpoint_slots,
            links: [start].into(),
            hashed: start.slot,
            open: start.digest.0.into(),
        }
    }

    /// The latest link.
    pub fn last(&self) -> Link {
        self.links[self.links.len() - 1]
    }

    /// The digest of the link at exactly this slot.
    pub fn at(&self, slot: Slot) -> Option<Digest> {
        self.covering(slot).filter(|link| link.slot == slot).map(|link| link.digest)
    }

    /// The first link at or after the slot.
    pub fn covering(&self, slot: Slot) -> Option<Link> {
        self.links.get(self.links.partition_point(|link| link.slot < slot)).copied()
    }

    /// The last link at or before the slot, or the oldest one.
    pub fn within(&self, slot: Slot) -> Link {
        if slot >= self.last().slot {
            return self.last();
        }
        self.links[self.links.partition_point(|link| link.slot <= slot).saturating_sub(1)]
    }

    /// Adds the log's slots up to `last`, which must be held.
    #[inline]
    pub(super) fn extend(&mut self, log: &Log, last: Slot) {
        for slot in self.hashed.through(last) {
            let (entry, digest) = log.get_with_digest(slot).expect("only held slots are hashed");
            self.push(&entry, digest);
        }
    }

    /// Adds the next slot.
    #[inline]
    pub(super) fn push(&mut self, entry: &Entry<'_>, digest: Digest) {
        self.open.extend_from_slice(&digest.0);
        self.open.extend_from_slice(entry.prefix().as_bytes());
        self.hashed = self.hashed + 1;
        if entry.ends_batch || self.hashed.0.is_multiple_of(self.checkpoint_slots) {
            self.links.push_back(Link { slot: self.hashed, digest: Digest::of(&self.open) });
            self.reopen();
        }
    }

    /// A hash of all that has been added, past the last link too.
    pub(super) fn running(&self) -> Digest {
        Digest::of(&self.open)
    }

    /// Forgets all after the last link at or before the slot.
    pub(super) fn rewind(&mut self, slot: Slot) {
        self.links.truncate(self.links.partition_point(|link| link.slot <= slot).max(1));
        self.hashed = self.last().slot;
        self.reopen();
    }

    /// Forgets the links before the checkpoint `base`.
    pub(super) fn trim(&mut self, base: Slot) {
        self.links.drain(..self.links.partition_point(|link| link.slot < base));
    }

    fn reopen(&mut self) {
        self.open.clear();
        self.open.extend_from_slice(&self.last().digest.0);
    }
}
