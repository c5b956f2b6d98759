//! Pools of packet buffers, and one thread's supply from a pool.

use std::cell::RefCell;
use std::ffi::CString;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{BURST, Eal, Error, Port, sys};

/// The size of a thread's cache. It is last in, first out, so the same few buffers stay hot.
const CACHE: usize = 512;
/// A cache grows to one and a half times its size, and vector drivers refill 64 beyond it.
const SLACK: usize = CACHE * 3 / 2 + 64 + BURST;

/// Packet buffers of one size, sized for use by one thread.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub(crate) raw: NonNull<sys::rte_mempool>,
    pub(crate) room: usize,
}

// SAFETY: the pool is never freed. Its ring takes many producers and consumers, and each of its
// caches belongs to one thread.
unsafe impl Send for Pool {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pool {}

impl Pool {
    /// Makes a pool that can have `buffers` of `room` bytes in use at once, on the NUMA node of
    /// the port that it is `near`.
    pub fn new(eal: Eal, buffers: usize, room: usize, near: Option<&Port>) -> Result<Self, Error> {
        static POOLS: AtomicUsize = AtomicUsize::new(0);

        let action = format_args!("make a pool of {buffers} buffers of {room} bytes");
        let count = u32::try_from(buffers.saturating_add(SLACK));
        let size = u16::try_from(room.saturating_add(sys::RTE_PKTMBUF_HEADROOM as usize));
        let (Ok(count), Ok(size)) = (count, size) else {
            return Err(Error::invalid(action, "too large"));
        };
        let name = format!("pool{}", POOLS.fetch_add(1, Ordering::Relaxed));
        let name = CString::new(name).expect("the name holds no NUL");
        let socket = near.map_or(-1, Port::socket);
        let _control = eal.control();
        // SAFETY: DPDK has started, and it copies the name.
        let raw = unsafe {
            sys::rte_pktmbuf_pool_create(name.as_ptr(), count, CACHE as u32, 0, size, socket)
        };
        Ok(Self { raw: NonNull::new(raw).ok_or_else(|| Error::last(action))?, room })
    }

    /// An upper bound on the bytes that such a pool takes.
    pub fn footprint(buffers: usize, room: usize) -> usize {
        const PER_BUFFER: usize = 1024;
        const PER_POOL: usize = 2 << 20;
        // On ordinary pages a buffer that is larger than a page starts on a new one.
        (buffers + SLACK) * (room + PER_BUFFER).next_multiple_of(4096) + PER_POOL
    }
}

/// One thread's supply of empty buffers, which its transmit queues share. Clones share it too.
#[derive(Clone)]
pub struct Buffers {
    pool: Pool,
    spare: Rc<RefCell<Spare>>,
}

/// Owns the buffers of `burst` from `next` on.
struct Spare {
    burst: sys::shim_burst,
    next: usize,
}

impl Buffers {
    /// Draws on `pool`, and registers this thread with DPDK, which gives it a cache in each pool.
    pub fn new(pool: Pool) -> Self {
        thread_local!(static REGISTRATION: Registration = Registration::new());
        REGISTRATION.with(|_| ());
        let spare = Spare { burst: sys::shim_burst::EMPTY, next: BURST };
        Self { pool, spare: Rc::new(RefCell::new(spare)) }
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.pool.room
    }

    /// Whether [`Self::take`] would succeed.
    #[inline]
    pub(crate) fn replenish(&self) -> bool {
        let spare = &mut *self.spare.borrow_mut();
        if spare.next == BURST {
            // SAFETY: the pool lives for ever, and `burst` owns nothing that this overwrites.
            if !unsafe { sys::shim_allocate(self.pool.raw.as_ptr(), &mut spare.burst) } {
                return false;
            }
            spare.next = 0;
        }
        true
    }

    /// A buffer that the caller now owns, and its [`Self::room`] bytes.
    #[inline]
    pub(crate) fn take(&self) -> Option<(*mut sys::rte_mbuf, *mut u8)> {
        if !self.replenish() {
            return None;
        }
        let spare = &mut *self.spare.borrow_mut();
        let at = spare.next;
        spare.next += 1;
        Some((spare.burst.mbufs[at], spare.burst.data[at]))
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // SAFETY: these were never handed out.
        unsafe { sys::free(&mut self.burst.mbufs[self.next..]) }
    }
}

/// This thread's lcore id. It exists only after a pool does, and so after DPDK has started.
struct Registration;

impl Registration {
    fn new() -> Self {
        // SAFETY: DPDK has started. If it has no id left, the thread works without a cache.
        unsafe { sys::rte_thread_register() };
        Self
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: it releases this thread's id, if there is one. Later frees bypass the cache.
        unsafe { sys::rte_thread_unregister() }
    }
}
