//! The way of one acquire: the thread's cell, then the idle list, then the queue.

use std::sync::Arc;

use super::waiting::Waiting;
use super::{Engine, Entry, Reply, Waiter, shielded};
use crate::clock::{Coarse, Exact, Now, Span, TICK};
use crate::error::{Asked, Refusal};
use crate::machine::{Address, Answer, Verdict};
use crate::record::{Borrower, Site};
use crate::{CheckoutFailure, CloseReason, Error, EventKind, Lend, Loan};

const LONG_WAIT: Span = Span::millis(1000);

impl<C: Lend> Engine<C> {
    /// The start of every checkout. It gives a loan if there is one to be had without queueing.
    #[inline]
    pub fn begin_checkout(self: &Arc<Self>, site: Site) -> Option<Loan<C>> {
        if self.events.hears_each_loan() {
            self.emit(EventKind::CheckoutStarted { site });
        }
        if !self.shelf.is_open() {
            return None;
        }
        let Some(entry) = self.shelf.take() else {
            return self.take_recent(site);
        };
        let now = Coarse::now();
        let fit = self.ages.judge(&entry.life, now, true) == Verdict::Lend;
        if fit && self.shelf.admits(entry.life.id) {
            return self.lend(entry, site, now, None);
        }
        entry.give_back();
        None
    }

    /// The rest of a checkout that will not wait.
    pub fn finish_try(self: &Arc<Self>, site: Site) -> Result<Loan<C>, Error> {
        loop {
            let entry = self
                .step_at(Now::read_sparingly(), |machine, step| {
                    machine.try_request(step)
                })
                .map_err(|refusal| self.refuse(refusal, site, None))?;
            if let Some(loan) = self.lend(entry, site, Coarse::now(), None) {
                return Ok(loan);
            }
        }
    }

    /// The rest of a checkout that will wait for `patience`.
    pub async fn finish_checkout(
        self: &Arc<Self>,
        site: Site,
        patience: Span,
    ) -> Result<Loan<C>, Error> {
        let mut kept_place = None;
        loop {
            let (waiter, inbox) = Waiter::pair();
            // A long wait can spare a tick, so that a stale reading never ends it early.
            let (now, patience) = if patience < LONG_WAIT {
                (Now::read(), patience)
            } else {
                (
                    Now::read_sparingly(),
                    Span(patience.0.saturating_add(TICK.0)),
                )
            };
            let answer = self.step_at(now, |machine, step| match kept_place {
                None => machine.request(waiter, patience, step),
                Some(place) => machine.join(waiter, place, step),
            });
            let reply = match answer {
                Answer::Lent(entry) => Reply::Resource(entry),
                Answer::Refused(refusal) => Reply::Refusal(refusal),
                Answer::Queued(place) => {
                    kept_place = Some(place);
                    let checkout = Some((site, place.since));
                    Waiting::new(self, inbox, place.ticket, checkout).await
                }
            };
            let since = kept_place.map(|place| place.since);
            match reply {
                Reply::Resource(entry) => match self.lend(entry, site, Coarse::now(), since) {
                    Some(loan) => return Ok(loan),
                    None => continue,
                },
                Reply::Refusal(refusal) => return Err(self.refuse(refusal, site, since)),
                Reply::Notice => unreachable!("a waiter gets a resource or a refusal"),
            }
        }
    }

    #[inline(never)]
    fn take_recent(self: &Arc<Self>, site: Site) -> Option<Loan<C>> {
        let (entry, now) =
            self.step_past_shelf(|machine, step| (machine.take_recent(step), step.now));
        self.lend(entry?, site, now.coarse, None)
    }

    /// Makes the loan, unless the resource proves broken. `since` is when the caller queued.
    #[inline]
    fn lend(
        self: &Arc<Self>,
        mut entry: Box<Entry<C>>,
        site: Site,
        now: Coarse,
        since: Option<Exact>,
    ) -> Option<Loan<C>> {
        let broken = shielded(|| self.connector.is_broken(&mut entry.resource));
        if broken != Some(false) {
            let reason = broken.map_or(CloseReason::Panicked, |_| CloseReason::Broken);
            entry.discard(reason, None);
            return None;
        }
        entry.home.record.lend(site, now, since.is_some());
        let heard = self.events.hears_each_loan();
        if heard || (since.is_some() && self.events.is_heard()) {
            let (id, duration) = (entry.life.id, waited(since).into());
            entry
                .home
                .emit(EventKind::CheckedOut { id, site, duration });
        }
        entry.stopwatch.start(now, heard);
        Some(Loan::new(entry))
    }

    #[cold]
    fn refuse(&self, refusal: Refusal, site: Site, since: Option<Exact>) -> Error {
        let waited = waited(since);
        self.report_failure(CheckoutFailure::Error(refusal.kind), site, waited);
        let asked = Asked::Loan(site, Borrower::current());
        Error::new(self.events.shared_label(), refusal, asked, waited)
    }

    pub(super) fn report_failure(&self, reason: CheckoutFailure, site: Site, waited: Span) {
        self.emit(EventKind::CheckoutFailed {
            reason,
            site,
            duration: waited.into(),
        });
    }
}

fn waited(since: Option<Exact>) -> Span {
    since.map_or(Span::ZERO, |since| Exact::now().since(since))
}
