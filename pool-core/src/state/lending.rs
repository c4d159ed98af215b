//! Callers asking for resources, and resources coming back.

use std::sync::Arc;

use super::{
    IdleAction, Machine, Metadata, Phase, Queue, Reply, ReplySender, Step, Ticket, Tracked,
};
use crate::types::error::{Cause, Refusal};
use crate::types::time::{COARSE_LAG, CoarseInstant, Instant, Nanos};
use crate::{CloseReason, ErrorKind};

/// The answer to a request.
pub(crate) enum Answer<R> {
    Lent(R),
    /// A [`Reply`] will follow, unless the waiter [leaves](Machine::leave).
    Queued(Ticket),
    Refused(Arc<Refusal>),
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Lends the newest idle resource, if it was in use a moment ago. Otherwise the pool is quiet,
    /// and the driver should first bring back its cache, so that few resources do all the work.
    pub fn take_recent(&mut self, step: &mut Step<R, W>) -> Option<R> {
        let meta = self.idle.back()?.meta();
        let recent =
            step.now.coarse.since(meta.idle_since) < COARSE_LAG && meta.idle_since > self.swept_at;
        let would_grow =
            self.idle.len() <= self.limits.min_idle && self.size() < self.limits.max_size;
        (recent && !would_grow).then(|| self.take_idle(false, step))?
    }

    /// Serves a caller who will not wait. `None` means that all are in use.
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

    /// Serves a caller who will wait for `timeout`.
    #[inline]
    pub fn request(&mut self, waiter: W, timeout: Nanos, step: &mut Step<R, W>) -> Answer<R> {
        if !self.started {
            self.started = true;
        }
        if let Some(resource) = self.take_idle(false, step) {
            return Answer::Lent(resource);
        }
        // Those whom the pool has room for are waiting for a connect, not for a busy pool.
        let full = |max: usize| self.queue.len() >= max.saturating_add(self.room());
        if self.phase != Phase::Closed && self.limits.max_waiters.is_some_and(full) {
            self.registry.totals.rejected += 1;
            return Answer::Refused(self.refusal(ErrorKind::QueueFull, step.now));
        }

        let place = Ticket {
            ticket: self.queue.next_ticket(),
            since: step.now.exact,
            deadline: step.now.exact.after(timeout),
        };
        self.join(waiter, place, Queue::push, step)
    }

    /// Gives a waiter its old place again, after the resource that it was handed proved unfit.
    pub fn rejoin(&mut self, waiter: W, place: Ticket, step: &mut Step<R, W>) -> Answer<R> {
        self.join(waiter, place, Queue::insert, step)
    }

    #[inline]
    fn join(
        &mut self,
        waiter: W,
        place: Ticket,
        add: impl FnOnce(&mut Queue<W>, Ticket, W) -> Instant,
        step: &mut Step<R, W>,
    ) -> Answer<R> {
        if self.phase == Phase::Closed {
            return Answer::Refused(self.refusal(ErrorKind::Closed, step.now));
        }
        if place.deadline <= step.now.exact {
            // Get something ready for the next try: the idle one that needs a check, or a new one.
            self.missed = true;
            if self.phase == Phase::Open
                && self.jobs.due_back() == 0
                && let Some(resource) = self.idle.pop_back()
            {
                self.check(resource, step);
            }
            self.count_timeout(place.since, step);
            return Answer::Refused(self.refusal(ErrorKind::TimedOut, step.now));
        }
        let deadline = add(&mut self.queue, place, waiter);
        self.wake_by(deadline, step);
        Answer::Queued(place)
    }

    /// Gives up a waiter or a watcher. If it is not here, its reply is on the way.
    pub fn leave(&mut self, ticket: u64) -> Option<W> {
        (self.queue.remove(ticket)).or_else(|| self.stop_watching(ticket))
    }

    /// Names the waiter to whom a clean resource can go straight from its last borrower, if any.
    /// It stays lent, and the driver sends it.
    #[inline]
    pub fn pass_on(&mut self, meta: &Metadata, step: &Step<R, W>) -> Option<W> {
        let wanted = self.surplus() == 0 && meta.id >= self.first_current_id;
        (wanted && self.can_hand_off(meta, step)).then(|| self.serve_first(None, step))
    }

