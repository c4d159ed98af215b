//! The pool's policy: a counting semaphore whose permits carry the resources.
//!
//! There is no I/O, no clock and no lock in here. A driver tells the machine of one event, calls
//! [`Machine::settle`], and then carries out the [`Step`]'s actions. `R` is a resource and `W` is a
//! way to reach one who waits.
//!
//! It is fair because a resource never rests while a waiter could use it: one that comes back goes
//! straight to the head of the queue, and a newcomer may take an idle one only if nobody waits.

mod backoff;
mod fitness;
mod jobs;
mod lending;
mod maintenance;
mod operations;
mod queue;
mod registry;
#[cfg(all(test, not(pinjam_loom)))]
mod simulation;
mod step;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use crate::types::error::Work;
use crate::types::stats::Totals;
use backoff::Backoff;
pub(crate) use fitness::{AgeLimits, IdleAction, Metadata};
pub(crate) use jobs::Failure;
use jobs::Jobs;
pub(crate) use lending::Answer;
pub(crate) use operations::Goal;
use operations::Watcher;
use queue::Queue;
pub(crate) use queue::Ticket;
use registry::Registry;
pub(crate) use registry::SharedRecord;
pub(crate) use step::{Action, JobSpec, Reply, ReplySender, Step};

use crate::config::Limits;
use crate::types::diagnosis::{Counts, Diagnosis};
use crate::types::error::Refusal;
use crate::types::record::Served;
use crate::types::time::{CoarseInstant, Instant, Nanos, Now, TimePoint};
use crate::{CloseReason, ErrorKind};

/// The [`gate`](Machine::gate) that lets no resource past the lock.
pub(crate) const SHUT: u64 = u64::MAX - 1;

/// Shut too, and since a caller last found every resource in use, none has come back.
pub(crate) const EXHAUSTED: u64 = u64::MAX;

/// What the machine needs to know of a resource.
pub(crate) trait Tracked {
    fn meta(&self) -> &Metadata;
    fn meta_mut(&mut self) -> &mut Metadata;
    fn record(&self) -> SharedRecord;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Open,
    Paused,
    Closed,
}

/// Each resource is in exactly one place, and holds a slot there:
///
/// ```text
/// size = idle + lent + jobs (connecting, checking, resetting, closing)
/// ```
///
/// A connect starts only while `size < max_size`.
#[repr(C)]
pub(crate) struct Machine<R, W> {
    queue: Queue<W>,
    phase: Phase,
    /// Out of the machine's hands: with a borrower, on the way to one, or on the driver's cache.
    lent: usize,
    /// In order of `idle_since`. Loans come from the back, so that the front can age out.
    idle: VecDeque<R>,
    jobs: Jobs<W>,
    watchers: Vec<Watcher<W>>,
    /// Those who wait for the close, by ticket. They may be many, and wait for ever.
    close_watchers: FxHashMap<u64, W>,
    /// Nothing is opened ahead of need until the first call, because `new` does no I/O.
    started: bool,
    /// A caller who would not wait found nothing: open one for its next try.
    missed: bool,
    /// Such a caller found every resource in use, and they still are.
    exhausted: bool,
    next_id: u64,
    /// Resources with a lower id were there before the last `clear`.
    first_current_id: u64,
    /// Resources found dead. Whatever was idle at a death is checked before it is lent.
    failure_epoch: u64,
    backoff: Backoff,
    sweep_at: CoarseInstant,
    /// What was idle then is no longer recent, or piles could keep a surplus in use for ever.
    swept_at: CoarseInstant,
    /// The time that the driver has been asked to tick at.
    wake_at: Instant,
    limits: Limits,
    /// Whether a reset is never worth waiting for.
    reset_is_slow: bool,
    ages: AgeLimits,
    /// How long a lent resource, which may be resting on the cache, can go unlooked at.
    sweep_period: Nanos,
    registry: Registry,
    rng: fastrand::Rng,
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    pub fn new(limits: Limits, reset_is_slow: bool, rng: fastrand::Rng) -> Self {
        let ages = AgeLimits::new(&limits);
        let leak_threshold = Nanos::from(limits.leak_threshold);
        Self {
            phase: Phase::Open,
            queue: Queue::new(),
            lent: 0,
            idle: VecDeque::new(),
            jobs: Jobs::new(),
            watchers: Vec::new(),
            close_watchers: FxHashMap::default(),
            started: false,
            missed: false,
            exhausted: false,
            next_id: 1,
            first_current_id: 1,
            failure_epoch: 0,
            backoff: Backoff::new(),
            sweep_at: CoarseInstant::NEVER,
            swept_at: TimePoint(0),
            wake_at: Instant::NEVER,
            limits,
            reset_is_slow,
            ages,
            sweep_period: ages.idle_timeout.min(ages.keepalive).min(leak_threshold),
            registry: Registry::default(),
            rng,
        }
    }

