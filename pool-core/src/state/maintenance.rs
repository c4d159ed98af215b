//! What happens because time passes.

use super::{Action, Goal, IdleAction, Machine, Reply, ReplySender, Step, Tracked};
use crate::ErrorKind;
use crate::types::time::{CoarseInstant, Instant, Nanos, TimePoint};

/// The shortest time between ticks, so that deadlines close together share one.
const MIN_TICK_INTERVAL: Nanos = Nanos::millis(1);

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Acts on every deadline that has come, and asks to be woken for the next.
    pub fn tick(&mut self, step: &mut Step<R, W>) {
        // With `wake_at` in the past, the calls below cannot schedule the timer. It is scheduled
        // once at the end, for the earliest deadline.
        self.wake_at = TimePoint(0);
        self.age_jobs(step);
        self.expire_waiters(step);
        for goal in Goal::ALL {
            self.refuse_watchers(goal, ErrorKind::TimedOut, step.now.exact, step);
        }
        if self.sweep_at <= step.now.coarse {
            self.sweep(step);
        }

        let mut next = (self.jobs.next_change()).min(step.now.exact_after(self.sweep_at));
        for queue in std::iter::once(&mut self.queue).chain(&mut self.watchers) {
            queue.shrink();
            next = next.min(queue.next_deadline());
        }
        self.wake_at = Instant::NEVER;
        self.wake_by(next.max(step.now.exact.after(MIN_TICK_INTERVAL)), step);
    }

    /// Makes sure that there is a tick no later than `time`.
    #[inline]
    pub(super) fn wake_by(&mut self, time: Instant, step: &mut Step<R, W>) {
        if time < self.wake_at {
            self.wake_at = time;
            step.actions.push(Action::WakeAt(time));
        }
    }

    /// Makes sure that there is a sweep soon after `time`.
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
        while let Some((ticket, waiter)) = self.queue.pop_expired(step.now.exact) {
            self.count_refusal(ErrorKind::TimedOut, step.now.exact.since(ticket.since));
            step.reply(waiter, Reply::Refusal(refusal.clone()));
        }
    }

    /// Retires or checks each idle resource that is due, and looks for leaked loans.
    fn sweep(&mut self, step: &mut Step<R, W>) {
        let now = step.now.coarse;
        let mut next = self.registry.next_expiry(now);
        let mut kept = self.idle.len();
        for resource in std::mem::take(&mut self.idle) {
            let keepalive = resource.meta().verified_at.after(self.ages.keepalive);
            match self.classify_idle(resource.meta(), now, kept > self.limits.min_idle) {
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
            next = next.min(now.after(self.ages.sweep_period));
        }
        let (leaks, next_leak) = (self.registry).find_leaks(self.limits.leak_threshold.into(), now);
        if !leaks.is_empty() {
            step.actions.push(Action::ReportLeaks(leaks.into()));
        }
        self.sweep_at = next.min(next_leak).min(self.next_idle_timeout());
    }
}
