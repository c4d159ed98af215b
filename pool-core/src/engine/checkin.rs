//! The ways in which a loan ends.

use std::sync::Arc;

use super::{Engine, Entry, shielded};
use crate::clock::{Coarse, Exact};
use crate::{CloseReason, EventKind, Lend, Returned};

impl<C: Lend> Engine<C> {
    #[inline]
    pub fn check_in(self: &Arc<Self>, mut entry: Box<Entry<C>>) {
        self.end_loan(&mut entry);
        if std::thread::panicking() {
            return self.discard(entry, CloseReason::Panicked);
        }
        let returned = shielded(|| {
            if self.connector.in_transaction(&entry.resource) {
                self.report_open_transaction(&entry);
            }
            self.connector.on_return(&mut entry.resource)
        });
        let now = Coarse::now();
        entry.life.rest(now);
        match returned {
            Some(Returned::Clean) if now < entry.life.expires => {
                (self.shelf).put(entry.life.id, entry, |entry| self.give_back(entry));
            }
            Some(Returned::Clean) => self.discard(entry, CloseReason::Expired),
            Some(Returned::NeedsReset) => self.reset(entry),
            Some(Returned::Broken) => self.discard(entry, CloseReason::Broken),
            None => self.discard(entry, CloseReason::Panicked),
        }
    }

    pub fn check_in_to_close(self: &Arc<Self>, mut entry: Box<Entry<C>>) {
        self.end_loan(&mut entry);
        self.discard(entry, CloseReason::Discarded);
    }

    pub fn detach(self: &Arc<Self>, mut entry: Box<Entry<C>>) -> C::Resource {
        self.end_loan(&mut entry);
        let id = entry.life.id;
        entry.home.emit(EventKind::ConnectionClosed {
            id,
            reason: CloseReason::Detached,
            error: None,
        });
        self.runner.outlive_pool();
        self.step(|machine, _| machine.detach(id));
        entry.resource
    }

    #[cold]
    pub(super) fn discard(self: &Arc<Self>, entry: Box<Entry<C>>, reason: CloseReason) {
        self.step(|machine, step| machine.discard(entry, reason, step));
    }

    #[inline(never)]
    fn reset(self: &Arc<Self>, entry: Box<Entry<C>>) {
        self.step(|machine, step| machine.give_back_dirty(entry, step));
    }

    #[inline]
    fn end_loan(&self, entry: &mut Entry<C>) {
        entry.home.record.end_loan();
        if let Some(started) = entry.stopwatch.started {
            self.report_hold(entry, started);
        }
    }

    #[inline(never)]
    fn report_hold(&self, entry: &mut Entry<C>, started: Exact) {
        let held = Exact::now().since(started);
        entry.stopwatch.started = None;
        let weight = std::mem::take(&mut entry.stopwatch.weight);
        if weight > 0 {
            self.loan_totals.lock().holds.record(held, weight);
        }
        if self.events.hears_each_loan() {
            let (id, held) = (entry.life.id, held.into());
            entry.home.emit(EventKind::CheckedIn { id, held });
        }
    }

    #[cold]
    fn report_open_transaction(&self, entry: &Entry<C>) {
        self.loan_totals.lock().returned_in_transaction += 1;
        let (id, site) = (entry.life.id, entry.home.record.site());
        (entry.home).emit(EventKind::ReturnedInTransaction { id, site });
    }
}
