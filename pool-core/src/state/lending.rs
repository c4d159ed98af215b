//! Callers asking for resources, and resources coming back.

use std::sync::Arc;

use super::{
    Gate, IdleAction, Machine, Metadata, Phase, Reply, ReplySender, Step, Ticket, Tracked,
};
use crate::types::error::{Cause, Refusal};
use crate::types::time::{CoarseInstant, Nanos};
use crate::{CloseReason, ErrorKind};

/// How long a caller will wait.
#[derive(Clone, Copy)]
pub(crate) struct Timeout {
    pub wait: Nanos,
    /// The scope's `timeout`, if `wait` is what is left of that, and otherwise [`Nanos::NEVER`].
    pub scope: Nanos,
}

impl From<Nanos> for Timeout {
    #[inline]
    fn from(wait: Nanos) -> Self {
        let scope = Nanos::NEVER;
        Self { wait, scope }
    }
}

/// The immediate answer to a request.
pub(crate) enum Answer<R> {
    Lent(R),
    /// A [`Reply`] will follow, unless the waiter [leaves](Machine::leave).
    Queued(Ticket),
    Refused(Arc<Refusal>),
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Serves a caller who will not wait, even for a check. `None` means that all are in use.
    pub fn try_request(&mut self, step: &mut Step<R, W>) -> Result<Option<R>, Arc<Refusal>> {
        self.started = true;
        if let Some(resource) = self.take_idle(true, step) {
            return Ok(Some(resource));
        }
        let kind = match self.phase {
            Phase::Closed => ErrorKind::Closed,
            Phase::Paused => ErrorKind::Paused,
            Phase::Open if self.queue.len() >= self.room() => {
                self.exhausted = true;
                return Ok(None);
            }
            Phase::Open => ErrorKind::NotReady,
        };
        self.missed = kind == ErrorKind::NotReady;
        Err(self.refusal(kind, step.now))
    }

    /// Serves a caller who will wait for up to `timeout`.
    #[inline(always)]
    pub fn request(&mut self, waiter: W, timeout: Timeout, step: &mut Step<R, W>) -> Answer<R> {
        if !self.started {
            self.started = true;
        }
        if let Some(resource) = self.take_idle(false, step) {
            return Answer::Lent(resource);
        }
        // Waiters that the pool has room for do not count, as they wait only for a connect.
        let is_full = |max: usize| self.queue.len() >= max.saturating_add(self.room());
        if self.phase != Phase::Closed && self.limits.max_waiters.is_some_and(is_full) {
            self.count_refusal(ErrorKind::QueueFull, Nanos::ZERO);
            return Answer::Refused(self.refusal(ErrorKind::QueueFull, step.now));
        }
        let ticket = self.new_ticket(timeout, step);
        self.enqueue(waiter, ticket, step)
    }

    /// Queues a waiter at the position of `ticket`. A waiter that was handed an unfit resource
    /// comes back here with its old ticket.
    #[inline(always)]
    pub fn enqueue(&mut self, waiter: W, ticket: Ticket, step: &mut Step<R, W>) -> Answer<R> {
        if self.phase == Phase::Closed {
            return Answer::Refused(self.refusal(ErrorKind::Closed, step.now));
        }
        if ticket.deadline <= step.now.exact {
            self.prepare_for_retry(step);
            self.count_refusal(ErrorKind::TimedOut, step.now.exact.since(ticket.since));
            return Answer::Refused(self.refusal(ErrorKind::TimedOut, step.now));
        }
        self.queue.insert(ticket, waiter);
        self.wake_by(ticket.deadline, step);
        Answer::Queued(ticket)
    }

    /// Removes a waiter or a watcher. If it is not here, its reply is on the way.
    pub fn leave(&mut self, ticket: Ticket) -> Option<W> {
        let mut queues = std::iter::once(&mut self.queue).chain(&mut self.watchers);
        let (_, waiter) = queues.find_map(|queue| queue.remove(ticket.number))?;
        Some(waiter)
    }

