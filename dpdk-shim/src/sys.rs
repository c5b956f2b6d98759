//! The bindings that `build.rs` generates from `c/shim.h`.

#![allow(non_camel_case_types, clippy::undocumented_unsafe_blocks)]

/// Only C looks inside.
#[repr(C)]
pub struct rte_mbuf([u8; 0]);

/// Only C looks inside.
#[repr(C)]
pub struct rte_mempool([u8; 0]);

include!(concat!(env!("OUT_DIR"), "/sys.rs"));

impl shim_burst {
    pub const EMPTY: Self = Self {
        mbufs: [std::ptr::null_mut(); crate::BURST],
        data: [std::ptr::null_mut(); crate::BURST],
        lens: [0; crate::BURST],
    };
}

/// Gives buffers back to their pools.
///
/// # Safety
/// The caller owns each of them, and uses none of them again.
#[inline]
pub unsafe fn free(mbufs: &mut [*mut rte_mbuf]) {
    // SAFETY: the pointer and the count are one slice's, and the caller gives up what it lists.
    unsafe { rte_pktmbuf_free_bulk(mbufs.as_mut_ptr(), mbufs.len() as u32) }
}
