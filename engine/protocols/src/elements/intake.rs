//! Gathering a turn's bundles, so that their digests are computed side by side.

use chelate_core::wire::Bundle;
use chelate_core::{Digest, Digester, Group, Tape};

/// Bundles that wait for their digests, each with a label. Nothing unchecked enters a log.
pub struct Intake<L> {
    waiting: Tape<L>,
    digester: Digester,
    tag_bytes: usize,
}

impl<L> Intake<L> {
    /// An empty intake, for a group whose bundles have digests.
    pub fn new(group: &Group) -> Self {
        Self {
            waiting: Tape::default(),
            digester: Digester::new(group.hash),
            tag_bytes: group.tag_bytes(),
        }
    }

    /// Adds a bundle.
    #[inline]
    pub fn push(&mut self, label: L, bundle: &Bundle<'_>) {
        self.waiting.push(label, &[bundle.covered, bundle.tags]);
    }

    /// Hands each waiting bundle to `take`, in order, with its label and its digest.
    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(&L, &[u8], Digest)) {
        if self.waiting.is_empty() {
            return;
        }
        let all = self.waiting.since(0);
        let digests = self
            .digester
            .digests(all.clone().map(|(_, bytes)| &bytes[..bytes.len() - self.tag_bytes]));
        for ((label, bytes), &digest) in all.zip(digests) {
            take(label, bytes, digest);
        }
        self.waiting.clear();
    }
}
