//! Telling the listeners.

use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Entry, catch_panic};
use crate::types::driver_pool::hide_handle;
use crate::types::record::{Holder, Site};
use crate::types::time::{Instant, Nanos};
use crate::{CheckoutFailure, ErrorKind, EventKind, Events, Lend};

impl<C: Lend> Engine<C> {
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

    /// On a thread of its own, so that a slow listener cannot hold up the timer's.
    pub(super) fn report_leaks(self: &Arc<Self>, leaks: Box<[Holder]>) {
        let engine = Arc::clone(self);
        let report = move || {
            for Holder { id, site, held, .. } in leaks {
                let held = held.into();
                engine.emit(EventKind::LeakSuspected { id, site, held });
            }
        };
        let thread = std::thread::Builder::new().name("pinjam-leaks".into());
        drop(thread.spawn(report));
    }

    /// Reports and counts a checkout that failed before it reached the pool's own queue.
    pub fn record_refusal(self: &Arc<Self>, kind: ErrorKind, site: Site, waited: Duration) {
        if self.events.hears_each_loan() {
            self.report_start(site);
        }
        self.report_failure(CheckoutFailure::Error(kind), site, waited.into());
        if let ErrorKind::TimedOut | ErrorKind::QueueFull = kind {
            self.step(|machine, _| machine.count_refusal(kind, waited.into()));
        }
    }

    #[cold]
    pub(super) fn report_start(&self, site: Site) {
        self.emit(EventKind::CheckoutStarted { site });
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
}

impl<C: Lend> Entry<C> {
    #[cold]
    pub(super) fn report_checkout(&self, site: Site, since: Option<Instant>) {
        let (id, duration) = (self.meta.id, waited(since).into());
        self.shared
            .emit(EventKind::CheckedOut { id, site, duration });
    }
}

pub(super) fn waited(since: Option<Instant>) -> Nanos {
    since.map_or(Nanos::ZERO, |since| Instant::now().since(since))
}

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
