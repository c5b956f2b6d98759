//! Packets that wait in ordinary memory, where they keep no DPDK buffer from another link.

/// The most packets that wait in one place.
pub const MOST_WAITING: usize = 8192;

const PREFIX: usize = size_of::<u16>();

/// Up to [`MOST_WAITING`] packets, end to end, first in and first out.
///
/// Its memory is reused once it is empty. It grows to the most that it has held, and never shrinks.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    read: usize,
    written: usize,
    packets: usize,
}

impl Batch {
    /// A batch that takes ordinary bursts without allocating. Untouched pages cost nothing.
    pub fn reserved() -> Self {
        Self { bytes: Vec::with_capacity(256 << 10), ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.packets
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets == 0
    }

    /// Adds a packet of `len` bytes for the caller to fill, unless the batch is full.
    #[inline]
    pub fn push(&mut self, len: usize) -> Option<&mut [u8]> {
        let prefix = u16::try_from(len).ok().filter(|_| self.packets < MOST_WAITING)?;
        let (start, end) = (self.written, self.written + PREFIX + len);
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        self.written = end;
        self.packets += 1;
        let (head, packet) = self.bytes[start..end].split_at_mut(PREFIX);
        head.copy_from_slice(&prefix.to_ne_bytes());
        Some(packet)
    }

    /// Takes the oldest packet.
    #[inline]
    pub fn pop(&mut self) -> Option<&[u8]> {
        self.packets = self.packets.checked_sub(1)?;
        let start = self.read + PREFIX;
        let len = u16::from_ne_bytes([self.bytes[self.read], self.bytes[self.read + 1]]);
        let end = start + usize::from(len);
        self.read = end;
        if self.packets == 0 {
            self.clear();
        }
        Some(&self.bytes[start..end])
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.read, self.written, self.packets) = (0, 0, 0);
    }
}
