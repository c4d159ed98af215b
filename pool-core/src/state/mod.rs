//! Every rule of the pool, as a state machine with no I/O, no clock and no lock.
//!
//! The runtime tells the [`Machine`] of one event, calls [`Machine::settle`], and then carries out
//! the actions that have collected in the [`Step`]. `R` is a resource, and `W` is a way to send
//! one reply to whoever waits.
//!
//! It is fair because a resource never rests while a waiter could use it: one that comes back goes
//! straight to the head of the queue, and a newcomer may take an idle one only if nobody waits.

mod backoff;
mod fitness;
mod health;
mod jobs;
mod lending;
mod maintenance;
mod operations;
mod overload;
mod queue;
mod registry;
#[cfg(all(test, not(pinjam_loom)))]
mod simulation;
mod step;

use std::collections::VecDeque;
use std::sync::Arc;

use backoff::Backoff;
pub(crate) use fitness::{AgeLimits, Gate, IdleAction, Metadata};
pub(crate) use jobs::Failure;
use jobs::Jobs;
pub(crate) use lending::{Answer, Timeout};
pub(crate) use operations::Goal;
pub(crate) use overload::Abandoned;
use overload::Overload;
use queue::Queue;
pub(crate) use queue::Ticket;
use registry::Registry;
pub(crate) use registry::SharedRecord;
pub(crate) use step::{Action, JobSpec, Reply, ReplySender, Step};

use crate::config::Limits;
use crate::types::diagnosis::{Counts, Diagnosis};
use crate::types::error::Refusal;
use crate::types::stats::Totals;
use crate::types::time::{CoarseInstant, Instant, Now};
use crate::{CloseReason, ErrorKind};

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

/// The whole state of a pool. Each resource is counted in exactly one place:
///
/// ```text
/// size = idle + lent + jobs (connecting, checking, resetting, closing)
/// ```
///
/// A connect starts only while `size < max_size`.
#[repr(C)]
pub(crate) struct Machine<R, W> {
    /// The fields that every waiter writes come first, so that they share a cache line with the lock.
    next_ticket: u64,
    queue: Queue<W>,
    phase: Phase,
    /// The resources that are with a borrower, on the way to one, or in the thread cache.
    lent: usize,
    /// In order of `idle_since`. Loans come from the back, so that the front can time out.
    idle: VecDeque<R>,
    jobs: Jobs<W>,
    /// Those who wait for the whole pool to reach a state, indexed by [`Goal`].
    watchers: [Queue<W>; 3],
    /// False until the first request, because building a pool must open nothing.
    started: bool,
    /// A caller who would not wait has just found no resource to lend, so the pool opens one for
    /// its next try.
    missed: bool,
    /// `try_acquire` has found every resource in use, and they still are.
    exhausted: bool,
    /// A health probe is waiting for a check or a connect to succeed, or for a connect to fail.
    is_probing: bool,
    next_id: u64,
    /// Resources with a lower id were opened before the last `clear`.
    first_current_id: u64,
    /// Grows when a resource is found dead. Those that were idle then are checked before a loan.
    failure_epoch: u64,
    /// A resource has been found dead, and none has been lent or has passed a check since.
    last_was_dead: bool,
    backoff: Backoff,
    /// When the idle resources and the loans next need to be looked at.
    sweep_at: CoarseInstant,
    /// When the timer will next call [`tick`](Self::tick).
    wake_at: Instant,
    limits: Limits,
    ages: AgeLimits,
    /// Whether a waiter should have a new resource opened rather than wait for a reset.
    reset_is_slow: bool,
    overload: Overload,
    registry: Registry,
    rng: fastrand::Rng,
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    pub fn new(limits: Limits, ages: AgeLimits, reset_is_slow: bool, rng: fastrand::Rng) -> Self {
        Self {
            phase: Phase::Open,
            queue: Queue::new(),
            lent: 0,
            idle: VecDeque::new(),
            jobs: Jobs::new(),
            watchers: [Queue::new(), Queue::new(), Queue::new()],
            next_ticket: 0,
            started: false,
            missed: false,
            exhausted: false,
            is_probing: false,
            next_id: 1,
            first_current_id: 1,
            failure_epoch: 0,
            last_was_dead: false,
            backoff: Backoff::default(),
            sweep_at: CoarseInstant::NEVER,
            wake_at: Instant::NEVER,
            limits,
            ages,
            reset_is_slow,
            overload: Overload::default(),
            registry: Registry::default(),
            rng,
        }
    }

    /// Does whatever the last event has made possible. It must follow every event.
    #[inline]
    pub fn settle(&mut self, step: &mut Step<R, W>) {
        while self.surplus() > 0
            && let Some(resource) = self.idle.pop_front()
        {
            self.retire(resource, CloseReason::Shrunk, None, step);
        }
        if !self.idle.is_empty() {
            self.serve_from_idle(step);
        }
        if self.started && self.phase == Phase::Open && self.size() < self.limits.max_size {
            self.grow(step);
        }
        self.notify_watchers(step);
        if self.missed || self.exhausted {
            self.missed = false;
            self.exhausted &= self.phase == Phase::Open && self.lent >= self.limits.max_size;
        }
    }

    /// Which resources may be lent and returned without telling the machine.
    #[inline]
    pub fn gate(&self) -> Gate {
        if self.exhausted {
            Gate::EXHAUSTED
        } else if self.phase == Phase::Open && self.queue.is_empty() && self.surplus() == 0 {
            Gate(self.first_current_id)
        } else {
            Gate::CLOSED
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

    pub fn totals(&self) -> Totals {
        self.registry.snapshot()
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    fn size(&self) -> usize {
        self.idle.len() + self.lent + self.jobs.len()
    }

    /// The resources that are open and not being closed.
    fn live(&self) -> usize {
        self.idle.len() + self.lent + self.jobs.in_maintenance()
    }

    /// How many resources must still go because the pool was resized.
    fn surplus(&self) -> usize {
        self.live().saturating_sub(self.limits.max_size)
    }

    /// The part of a diagnosis that needs no scan of the resources.
    fn diagnosis(&self, now: Now) -> Diagnosis {
        let last_error = self.backoff.last_error.as_ref();
        Diagnosis {
            counts: self.counts(),
            health: Some(self.health()),
            last_error: last_error.map(|(cause, at)| (cause.clone(), now.exact.since(*at))),
            ..Diagnosis::default()
        }
    }

    /// A refusal that describes the pool at this moment.
    fn refusal(&mut self, kind: ErrorKind, now: Now) -> Arc<Refusal> {
        let mut diagnosis = self.diagnosis(now);
        if kind == ErrorKind::TimedOut {
            diagnosis.holders = self.registry.holders(now.coarse);
            [diagnosis.longest_connect, diagnosis.longest_maintenance] =
                self.jobs.longest(now.exact);
        }
        Arc::new(Refusal { kind, diagnosis })
    }
}
