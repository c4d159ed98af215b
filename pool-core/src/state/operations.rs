//! What an operator can do to a running pool, and waiting for it to take effect.

use super::{Machine, Phase, Reply, ReplySender, Step, Ticket, Tracked};
use crate::types::time::{Instant, Nanos};
use crate::{CloseReason, ErrorKind, EventKind};

/// A state of the whole pool that a *watcher* can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// `min_idle` resources are open, and at least one.
    Warm,
    /// The pool is closed.
    Closed,
    /// The pool is closed, and so is every resource.
    Drained,
}

impl Goal {
    pub(super) const ALL: [Self; 3] = [Self::Warm, Self::Closed, Self::Drained];
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    pub fn pause(&mut self, step: &mut Step<R, W>) {
        if self.phase == Phase::Open {
            self.phase = Phase::Paused;
            step.emit(EventKind::PoolPaused);
        }
    }

    pub fn resume(&mut self, step: &mut Step<R, W>) {
        if self.phase == Phase::Paused {
            self.phase = Phase::Open;
            step.emit(EventKind::PoolResumed);
        }
    }

    pub fn resize(&mut self, max_size: usize, step: &mut Step<R, W>) {
        self.limits.max_size = max_size;
        step.emit(EventKind::PoolResized { max_size });
    }

    pub fn clear(&mut self, step: &mut Step<R, W>) {
        if self.phase != Phase::Closed {
            self.first_current_id = self.next_id;
            step.emit(EventKind::PoolCleared);
            self.retire_idle(CloseReason::Cleared, step);
        }
    }

    pub fn close(&mut self, step: &mut Step<R, W>) {
        if self.phase != Phase::Closed {
            self.phase = Phase::Closed;
            step.emit(EventKind::PoolClosed);
            self.refuse_waiters(ErrorKind::Closed, step);
            self.retire_idle(CloseReason::PoolClosed, step);
        }
    }

    /// Promises `watcher` a reply when `goal` is reached or `timeout` has passed.
    pub fn watch(
        &mut self,
        goal: Goal,
        watcher: W,
        timeout: Nanos,
        step: &mut Step<R, W>,
    ) -> Ticket {
        self.started |= goal == Goal::Warm;
        let ticket = self.new_ticket(timeout.into(), step);
        self.watchers[goal as usize].insert(ticket, watcher);
        self.wake_by(ticket.deadline, step);
        ticket
    }

    #[inline]
    pub(super) fn notify_watchers(&mut self, step: &mut Step<R, W>) {
        if self.phase == Phase::Closed {
            self.refuse_watchers(Goal::Warm, ErrorKind::Closed, Instant::NEVER, step);
            self.notify(Goal::Closed, step);
            if self.size() == 0 {
                self.notify(Goal::Drained, step);
            }
        } else if self.lacking_for_warm_up() == Some(0) {
            self.notify(Goal::Warm, step);
        }
    }

    /// Refuses the watchers of `goal` whose deadlines are no later than `until`.
    pub(super) fn refuse_watchers(
        &mut self,
        goal: Goal,
        kind: ErrorKind,
        until: Instant,
        step: &mut Step<R, W>,
    ) {
        while let Some((_, watcher)) = self.watchers[goal as usize].pop_expired(until) {
            let refusal = self.refusal(kind, step.now);
            step.reply(watcher, Reply::Refusal(refusal));
        }
    }

    /// How many more resources a warm-up needs, if one is under way.
    #[inline]
    pub(super) fn lacking_for_warm_up(&self) -> Option<usize> {
        let is_warming = !self.watchers[Goal::Warm as usize].is_empty();
        is_warming.then(|| self.limits.min_idle.max(1).saturating_sub(self.live()))
    }

    /// Restarts the deadline of each warm-up. `acquire_timeout` limits the wait for each connect,
    /// not the time to open all `min_idle` resources.
    pub(super) fn extend_warm_up(&mut self, step: &Step<R, W>) {
        let deadline = step.now.exact.after(self.limits.acquire_timeout.into());
        let watchers = &mut self.watchers[Goal::Warm as usize];
        for (ticket, watcher) in Vec::from_iter(std::iter::from_fn(|| watchers.pop())) {
            watchers.insert(Ticket { deadline, ..ticket }, watcher);
        }
    }

    fn notify(&mut self, goal: Goal, step: &mut Step<R, W>) {
        while let Some((_, watcher)) = self.watchers[goal as usize].pop() {
            step.reply(watcher, Reply::Notice);
        }
    }

    fn retire_idle(&mut self, reason: CloseReason, step: &mut Step<R, W>) {
        while let Some(resource) = self.idle.pop_front() {
            self.retire(resource, reason, None, step);
        }
    }
}