    /// Takes back a lent resource that is clean.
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
        if let CloseReason::Broken | CloseReason::ResetFailed = reason {
            self.failure_epoch += 1;
        }
        self.retire(resource, reason, cause, step);
    }

    /// Frees the slot of a lent resource that will not come back.
    pub fn detach(&mut self, id: u64) {
        self.lent -= 1;
        self.registry.close(id);
    }

    /// Finds a place for a resource that is in nobody's count. `connect` is how long it took to
    /// open, if it is new.
    pub(super) fn admit(&mut self, resource: R, connect: Option<Nanos>, step: &mut Step<R, W>) {
        if let Some(reason) = self.unwanted(resource.meta(), step.now.coarse) {
            self.retire(resource, reason, None, step);
        } else if self.can_hand_off(resource.meta(), step) {
            self.hand_off(resource, connect, step);
        } else {
            self.store(resource, step);
        }
    }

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

    /// Counts a caller who got no loan after waiting for `waited`.
    pub fn count_refusal(&mut self, kind: ErrorKind, waited: Nanos) {
        if kind == ErrorKind::TimedOut {
            self.registry.totals.timed_out += 1;
            self.registry.totals.plain_waits.record(waited, 1);
        } else if kind == ErrorKind::QueueFull {
            self.registry.totals.rejected += 1;
        }
    }

    pub(super) fn count_timeout(&mut self, since: Instant, step: &Step<R, W>) {
        self.registry.totals.timed_out += 1;
        self.record_wait(since, None, step);
    }

    /// Judges a resource that was just taken off the idle list.
    pub(super) fn classify_idle(
        &self,
        resource: &R,
        spare: bool,
        now: CoarseInstant,
    ) -> IdleAction {
        match self.ages.classify(resource.meta(), now, spare) {
            IdleAction::Lend if resource.meta().failure_epoch != self.failure_epoch => {
                IdleAction::Check
            }
            action => action,
        }
    }

    #[inline]
    fn can_hand_off(&self, meta: &Metadata, step: &Step<R, W>) -> bool {
        self.has_waiter_to_serve()
            && self.ages.classify(meta, step.now.coarse, false) == IdleAction::Lend
    }

    fn has_waiter_to_serve(&self) -> bool {
        self.phase == Phase::Open && !self.queue.is_empty()
    }

    /// How many more loans could be out at once.
    fn room(&self) -> usize {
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
        let (resource, action) = self.pop_idle(step)?;
        if action == IdleAction::Check && !skip_check {
            self.idle.push_back(resource);
            return None;
        }
        self.count_lent(step);
        Some(resource)
    }

    /// The newest idle resource that is not too old, retiring those that are.
    fn pop_idle(&mut self, step: &mut Step<R, W>) -> Option<(R, IdleAction)> {
        loop {
            let resource = self.idle.pop_back()?;
            let spare = self.idle.len() >= self.limits.min_idle;
            match self.classify_idle(&resource, spare, step.now.coarse) {
                IdleAction::Retire(reason) => self.retire(resource, reason, None, step),
                action => return Some((resource, action)),
            }
        }
    }

    fn hand_off(&mut self, resource: R, connect: Option<Nanos>, step: &mut Step<R, W>) {
        let waiter = self.serve_first(connect, step);
        self.count_lent(step);
        step.reply(waiter, Reply::Resource(resource));
    }

    #[inline]
    fn serve_first(&mut self, connect: Option<Nanos>, step: &Step<R, W>) -> W {
        let (since, waiter) = self.queue.pop().expect("the caller saw a waiter");
        self.record_wait(since, connect, step);
        waiter
    }

    #[inline]
    fn record_wait(&mut self, since: Instant, connect: Option<Nanos>, step: &Step<R, W>) {
        let wait = step.now.exact.since(since);
        match connect {
            Some(connect) => self.registry.record_wait(wait, connect),
            None => self.registry.totals.plain_waits.record(wait, 1),
        }
    }

    #[inline]
    fn count_lent(&mut self, step: &mut Step<R, W>) {
        self.lent += 1;
        self.sweep_by(step.now.coarse.after(self.sweep_period), step);
    }

    fn store(&mut self, mut resource: R, step: &mut Step<R, W>) {
        resource.meta_mut().failure_epoch = self.failure_epoch;
        let meta = *resource.meta();
        let is_older = |other: &R| other.meta().idle_since <= meta.idle_since;
        if self.idle.back().is_none_or(is_older) {
            self.idle.push_back(resource);
        } else {
            let index = self.idle.partition_point(is_older);
            self.idle.insert(index, resource);
        }
        let keepalive = meta.verified_at.after(self.ages.keepalive);
        self.sweep_by(keepalive.min(self.next_idle_timeout()), step);
    }
}
