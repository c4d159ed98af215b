//! The way of one acquire, up to the queue: the thread's cell, its pile, and the idle list.

use std::hint::cold_path;
use std::sync::Arc;

use super::report::waited;
use super::{Engine, Entry, catch_panic};
use crate::state::IdleAction;
use crate::types::error::{Asked, Refusal};
use crate::types::record::{Borrower, Site};
use crate::types::time::{CoarseInstant, Instant, Nanos};
use crate::{CheckoutFailure, CloseReason, Error, ErrorKind, Lend, Loan};

/// A resource that could not be lent after all.
pub(super) struct Unfit<C: Lend>(pub Box<Entry<C>>, pub CloseReason);

impl<C: Lend> Engine<C> {
    /// A checkout that will not wait.
    #[inline]
    pub fn try_checkout(self: &Arc<Self>, site: Site) -> Result<Loan<C>, Error> {
        (self.begin_checkout(site)).map_or_else(|| self.try_at_lock(site), Ok)
    }

    /// A checkout that blocks this thread.
    #[inline]
    pub fn blocking_checkout(
        self: &Arc<Self>,
        site: Site,
        timeout: Nanos,
    ) -> Result<Loan<C>, Error> {
        (self.begin_checkout(site)).map_or_else(|| self.block_in_queue(site, timeout), Ok)
    }

    /// Gives a loan if there is one to be had without queueing.
    #[inline(always)]
    pub(super) fn begin_checkout(self: &Arc<Self>, site: Site) -> Option<Loan<C>> {
        if self.events.hears_each_loan() {
            self.report_start(site);
        }
        if !self.cache.is_open() {
            return None;
        }
        let entry = self.cache.take_top().or_else(|| self.take_recent())?;
        let now = CoarseInstant::now();
        let fit = self.ages.classify(&entry.meta, now, true) == IdleAction::Lend;
        if fit && self.cache.admits(entry.meta.id) {
            return self.lend_or_discard(entry, site, now);
        }
        cold_path();
        entry.give_back();
        None
    }

    fn try_at_lock(self: &Arc<Self>, site: Site) -> Result<Loan<C>, Error> {
        self.start_timer()
            .map_err(|why| self.refuse(why, site, None))?;
        // A service that sheds load refuses most when it can least afford the lock.
        while !self.cache.is_exhausted() {
            let answer = self.step(|machine, step| machine.try_request(step));
            let Some(entry) = answer.map_err(|why| self.refuse(why, site, None))? else {
                break;
            };
            if let Some(loan) = self.lend_or_discard(entry, site, CoarseInstant::now()) {
                return Ok(loan);
            }
        }
        self.report_failure(
            CheckoutFailure::Error(ErrorKind::AllInUse),
            site,
            Nanos::ZERO,
        );
        Err(Error::all_in_use(self.events.shared_label()))
    }

    /// From this thread's pile, or else from the machine, with a new pile.
    #[cold]
    fn take_recent(self: &Arc<Self>) -> Option<Box<Entry<C>>> {
        self.cache.take_from_pile().or_else(|| {
            self.step_without_drain(|machine, step| {
                let newest = machine.take_recent(step)?;
                let share = machine.counts().idle / 2;
                let older = std::iter::from_fn(|| machine.take_recent(step));
                self.cache.stock(older.take(share));
                Some(newest)
            })
        })
    }

    #[inline(always)]
    fn lend_or_discard(
        &self,
        entry: Box<Entry<C>>,
        site: Site,
        now: CoarseInstant,
    ) -> Option<Loan<C>> {
        let lent = self.lend(entry, site, now, None);
        lent.map_err(|Unfit(entry, reason)| entry.discard(reason, None))
            .ok()
    }

    /// Makes the loan, unless the resource proves broken, or expired on its way to a slow waiter.
    /// `since` is when the caller queued.
    #[inline(always)]
    pub(super) fn lend(
        &self,
        mut entry: Box<Entry<C>>,
        site: Site,
        now: CoarseInstant,
        since: Option<Instant>,
    ) -> Result<Loan<C>, Unfit<C>> {
        match catch_panic(|| self.hooks.is_broken(&self.connector, &mut entry.resource)) {
            Some(false) if now < entry.meta.expires => {}
            Some(false) => return Err(Unfit(entry, CloseReason::Expired)),
            Some(true) => return Err(Unfit(entry, CloseReason::Broken)),
            None => return Err(Unfit(entry, CloseReason::Panicked)),
        }
        if entry.runtime.is_foreign() {
            self.runner.use_background();
            return Err(Unfit(entry, CloseReason::OtherRuntime));
        }
        entry
            .shared
            .record
            .start_loan(site, Borrower::current(), now, since.is_some());
        let heard = self.events.hears_each_loan();
        if heard || (since.is_some() && self.events.is_heard()) {
            entry.report_checkout(site, since);
        }
        entry.stopwatch.start(now, heard);
        Ok(Loan::new(entry))
    }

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
