//! The ways in which a loan ends.

use std::sync::Arc;

use super::{Engine, Entry, Job, Reply, catch_panic};
use crate::types::error::Cause;
use crate::types::time::{COARSE_LAG, CoarseInstant};
use crate::{CloseReason, EventKind, Lend, Returned};

impl<C: Lend> Entry<C> {
    #[inline]
    pub fn check_in(mut self: Box<Self>) {
        let now = self.end_loan();
        if std::thread::panicking() {
            return self.discard(CloseReason::Panicked, None);
        }
        let returned = catch_panic(|| {
            let connector = &self.shared.engine.connector;
            if connector.in_transaction(&self.resource) {
                self.report_open_transaction();
            }
            (self.shared.engine.hooks).on_return(connector, &mut self.resource)
        });
        self.meta.end_loan(now, C::DETECTS_BROKEN);
        match returned {
            None => self.discard(CloseReason::Panicked, None),
            Some(Returned::Broken) => self.discard(CloseReason::Broken, None),
            Some(Returned::Failed(error)) => {
                self.discard(CloseReason::ResetFailed, Some(error.into()))
            }
            _ if now >= self.meta.expires => self.discard(CloseReason::Expired, None),
            Some(Returned::NeedsReset) => self.reset(),
            Some(Returned::Clean) => self.release(),
        }
    }

    pub fn check_in_to_close(mut self: Box<Self>) {
        self.end_loan();
        self.discard(CloseReason::Discarded, None);
    }

    pub fn detach(mut self) -> C::Resource {
        self.end_loan();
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

    #[inline]
    pub(super) fn release(self: Box<Self>) {
        let cache = self.shared.engine.cache;
        cache.put(self, Self::give_back);
    }

    #[inline(never)]
    pub(super) fn give_back(self: Box<Self>) {
        let engine = &self.shared.engine;
        let pass_on =
            || engine.step_without_drain(|machine, step| machine.pass_on(&self.meta, step));
        match (!engine.cache.is_open()).then(pass_on).flatten() {
            Some(waiter) => waiter.send(Reply::Resource(self)),
            None => self.go_home(|engine, entry| {
                engine.step_without_drain(|machine, step| {
                    (engine.cache).unstock(|older| machine.give_back(older, step));
                    machine.give_back(entry, step);
                });
            }),
        }
    }

    #[cold]
    pub(super) fn discard(self: Box<Self>, reason: CloseReason, cause: Option<Cause>) {
        self.go_home(|engine, entry| {
            engine.step(|machine, step| machine.discard(entry, reason, cause, step));
        });
    }

    #[inline(never)]
    fn reset(self: Box<Self>) {
        self.go_home(|engine, entry| engine.runner.reset(Job::reset(Arc::clone(engine), entry)));
    }

    /// Keeps the engine alive while the entry, which may hold its last reference, is given away.
    #[inline]
    fn go_home(self: Box<Self>, hand_over: impl FnOnce(&Arc<Engine<C>>, Box<Self>)) {
        let shared = Arc::clone(&self.shared);
        hand_over(&shared.engine, self);
    }

    /// Gives the time.
    #[inline]
    fn end_loan(&mut self) -> CoarseInstant {
        let lent_at = self.shared.record.end_loan();
        let is_timed = self.stopwatch.is_running();
        let now = CoarseInstant::now();
        if is_timed || now.since(lent_at) >= COARSE_LAG {
            self.report_hold(lent_at, now);
        }
        now
    }

    #[cold]
    fn report_hold(&mut self, lent_at: CoarseInstant, now: CoarseInstant) {
        let (engine, loans) = (&self.shared.engine, self.shared.record.served().total());
        let (held, weight) = self.stopwatch.read(lent_at, now, loans);
        if weight > 0 {
            engine.loan_totals.lock().holds.record(held, weight);
        }
        if engine.events.hears_each_loan() {
            let (id, held) = (self.meta.id, held.into());
            self.shared.emit(EventKind::CheckedIn { id, held });
        }
    }

    #[cold]
    fn report_open_transaction(&self) {
        self.shared
            .engine
            .loan_totals
            .lock()
            .returned_in_transaction += 1;
        let (id, site) = (self.meta.id, self.shared.record.site());
        (self.shared).emit(EventKind::ReturnedInTransaction { id, site });
    }
}
