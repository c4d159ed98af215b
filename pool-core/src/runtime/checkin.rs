//! The end of a loan.
//!
//! The connector says what state the resource is in. A clean one is [released](Entry::release), a
//! dirty one is reset first, and any other is [discarded](Entry::discard).

use std::sync::Arc;

use super::{Entry, Job, Reply, catch_panic};
use crate::types::error::Cause;
use crate::types::time::CoarseInstant;
use crate::{CloseReason, EventKind, Lend, Returned};

impl<C: Lend> Entry<C> {
    /// Ends a loan that was dropped.
    #[inline]
    pub fn check_in(mut self: Box<Self>) {
        let _guard = self.end_loan();
        if std::thread::panicking() {
            return self.discard(CloseReason::Panicked, None);
        }
        let returned = catch_panic(|| {
            let engine = &self.shared.engine;
            if engine.connector.in_transaction(&self.resource) {
                self.report_open_transaction();
            }
            engine
                .hooks
                .on_return(&engine.connector, &mut self.resource)
        });
        match returned {
            Some(Returned::Clean) => self.release(),
            Some(Returned::NeedsReset) => self.reset(),
            Some(Returned::Broken) => self.discard(CloseReason::Broken, None),
            Some(Returned::Failed(error)) => {
                self.discard(CloseReason::ResetFailed, Some(error.into()))
            }
            None => self.discard(CloseReason::Panicked, None),
        }
    }

    /// Ends a loan whose borrower wants the resource closed.
    pub fn check_in_to_close(mut self: Box<Self>) {
        let _guard = self.end_loan();
        self.discard(CloseReason::Discarded, None);
    }

    /// Ends a loan whose borrower keeps the resource.
    pub fn detach(mut self) -> C::Resource {
        let _guard = self.end_loan();
        let (id, engine) = (self.meta.id, &self.shared.engine);
        self.shared.emit(EventKind::ConnectionClosed {
            id,
            reason: CloseReason::Detached,
            error: None,
        });
        engine.runner.outlive_pool();
        engine.step(|machine, _| machine.detach(id));
        self.resource
    }

    /// Makes a clean resource available, through the thread cache if it needs no decision.
    #[inline]
    pub(super) fn release(self: Box<Self>) {
        let (ages, cache) = (&self.shared.engine.ages, self.shared.engine.cache);
        if ages.was_fresh_at_return(&self.meta) {
            cache.put(self, Self::give_back);
        } else {
            self.give_back();
        }
    }

    /// Gives a clean resource to the machine.
    #[inline(never)]
    pub(super) fn give_back(self: Box<Self>) {
        let engine = &self.shared.engine;
        if !engine.cache.gate().is_open()
            && let Some(waiter) =
                engine.step_without_drain(|machine, step| machine.pass_on(&self.meta, step))
        {
            return waiter.send(Reply::Resource(self));
        }
        // The entry may hold the last reference to the engine, which must outlive the step.
        let shared = Arc::clone(&self.shared);
        (shared.engine).step_without_drain(|machine, step| machine.give_back(self, step));
    }

    #[cold]
    pub(super) fn discard(self: Box<Self>, reason: CloseReason, cause: Option<Cause>) {
        let shared = Arc::clone(&self.shared);
        (shared.engine).step(|machine, step| machine.discard(self, reason, cause, step));
    }

    #[inline(never)]
    fn reset(self: Box<Self>) {
        let shared = Arc::clone(&self.shared);
        shared
            .engine
            .runner
            .reset(Job::reset(Arc::clone(&shared.engine), self));
    }

    /// Returns the scope's guard, which the caller must keep until the resource has gone back.
    #[inline]
    fn end_loan(&mut self) -> Option<Box<dyn Send + Sync>> {
        let (lent_at, now) = (self.shared.record.end_loan(), CoarseInstant::now());
        self.shared.engine.ages.mark_returned(&mut self.meta, now);
        if self.stopwatch.has_reading(lent_at, now) {
            self.report_hold(lent_at, now);
        }
        self.guard.take()
    }
}
