use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

pub(crate) use std::sync::atomic::AtomicU64;

pub(crate) use crossbeam_utils::atomic::AtomicCell;
pub(crate) use parking_lot::Mutex;
// This `Arc` has no weak count, so its last owner can unwrap it without an atomic write.
pub(crate) use triomphe::Arc;

/// Whether this is a loom model, which has no timer thread and must not reuse a thread cache.
pub(crate) const MODELLED: bool = false;

/// The slots of a thread cache: one for each bit of its marks.
pub(crate) const SLOTS: usize = u64::BITS as usize;

#[inline]
pub(crate) fn exact_nanos() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

#[inline]
pub(crate) fn coarse_nanos() -> u64 {
    // The plain `now` also writes a global, which every core would fight over.
    let ticks = coarsetime::Instant::now_without_cache_update().as_ticks();
    coarsetime::Duration::from_ticks(ticks).as_nanos()
}

/// A number for this thread, counted from 1 in order of first use.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        std::hint::cold_path();
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}
