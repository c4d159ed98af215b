//! Telling listeners, callers and the stats what has happened.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Entry, Machine, catch_panic};
use crate::state::Abandoned;
use crate::types::driver_pool::hide_handle;
use crate::types::error::{Asked, Refusal};
use crate::types::record::{Borrower, Holder, Site};
use crate::types::time::{CoarseInstant, Instant, Nanos};
use crate::{CheckoutFailure, Error, ErrorKind, EventKind, Events, Lend};

thread_local!(static IS_WITHDRAWING: Cell<bool> = const { Cell::new(false) });

/// Drops a pending borrow whose caller is served in another way, as by sharing a loan. Unlike a
/// plain drop, this does not count as an abandoned wait.
pub fn withdraw(borrow: impl Future) {
    let before = IS_WITHDRAWING.replace(true);
    catch_panic(|| drop(borrow));
    IS_WITHDRAWING.set(before);
}

/// Counts a waiter whose future is being dropped, and returns any warning that is due.
pub(super) fn count_departure<C: Lend>(machine: &mut Machine<C>) -> Option<EventKind<'static>> {
    if IS_WITHDRAWING.get() {
        machine.count_shared();
        return None;
    }
    machine.count_abandoned(Abandoned::Wait, CoarseInstant::now())
}

impl<C: Lend> Engine<C> {
    /// Reports and counts a checkout that was dropped before it reached the pool's own queue.
    pub fn record_departure(&self, site: Site, since: Instant) {
        self.report_start(site);
        let warning = count_departure(&mut self.machine.lock());
        self.report_departure(site, since, warning);
    }

    pub(super) fn report_departure(
        &self,
        site: Site,
        since: Instant,
        warning: Option<EventKind<'_>>,
    ) {
        if self.events.is_heard() {
            let reason = match IS_WITHDRAWING.get() {
                true => CheckoutFailure::Shared,
                false => CheckoutFailure::Cancelled,
            };
            self.report_failure(reason, site, waited(Some(since)));
            warning.into_iter().for_each(|warning| self.emit(warning));
        }
    }

    pub(super) fn record_abandoned_query(&self) {
        let warning = (self.machine.lock()).count_abandoned(Abandoned::Query, CoarseInstant::now());
        self.emit(EventKind::QueryAbandoned);
        warning.into_iter().for_each(|warning| self.emit(warning));
    }

    /// Reports and counts a checkout that failed before it reached the pool's own queue.
    pub fn record_refusal(self: &Arc<Self>, kind: ErrorKind, site: Site, waited: Duration) {
        self.report_start(site);
        self.report_failure(CheckoutFailure::Error(kind), site, waited.into());
        (self.machine.lock()).count_refusal(kind, waited.into());
    }

    pub(super) fn emit(&self, kind: EventKind<'_>) {
        self.emit_at(self.address.as_deref(), kind);
    }

    pub(super) fn emit_at(&self, address: Option<&str>, kind: EventKind<'_>) {
        if !self.lends_handles() {
            self.events.emit(address, kind);
        } else if let Some(kind) = hide_handle(kind) {
            self.events.emit(self.address.as_deref(), kind);
        }
    }

    /// The listeners run on a new thread, so that a slow one cannot hold up the timer.
    pub(super) fn report_leaks(self: &Arc<Self>, leaks: Box<[Holder]>) {
        let engine = Arc::clone(self);
        let report = move || {
            for leak in leaks {
                let (id, site, held) = (leak.id, leak.caller.site, leak.held.into());
                engine.emit(EventKind::LeakSuspected { id, site, held });
            }
        };
        let thread = std::thread::Builder::new().name("pinjam-leaks".into());
        drop(thread.spawn(report));
    }

    #[inline]
    pub(super) fn report_start(&self, site: Site) {
        if self.events.hears_each_loan() {
            std::hint::cold_path();
            self.emit(EventKind::CheckoutStarted { site });
        }
    }

    #[inline]
    pub(super) fn report_failure(&self, reason: CheckoutFailure, site: Site, waited: Nanos) {
        if self.events.is_heard() {
            let duration = waited.into();
            self.emit(EventKind::CheckoutFailed {
                reason,
                site,
                duration,
            });
        }
    }

    /// Reports the machine's refusal of a checkout, and makes the caller's error from it.
    #[cold]
    pub(super) fn refuse(
        &self,
        refusal: Arc<Refusal>,
        site: Site,
        since: Option<Instant>,
    ) -> Error {
        let waited = waited(since);
        self.report_failure(CheckoutFailure::Error(refusal.kind), site, waited);
        let asked = Asked::Loan(site, Borrower::current());
        Error::new(self.events.shared_label(), refusal, asked, waited)
    }
}

impl<C: Lend> Entry<C> {
    #[cold]
    pub(super) fn report_checkout(&self, site: Site, since: Option<Instant>) {
        let (id, duration) = (self.meta.id, waited(since).into());
        self.shared
            .emit(EventKind::CheckedOut { id, site, duration });
    }

    #[cold]
    pub(super) fn report_hold(&mut self, lent_at: CoarseInstant, now: CoarseInstant) {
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
    pub(super) fn report_open_transaction(&self) {
        self.shared
            .engine
            .loan_totals
            .lock()
            .returned_in_transaction += 1;
        let (id, site) = (self.meta.id, self.shared.record.site());
        (self.shared).emit(EventKind::ReturnedInTransaction { id, site });
    }
}

/// The time since a caller queued, or zero if it did not.
fn waited(since: Option<Instant>) -> Nanos {
    since.map_or(Nanos::ZERO, |since| Instant::now().since(since))
}

/// The address for events. The connector is not asked if nobody listens.
pub(super) fn address_of<C: Lend>(
    connector: &C,
    events: &Events,
    resource: Option<&C::Resource>,
) -> Option<Box<str>> {
    let address = events
        .is_heard()
        .then(|| catch_panic(|| connector.address(resource)))??;
    address.map(String::into_boxed_str)
}