    /// The waiter whom [`give_back`](Self::give_back) would serve with this resource, if any. The
    /// resource stays lent, and the caller sends it. This saves 22 ns of the 303 that a queued loan
    /// takes, and without it the pool is not 1.5 times as fast as others when tasks queue.
    #[inline]
    pub fn pass_on(&mut self, meta: &Metadata, step: &mut Step<R, W>) -> Option<W> {
        let action = self.classify_arrival(meta, self.live() - 1, step.now.coarse);
        (action == IdleAction::Lend && self.has_waiter_to_serve())
            .then(|| self.next_waiter(None, step))
    }

    /// Takes back a lent resource that is clean.
    #[inline]
    pub fn give_back(&mut self, resource: R, step: &mut Step<R, W>) {
        self.lent -= 1;
        self.admit(resource, None, step);
    }

    /// Takes back a lent resource in order to close it.
    pub fn discard(
        &mut self,
        resource: R,
        reason: CloseReason,
        cause: Option<Cause>,
        step: &mut Step<R, W>,
    ) {
        self.lent -= 1;
        self.retire(resource, reason, cause, step);
        self.suspect_idle(reason, self.failure_epoch, step);
    }

    /// Frees the slot of a lent resource that will not come back.
    pub fn detach(&mut self, id: u64) {
        self.lent -= 1;
        self.registry.close(id);
    }

    /// Decides the fate of a resource that is new, returned, reset or checked, and is for the
    /// moment counted nowhere. `connect` is how long it took to open, if it is new.
    #[inline]
    pub(super) fn admit(&mut self, resource: R, connect: Option<Nanos>, step: &mut Step<R, W>) {
        let meta = resource.meta();
        match self.classify_arrival(meta, self.live(), step.now.coarse) {
            IdleAction::Retire(reason) => self.retire(resource, reason, None, step),
            IdleAction::Check if meta.skipped_check => self.check(resource, step),
            IdleAction::Lend if self.has_waiter_to_serve() => {
                self.hand_off(resource, connect, step)
            }
            IdleAction::Lend | IdleAction::Check => self.store(resource, step),
        }
    }

    /// Classifies a resource that joins `others` live ones.
    #[inline]
    fn classify_arrival(&self, meta: &Metadata, others: usize, now: CoarseInstant) -> IdleAction {
        if self.phase == Phase::Closed {
            IdleAction::Retire(CloseReason::PoolClosed)
        } else if !Gate(self.first_current_id).admits(meta.id) {
            IdleAction::Retire(CloseReason::Cleared)
        } else if others >= self.limits.max_size {
            IdleAction::Retire(CloseReason::Shrunk)
        } else {
            self.ages.classify(meta, now, false)
        }
    }

    /// Hands idle resources to waiters, and starts no more checks than there are waiters.
    pub(super) fn serve_from_idle(&mut self, step: &mut Step<R, W>) {
        while self.has_waiter_to_serve()
            && let Some((resource, action)) = self.pop_idle(step)
        {
            if action == IdleAction::Lend {
                self.hand_off(resource, None, step);
            } else if self.queue.len() > self.jobs.due_back() {
                self.check(resource, step);
            } else {
                return self.idle.push_back(resource);
            }
        }
    }

    /// Classifies a resource from the idle list. It needs a check if another resource has been
    /// found broken since it became idle.
    pub(super) fn classify_idle(
        &self,
        meta: &Metadata,
        now: CoarseInstant,
        spare: bool,
    ) -> IdleAction {
        match self.ages.classify(meta, now, spare) {
            IdleAction::Lend if meta.failure_epoch != self.failure_epoch => IdleAction::Check,
            action => action,
        }
    }

    #[inline]
    pub(super) fn new_ticket(&mut self, timeout: Timeout, step: &Step<R, W>) -> Ticket {
        self.next_ticket += 1;
        Ticket {
            number: self.next_ticket,
            since: step.now.exact,
            deadline: step.now.exact.after(timeout.wait),
            scope_timeout: timeout.scope,
        }
    }

    pub(super) fn refuse_waiters(&mut self, kind: ErrorKind, step: &mut Step<R, W>) {
        let refusal = self.refusal(kind, step.now);
        while let Some((_, waiter)) = self.queue.pop() {
            step.reply(waiter, Reply::Refusal(refusal.clone()));
        }
    }

