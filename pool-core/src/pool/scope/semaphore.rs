//! The fair semaphore behind a scope's `max_loans`, which adapters can use too.
//!
//! Every caller takes a numbered ticket. A permit that is released goes straight to the lowest
//! ticket in the queue, so no permit is free while anyone waits, and no newcomer can overtake.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;

use crate::types::record::{Caller, Site};

/// How many of the oldest holders an error names.
const NAMED_HOLDERS: usize = 3;

/// A semaphore that serves its callers in order, and knows who holds its permits.
pub struct Semaphore {
    name: &'static str,
    permits: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_ticket: u64,
    /// Where each permit was asked for, and when it was granted.
    holders: BTreeMap<u64, (Caller, Instant)>,
    /// Not empty only while there are `permits` holders.
    queue: BTreeMap<u64, (Caller, Option<Waker>)>,
}

/// A place in a semaphore's queue, and later one of its permits. Dropping it gives up either.
#[derive(Debug)]
pub struct Permit {
    semaphore: Arc<Semaphore>,
    ticket: u64,
}

impl Semaphore {
    /// A semaphore with this many permits, which errors call `name`.
    pub fn new(name: &'static str, permits: usize) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new(Self {
            name,
            permits,
            state,
        })
    }

    /// Takes a permit or joins the queue, unless `max_waiters` already wait. Also says whether the
    /// permit was granted at once.
    pub fn request(self: &Arc<Self>, site: Site, max_waiters: usize) -> Option<(Permit, bool)> {
        let caller = Caller::current(site);
        let mut state = self.state.lock();
        let (ticket, is_granted) = (state.next_ticket, state.holders.len() < self.permits);
        if is_granted {
            state.holders.insert(ticket, (caller, Instant::now()));
        } else if state.queue.len() < max_waiters {
            state.queue.insert(ticket, (caller, None));
        } else {
            return None;
        }
        state.next_ticket += 1;
        let semaphore = Arc::clone(self);
        Some((Permit { semaphore, ticket }, is_granted))
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.state.lock().queue.is_empty()
    }

    /// The name, the counts and the oldest holders, for an error.
    pub fn describe(&self) -> String {
        let state = self.state.lock();
        let (held, waiting) = (state.holders.len(), state.queue.len());
        let oldest: Vec<_> = state
            .holders
            .values()
            .take(NAMED_HOLDERS)
            .copied()
            .collect();
        drop(state);
        let name = |&(caller, since): &(Caller, Instant)| {
            format!("from {caller} for {}ms", since.elapsed().as_millis())
        };
        let oldest: Vec<_> = oldest.iter().map(name).collect();
        format!(
            "{} ({held} of {} taken, {waiting} waiting); oldest holders: {}",
            self.name,
            self.permits,
            oldest.join(", ")
        )
    }
}

impl Permit {
    /// Waits until this has left the queue.
    pub async fn granted(&self) {
        poll_fn(|context| {
            let waker = context.waker().clone();
            let mut state = self.semaphore.state.lock();
            let Some((_, slot)) = state.queue.get_mut(&self.ticket) else {
                return Poll::Ready(());
            };
            // A waker's destructor may run any code, so it runs after the lock is released.
            let _old_waker = slot.replace(waker);
            drop(state);
            Poll::Pending
        })
        .await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.semaphore.state.lock();
        if state.holders.remove(&self.ticket).is_none() {
            let _place = state.queue.remove(&self.ticket);
            drop(state);
        } else if let Some((ticket, (caller, waker))) = state.queue.pop_first() {
            state.holders.insert(ticket, (caller, Instant::now()));
            drop(state);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.permits.fmt(f)
    }
}
