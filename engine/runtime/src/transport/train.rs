//! Frames for one neighbour, laid end to end.

/// A buffer that is filled, emptied and filled again, and that zeroes each byte only once.
#[derive(Default)]
pub(super) struct Train {
    bytes: Vec<u8>,
    len: usize,
}

impl Train {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Adds `len` bytes, which the caller must overwrite.
    #[inline]
    pub fn extend(&mut self, len: usize) -> &mut [u8] {
        let start = self.len;
        self.len += len;
        if self.len > self.bytes.len() {
            self.bytes.resize(self.len.next_power_of_two(), 0);
        }
        &mut self.bytes[start..self.len]
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}