    /// Counts a caller who got no loan after waiting for `waited`.
    pub fn count_refusal(&mut self, kind: ErrorKind, waited: Nanos) {
        if kind == ErrorKind::TimedOut {
            self.registry.totals.timed_out += 1;
            self.registry.record_wait(waited, None);
        } else if kind == ErrorKind::QueueFull {
            self.registry.totals.rejected += 1;
        }
    }

    fn has_waiter_to_serve(&self) -> bool {
        self.phase == Phase::Open && !self.queue.is_empty()
    }

    /// How many more loans could be out at once.
    pub(super) fn room(&self) -> usize {
        match self.phase {
            Phase::Open => self.limits.max_size.saturating_sub(self.lent),
            Phase::Paused | Phase::Closed => 0,
        }
    }

    /// Lends to a newcomer, unless that would overtake a waiter.
    #[inline]
    fn take_idle(&mut self, skip_check: bool, step: &mut Step<R, W>) -> Option<R> {
        if self.phase != Phase::Open || !self.queue.is_empty() {
            return None;
        }
        let (mut resource, action) = self.pop_idle(step)?;
        if action == IdleAction::Check {
            if !skip_check {
                self.idle.push_back(resource);
                return None;
            }
            resource.meta_mut().skipped_check = true;
        }
        self.note_loan();
        self.count_lent(step);
        Some(resource)
    }

    /// Takes the newest idle resource that is not too old, and retires those that are.
    fn pop_idle(&mut self, step: &mut Step<R, W>) -> Option<(R, IdleAction)> {
        loop {
            let resource = self.idle.pop_back()?;
            let spare = self.idle.len() >= self.limits.min_idle;
            match self.classify_idle(resource.meta(), step.now.coarse, spare) {
                IdleAction::Retire(reason) => self.retire(resource, reason, None, step),
                action => return Some((resource, action)),
            }
        }
    }

    /// A caller with no time left never queues, so nothing else would start the check or the
    /// connect that lets its next try succeed.
    #[cold]
    fn prepare_for_retry(&mut self, step: &mut Step<R, W>) {
        self.missed = true;
        if self.phase == Phase::Open && self.jobs.due_back() == 0 {
            self.check_newest(step);
        }
    }

    #[inline]
    fn hand_off(&mut self, resource: R, connect: Option<Nanos>, step: &mut Step<R, W>) {
        let waiter = self.next_waiter(connect, step);
        self.count_lent(step);
        step.reply(waiter, Reply::Resource(resource));
    }

    #[inline(always)]
    fn next_waiter(&mut self, connect: Option<Nanos>, step: &mut Step<R, W>) -> W {
        self.note_loan();
        loop {
            let (ticket, waiter) = self.queue.pop().expect("the last waiter is never shed");
            let waiter = match ticket.scope_timeout {
                Nanos::NEVER => Some(waiter),
                _ => self.shed_if_late(ticket, waiter, step),
            };
            if let Some(waiter) = waiter {
                self.registry
                    .record_wait(step.now.exact.since(ticket.since), connect);
                return waiter;
            }
        }
    }

    #[inline]
    fn note_loan(&mut self) {
        // An unconditional store would take the cache line from the other cores.
        if self.last_was_dead {
            self.last_was_dead = false;
        }
    }

    #[inline]
    fn count_lent(&mut self, step: &mut Step<R, W>) {
        self.lent += 1;
        self.sweep_by(step.now.coarse.after(self.ages.sweep_period), step);
    }

    fn store(&mut self, mut resource: R, step: &mut Step<R, W>) {
        resource.meta_mut().failure_epoch = self.failure_epoch;
        let meta = *resource.meta();
        let is_older = |other: &R| other.meta().idle_since <= meta.idle_since;
        if self.idle.back().is_none_or(is_older) {
            self.idle.push_back(resource);
        } else {
            self.idle
                .insert(self.idle.partition_point(is_older), resource);
        }
        let keepalive = meta.verified_at.after(self.ages.keepalive);
        self.sweep_by(keepalive.min(self.next_idle_timeout()), step);
    }
}
