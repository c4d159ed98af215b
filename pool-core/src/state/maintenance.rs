//! What happens because time passes.

use super::{Action, IdleAction, Machine, Reply, ReplySender, Step, Tracked};
use crate::ErrorKind;
use crate::types::time::{CoarseInstant, Instant, Nanos};

/// The shortest time between ticks, so that deadlines close together share one.
const LEAST_SLEEP: Nanos = Nanos::millis(1);

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Acts on every deadline that has come, and asks to be woken for the next.
    pub fn tick(&mut self, step: &mut Step<R, W>) {
        // While this is in the past, nothing below asks for a wake-up of its own.
        self.wake_at = crate::types::time::TimePoint(0);
        self.age_jobs(step);
        self.expire_waiters(step);
        self.expire_watchers(step);
        if self.sweep_at <= step.now.coarse {
            self.sweep(step);
        }
        self.queue.shrink();

        self.wake_at = Instant::NEVER;
        let next = (self.queue.next_deadline())
            .min(self.jobs.next_change())
            .min(self.next_watcher_deadline())
            .min(step.now.exact_after(self.sweep_at));
        self.wake_by(next.max(step.now.exact.after(LEAST_SLEEP)), step);
    }

    #[inline]
    pub(super) fn wake_by(&mut self, time: Instant, step: &mut Step<R, W>) {
        if time < self.wake_at {
            self.wake_at = time;
            step.actions.push(Action::WakeAt(time));
        }
    }

    #[inline]
    pub(super) fn sweep_by(&mut self, time: CoarseInstant, step: &mut Step<R, W>) {
        if time < self.sweep_at {
            self.sweep_at = time;
            self.wake_by(step.now.exact_after(time), step);
        }
    }

    pub(super) fn next_idle_timeout(&self) -> CoarseInstant {
        match self.idle.front() {
            Some(oldest) if self.idle.len() > self.limits.min_idle => {
                oldest.meta().idle_since.after(self.ages.idle_timeout)
            }
            _ => CoarseInstant::NEVER,
        }
    }

    fn expire_waiters(&mut self, step: &mut Step<R, W>) {
        if self.queue.next_deadline() > step.now.exact {
            return;
        }
        let refusal = self.refusal(ErrorKind::TimedOut, step.now);
        while let Some((since, waiter)) = self.queue.pop_expired(step.now.exact) {
            self.count_timeout(since, step);
            step.reply(waiter, Reply::Refusal(refusal.clone()));
        }
    }

    /// Retires or checks each idle resource that is due, and looks for leaks.
    fn sweep(&mut self, step: &mut Step<R, W>) {
        let now = step.now.coarse;
        self.swept_at = now;
        let mut next = self.registry.next_expiry(now);
        let mut kept = self.idle.len();
        for _ in 0..self.idle.len() {
            let Some(resource) = self.idle.pop_front() else {
                break;
            };
            let keepalive = resource.meta().verified_at.after(self.ages.keepalive);
            match self.classify_idle(&resource, kept > self.limits.min_idle, now) {
                IdleAction::Retire(reason) => {
                    kept -= 1;
                    self.retire(resource, reason, None, step);
                }
                _ if keepalive <= now => self.check(resource, step),
                _ => {
                    next = next.min(keepalive);
                    self.idle.push_back(resource);
                }
            }
        }
        if self.lent > 0 {
            next = next.min(now.after(self.sweep_period));
        }
        let (threshold, mut leaks) = (self.limits.leak_threshold.into(), Vec::new());
        let next_leak = self.registry.find_leaks(threshold, now, &mut leaks);
        if !leaks.is_empty() {
            step.actions.push(Action::ReportLeaks(leaks.into()));
        }
        self.sweep_at = next.min(next_leak).min(self.next_idle_timeout());
    }
}
