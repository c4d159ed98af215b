//! Keeping an overloaded pool useful, and warning when it is not.
//!
//! When callers arrive faster than they are served, the queue grows until each is served just before
//! its deadline, and so runs out of time while it holds the resource. The pool is then fully busy and
//! completes nothing. For callers whose deadline it knows, it prevents that by *shedding*: it refuses
//! a waiter who is too late to finish. For the others it can only notice, and warn.

use rustc_hash::FxHashMap;

use super::{Machine, Reply, ReplySender, Step, Ticket, Tracked};
use crate::types::diagnosis::Diagnosis;
use crate::types::error::Refusal;
use crate::types::time::{CoarseInstant, Nanos};
use crate::{ErrorKind, EventKind};

/// A window is evaluated once it is this long and has this many abandoned calls.
const MIN_WINDOW: Nanos = Nanos::millis(1000);
const MIN_ABANDONED: u64 = 20;

/// What a caller gave up on.
#[derive(Clone, Copy)]
pub(crate) enum Abandoned {
    Wait,
    Query,
}

#[derive(Default)]
pub(super) struct Overload {
    /// Scopes are often made for one request, so they cannot keep their own estimates. Those whose
    /// timeouts have the same highest bit share one, which keeps slow reports apart from quick calls.
    holds: FxHashMap<u32, HoldEstimate>,
    window: Option<Window>,
    has_warned: bool,
}

/// Moving averages of how long loans are held, and of how far each is from that.
struct HoldEstimate {
    mean: u64,
    deviation: u64,
}

/// The period in which abandoned calls are compared with all calls.
struct Window {
    start: CoarseInstant,
    calls_before: u64,
    abandoned: u64,
}

impl Window {
    fn new(start: CoarseInstant, calls_before: u64) -> Self {
        Self {
            start,
            calls_before,
            abandoned: 0,
        }
    }
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Learns from a loan that was taken under a scope's `timeout`. One that outlasted it is ignored,
    /// because its borrower was evidently not bound by it.
    pub fn record_scoped_hold(&mut self, timeout: Nanos, Nanos(held): Nanos) {
        if held < timeout.0 {
            let first = HoldEstimate {
                mean: held,
                deviation: 0,
            };
            let holds = self
                .overload
                .holds
                .entry(timeout.0.leading_zeros())
                .or_insert(first);
            holds.deviation = holds.deviation - holds.deviation / 4 + holds.mean.abs_diff(held) / 4;
            holds.mean = holds.mean - holds.mean / 8 + held / 8;
        }
    }

    /// The time that a call under a scope's `timeout` should have left when it gets its loan.
    ///
    /// It needs a margin, as under overload every waiter is served with barely this much. The margin
    /// also lets the estimate grow when loans are cut short by their deadlines.
    pub fn time_needed(&self, timeout: Nanos) -> Nanos {
        let Some(holds) = self.overload.holds.get(&timeout.0.leading_zeros()) else {
            return Nanos::ZERO;
        };
        let margin = (holds.deviation.saturating_mul(4))
            .max(holds.mean / 4)
            .max(timeout.0 / 20);
        Nanos(holds.mean.saturating_add(margin))
    }

    /// Counts a call whose caller gave up. It returns a warning if most calls now end that way, and
    /// then no other until fewer than a tenth have.
    pub fn count_abandoned(
        &mut self,
        what: Abandoned,
        now: CoarseInstant,
    ) -> Option<EventKind<'static>> {
        match what {
            Abandoned::Wait => self.registry.totals.abandoned_waits += 1,
            Abandoned::Query => self.registry.totals.abandoned_queries += 1,
        }
        let window =
            (self.overload.window).get_or_insert_with(|| Window::new(now, self.registry.calls()));
        window.abandoned += 1;
        if window.abandoned < MIN_ABANDONED || now.since(window.start) < MIN_WINDOW {
            return None;
        }
        let ended = std::mem::replace(window, Window::new(now, self.registry.calls()));
        let abandoned = ended.abandoned;
        let calls = abandoned.max(window.calls_before - ended.calls_before);
        let warns = abandoned > calls / 2 && !self.overload.has_warned;
        self.overload.has_warned = warns || (self.overload.has_warned && abandoned >= calls / 10);
        warns.then_some(EventKind::MostlyAbandoned { abandoned, calls })
    }

    /// Counts a waiter who left because it could share another's loan.
    pub fn count_shared(&mut self) {
        self.registry.totals.shared += 1;
    }

    /// Returns the waiter who has just left the queue if it should be served, and otherwise refuses it.
    ///
    /// It is refused only if the waiters behind it can use every resource at hand. Otherwise one stall
    /// would raise the estimate above the timeout, and no loan would ever lower it again.
    #[cold]
    pub(super) fn shed_if_late(
        &mut self,
        ticket: Ticket,
        waiter: W,
        step: &mut Step<R, W>,
    ) -> Option<W> {
        let needed = self.time_needed(ticket.scope_timeout);
        if ticket.deadline.since(step.now.exact) >= needed
            || self.queue.len() <= self.idle.len() + self.jobs.due_back()
        {
            return Some(waiter);
        }
        self.count_refusal(ErrorKind::TimedOut, step.now.exact.since(ticket.since));
        let (kind, time_needed) = (ErrorKind::TimedOut, Some(needed));
        let diagnosis = Diagnosis {
            time_needed,
            ..self.diagnosis(step.now)
        };
        step.reply(waiter, Reply::Refusal(Refusal { kind, diagnosis }.into()));
        None
    }
}
