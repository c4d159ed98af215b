//! What an operator can do to a running pool, and waiting for it to take effect.

use super::{Machine, Phase, Reply, ReplySender, Step, Tracked};
use crate::types::time::{Instant, Nanos};
use crate::{CloseReason, ErrorKind, EventKind};

/// A state of the whole pool that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// `min_idle` resources are open, and at least one.
    Warm,
    /// The pool is closed.
    Closed,
    /// The pool is closed, and so is every resource.
    Drained,
}

pub(super) struct Watcher<W> {
    ticket: u64,
    goal: Goal,
    deadline: Instant,
    waiter: W,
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
            self.refuse_all(ErrorKind::Closed, step);
            self.refuse_watchers(ErrorKind::Closed, |each| each.goal == Goal::Warm, step);
            for (_, waiter) in self.close_watchers.drain() {
                step.reply(waiter, Reply::Notice);
            }
            self.retire_idle(CloseReason::PoolClosed, step);
        }
    }

    /// Promises `waiter` a reply when `goal` is reached or `timeout` runs out. Gives its ticket.
    pub fn watch(&mut self, goal: Goal, waiter: W, timeout: Nanos, step: &mut Step<R, W>) -> u64 {
        let ticket = self.queue.skip_ticket();
        if goal == Goal::Warm && self.phase == Phase::Closed {
            let refusal = self.refusal(ErrorKind::Closed, step.now);
            step.reply(waiter, Reply::Refusal(refusal));
            return ticket;
        }
        if goal == Goal::Closed && self.phase != Phase::Closed {
            self.close_watchers.insert(ticket, waiter);
            return ticket;
        }
        self.started |= goal == Goal::Warm;
        let deadline = step.now.exact.after(timeout);
        self.watchers.push(Watcher {
            ticket,
            goal,
            deadline,
            waiter,
        });
        self.wake_by(deadline, step);
        ticket
    }

    pub(super) fn stop_watching(&mut self, ticket: u64) -> Option<W> {
        self.close_watchers.remove(&ticket).or_else(|| {
            let index = self
                .watchers
                .iter()
                .position(|each| each.ticket == ticket)?;
            Some(self.watchers.swap_remove(index).waiter)
        })
    }

    pub(super) fn notify_watchers(&mut self, step: &mut Step<R, W>) {
        let warm = self.live() >= self.warm_size();
        let closed = self.phase == Phase::Closed;
        let drained = closed && self.size() == 0;
        let reached = |watcher: &mut Watcher<W>| match watcher.goal {
            Goal::Warm => warm,
            Goal::Closed => closed,
            Goal::Drained => drained,
        };
        for watcher in self.watchers.extract_if(.., reached) {
            step.reply(watcher.waiter, Reply::Notice);
        }
    }

    pub(super) fn expire_watchers(&mut self, step: &mut Step<R, W>) {
        let now = step.now.exact;
        self.refuse_watchers(ErrorKind::TimedOut, |each| each.deadline <= now, step);
    }

    pub(super) fn next_watcher_deadline(&self) -> Instant {
        let deadlines = self.watchers.iter().map(|watcher| watcher.deadline);
        deadlines.min().unwrap_or(Instant::NEVER)
    }

    pub(super) fn lacking_for_warm_up(&self) -> usize {
        if self.watchers.iter().any(|each| each.goal == Goal::Warm) {
            self.warm_size().saturating_sub(self.live())
        } else {
            0
        }
    }

    /// A warm-up's deadline is for each resource, not for all of a large `min_idle`.
    pub(super) fn extend_warm_up(&mut self, step: &Step<R, W>) {
        let deadline = step.now.exact.after(self.limits.acquire_timeout.into());
        for watcher in &mut self.watchers {
            if watcher.goal == Goal::Warm {
                watcher.deadline = deadline;
            }
        }
    }

    pub(super) fn fail_warm_up(&mut self, step: &mut Step<R, W>) {
        self.refuse_watchers(
            ErrorKind::ConnectFailed,
            |each| each.goal == Goal::Warm,
            step,
        );
    }

    fn warm_size(&self) -> usize {
        self.limits.min_idle.max(1)
    }

    fn retire_idle(&mut self, reason: CloseReason, step: &mut Step<R, W>) {
        while let Some(resource) = self.idle.pop_front() {
            self.retire(resource, reason, None, step);
        }
    }

    fn refuse_watchers(
        &mut self,
        kind: ErrorKind,
        chosen: impl Fn(&Watcher<W>) -> bool,
        step: &mut Step<R, W>,
    ) {
        if self.watchers.iter().any(&chosen) {
            let refusal = self.refusal(kind, step.now);
            for watcher in self.watchers.extract_if(.., |each| chosen(each)) {
                step.reply(watcher.waiter, Reply::Refusal(refusal.clone()));
            }
        }
    }
}
