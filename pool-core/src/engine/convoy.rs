//! Breaking up a convoy of threads.
//!
//! Where threads outnumber cores and loans are brief, a queue never drains: each thread returns its
//! loan to a sleeper and queues again at once, so every loan costs a switch of threads. If it steps
//! aside first, holding nothing, the waiters run and the queue empties. Their order is untouched.

use std::cell::Cell;

use crate::clock::Coarse;
use crate::runner::Role;

thread_local!(static SERVED_AT: Cell<Coarse> = const { Cell::new(Coarse::NEVER) });

/// Notes that the current caller has been served from the queue.
#[inline]
pub(super) fn leave_queue(now: Coarse) {
    if Role::current() == Role::BlockedCaller {
        SERVED_AT.set(now);
    }
}

/// Offers the core to others, if this thread queued for a loan a moment ago and has now returned one.
#[inline]
pub(super) fn step_aside(now: Coarse) {
    if SERVED_AT.replace(Coarse::NEVER) == now {
        std::thread::yield_now();
    }
}
