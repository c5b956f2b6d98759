//! A queue of byte records in one ring buffer.

use std::collections::VecDeque;

const ALIGN: u64 = 16;

/// Numbered byte records, each with a label, that are added at the back and dropped at either end.
///
/// It allocates only when it holds more than it ever has, and each record is contiguous. Reply
/// caches and queues of frames are built on it.
#[derive(Clone, Debug)]
pub struct Tape<L> {
    /// Empty, or a power of two long.
    ring: Vec<u8>,
    records: VecDeque<Record<L>>,
    first: u64,
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Record<L> {
    /// Counts on past the end of the ring.
    offset: u64,
    len: u32,
    label: L,
}

impl<L> Record<L> {
    fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    fn range(&self, ring_len: usize) -> std::ops::Range<usize> {
        let start = self.offset as usize & (ring_len - 1);
        start..start + self.len as usize
    }
}

impl<L> Default for Tape<L> {
    fn default() -> Self {
        Self::starting_at(0)
    }
}

impl<L> Tape<L> {
    /// An empty tape whose first record will have this number.
    pub fn starting_at(first: u64) -> Self {
        Self { ring: Vec::new(), records: VecDeque::new(), first, bytes: 0 }
    }

    /// The number of the oldest record.
    pub fn first(&self) -> u64 {
        self.first
    }

    /// The number that the next record will get.
    pub fn end(&self) -> u64 {
        self.first + self.records.len() as u64
    }

    /// Whether there is no record.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The bytes in all records.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a record made of these parts, and returns its number.
    #[inline(always)]
    pub fn push(&mut self, label: L, parts: &[&[u8]]) -> u64 {
        gather(self.reserve(label, parts.iter().map(|part| part.len()).sum()), parts);
        self.end() - 1
    }

    /// Adds a record of `len` bytes, which the caller must overwrite.
    #[inline]
    pub fn reserve(&mut self, label: L, len: usize) -> &mut [u8] {
        let offset = self.place(len as u64).unwrap_or_else(|| self.grow(len));
        let record = Record { offset, len: len.try_into().expect("records are small"), label };
        let range = record.range(self.ring.len());
        self.records.push_back(record);
        self.bytes += len;
        &mut self.ring[range]
    }

    /// The record with this number.
    #[inline]
    pub fn get(&self, number: u64) -> Option<(&L, &[u8])> {
        let record = self.records.get(number.checked_sub(self.first)? as usize)?;
        Some((&record.label, &self.ring[record.range(self.ring.len())]))
    }

    /// The record with this number, to change.
    #[inline]
    pub fn get_mut(&mut self, number: u64) -> Option<(&mut L, &mut [u8])> {
        let record = self.records.get_mut(number.checked_sub(self.first)? as usize)?;
        let range = record.range(self.ring.len());
        Some((&mut record.label, &mut self.ring[range]))
    }

    /// The oldest record.
    pub fn front(&self) -> Option<(&L, &[u8])> {
        self.get(self.first)
    }

    /// The records from this number on.
    pub fn since(&self, number: u64) -> impl Iterator<Item = (&L, &[u8])> + Clone {
        let skipped = (number.saturating_sub(self.first) as usize).min(self.records.len());
        let records = self.records.range(skipped..);
        records.map(|record| (&record.label, &self.ring[record.range(self.ring.len())]))
    }

    /// Drops the oldest record, if there is one.
    #[inline]
    pub fn pop_front(&mut self) {
        if let Some(record) = self.records.pop_front() {
            self.first += 1;
            self.bytes -= record.len as usize;
        }
    }

    /// Drops the records before this number.
    #[inline]
    pub fn trim(&mut self, first: u64) {
        for _ in self.first..first.min(self.end()) {
            self.pop_front();
        }
    }

    /// Drops the records from this number on. Their numbers are given out again.
    pub fn truncate(&mut self, end: u64) {
        let kept = (end.saturating_sub(self.first) as usize).min(self.records.len());
        self.bytes -= self.records.drain(kept..).map(|record| record.len as usize).sum::<usize>();
    }

    /// Drops every record. Numbers go on from where they were.
    pub fn clear(&mut self) {
        self.first = self.end();
        self.records.clear();
        self.bytes = 0;
    }

    #[inline]
    fn place(&self, len: u64) -> Option<u64> {
        let size = self.ring.len() as u64;
        // An empty tape starts again at the front, which is likely to be in the cache.
        let (Some(front), Some(back)) = (self.records.front(), self.records.back()) else {
            return (len < size).then_some(0);
        };
        let mut offset = back.end().next_multiple_of(ALIGN);
        if (offset & (size - 1)) + len > size {
            offset = (offset | (size - 1)) + 1;
        }
        (offset + len - front.offset <= size).then_some(offset)
    }

    /// Moves the records to a larger ring, and returns where one of `len` bytes can follow them.
    #[cold]
    fn grow(&mut self, len: usize) -> u64 {
        let needed = self.bytes + len + (self.records.len() + 1) * ALIGN as usize;
        let mut ring = vec![0; needed.next_power_of_two().max(2 * self.ring.len())];
        let mut offset = 0;
        for record in &mut self.records {
            let bytes = &self.ring[record.range(self.ring.len())];
            ring[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            record.offset = offset;
            offset = record.end().next_multiple_of(ALIGN);
        }
        self.ring = ring;
        offset
    }
}

/// Copies the parts, one after another, to the start of `out`.
#[inline(always)]
pub(crate) fn gather(mut out: &mut [u8], parts: &[&[u8]]) {
    for part in parts.iter().filter(|part| !part.is_empty()) {
        let (head, rest) = out.split_at_mut(part.len());
        head.copy_from_slice(part);
        out = rest;
    }
}