    /// Does whatever the last event made possible.
    #[inline]
    pub fn settle(&mut self, step: &mut Step<R, W>) {
        if !self.idle.is_empty() {
            self.shed_idle(step);
            self.serve_from_idle(step);
        }
        if self.phase == Phase::Open && self.size() < self.limits.max_size {
            self.grow(step);
        }
        if !self.watchers.is_empty() {
            self.notify_watchers(step);
        }
        if self.missed || self.exhausted {
            self.missed = false;
            self.exhausted &= self.phase == Phase::Open && self.lent >= self.limits.max_size;
        }
    }

    /// The lowest id that may be lent and returned without telling the machine, or [`SHUT`], or
    /// [`EXHAUSTED`].
    #[inline]
    pub fn gate(&self) -> u64 {
        if self.exhausted {
            EXHAUSTED
        } else if self.phase == Phase::Open && self.queue.is_empty() && self.surplus() == 0 {
            self.first_current_id
        } else {
            SHUT
        }
    }

    pub fn counts(&self) -> Counts {
        Counts {
            max_size: self.limits.max_size,
            size: self.size(),
            idle: self.idle.len(),
            in_use: self.lent,
            opening: self.jobs.opening(),
            waiting: self.queue.len(),
            paused: self.phase == Phase::Paused,
        }
    }

    pub fn totals(&self) -> (Totals, Served) {
        (self.registry.totals.clone(), self.registry.served())
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    fn size(&self) -> usize {
        self.idle.len() + self.lent + self.jobs.len()
    }

    /// The resources that are open and not on their way out.
    fn live(&self) -> usize {
        self.idle.len() + self.lent + self.jobs.in_maintenance()
    }

    /// How many more must go, after a resize.
    fn surplus(&self) -> usize {
        self.live().saturating_sub(self.limits.max_size)
    }

    /// Why the pool wants no part of a resource that is in nobody's count, if so.
    fn unwanted(&self, meta: &Metadata, now: CoarseInstant) -> Option<CloseReason> {
        if self.phase == Phase::Closed {
            Some(CloseReason::PoolClosed)
        } else if meta.id < self.first_current_id {
            Some(CloseReason::Cleared)
        } else if self.live() >= self.limits.max_size {
            Some(CloseReason::Shrunk)
        } else if let IdleAction::Retire(reason) = self.ages.classify(meta, now, false) {
            Some(reason)
        } else {
            None
        }
    }

    fn shed_idle(&mut self, step: &mut Step<R, W>) {
        while self.surplus() > 0
            && let Some(resource) = self.idle.pop_front()
        {
            self.retire(resource, CloseReason::Shrunk, None, step);
        }
    }

    /// A refusal that says how things stand.
    fn refusal(&mut self, kind: ErrorKind, now: Now) -> Arc<Refusal> {
        let last_error = self.backoff.last_error.as_ref();
        let mut diagnosis = Diagnosis {
            counts: self.counts(),
            last_error: last_error.map(|(cause, at)| (cause.clone(), now.exact.since(*at))),
            ..Diagnosis::default()
        };
        if kind == ErrorKind::TimedOut {
            diagnosis.holders = self.registry.holders(now.coarse);
            [diagnosis.longest_connect, diagnosis.longest_maintenance] =
                self.jobs.longest(now.exact);
        }
        Arc::new(Refusal { kind, diagnosis })
    }

    fn refuse_all(&mut self, kind: ErrorKind, step: &mut Step<R, W>) {
        let refusal = self.refusal(kind, step.now);
        while let Some((_, waiter)) = self.queue.pop() {
            step.reply(waiter, Reply::Refusal(refusal.clone()));
        }
    }
}
