//! Where a log keeps its bundles.

use std::collections::VecDeque;

use chelate_core::Slot;

const BLOCK_BYTES: usize = 128 << 10;

/// Bundles in order of arrival, in blocks that are reused once their slots are trimmed. It takes no
/// more memory than it has ever held, and growing copies nothing, so it never stalls a loop.
#[derive(Default)]
pub(super) struct Arena {
    blocks: VecDeque<Block>,
    /// The number of the oldest block. It wraps.
    first: u32,
    spare: Vec<Vec<u8>>,
}

struct Block {
    bytes: Vec<u8>,
    last: Slot,
}

/// Where a bundle is.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    block: u32,
    start: u32,
    pub len: u32,
}

impl Arena {
    /// Keeps a bundle until its slot is trimmed.
    #[inline]
    pub fn push(&mut self, slot: Slot, bundle: &[u8]) -> Extent {
        if self.blocks.back().is_none_or(|block| block.bytes.len() + bundle.len() > BLOCK_BYTES) {
            let bytes = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
            self.blocks.push_back(Block { bytes, last: slot });
        }
        let index = self.blocks.len() - 1;
        let block = &mut self.blocks[index];
        let start = block.bytes.len() as u32;
        block.bytes.extend_from_slice(bundle);
        block.last = block.last.max(slot);
        Extent { block: self.first.wrapping_add(index as u32), start, len: bundle.len() as u32 }
    }

    #[inline]
    pub fn get(&self, Extent { block, start, len }: Extent) -> &[u8] {
        &self.blocks[block.wrapping_sub(self.first) as usize].bytes[start as usize..]
            [..len as usize]
    }

    /// Frees the oldest blocks, as far as they hold no slot after `base`.
    pub fn trim(&mut self, base: Slot) {
        while let Some(Block { mut bytes, .. }) =
            self.blocks.pop_front_if(|block| block.last <= base)
        {
            bytes.clear();
            self.spare.push(bytes);
            self.first = self.first.wrapping_add(1);
        }
    }
}
