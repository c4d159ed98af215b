//! The way of one acquire: the thread's cell, then the idle list, then the queue.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::waiting::Waiting;
use super::{Engine, Entry, Reply, Waiter, convoy, shielded};
use crate::clock::{Coarse, Exact, Now, Span, TICK};
use crate::error::{Asked, Refusal};
use crate::machine::{Answer, Place, Verdict};
use crate::record::{Borrower, Site};
use crate::{CheckoutFailure, CloseReason, Error, ErrorKind, EventKind, Lend, Loan};

/// A wait this long can spare a [`TICK`], which lets it make do with a stale reading of the clock.
const LONG_WAIT: Span = Span::millis(1000);

/// A resource that could not be lent after all.
struct Unfit<C: Lend>(Box<Entry<C>>, CloseReason);

/// A checkout that will wait. It is written by hand to be small, as a crowd may be waiting.
pub(crate) struct Checkout<'a, C: Lend> {
    engine: &'a Arc<Engine<C>>,
    site: Site,
    patience: Span,
    begun: bool,
    place: Option<Place>,
    waiting: Option<Waiting<'a, C>>,
}

impl<'a, C: Lend> Checkout<'a, C> {
    #[inline]
    pub fn new(engine: &'a Arc<Engine<C>>, site: Site, patience: Span) -> Self {
        Self {
            engine,
            site,
            patience,
            begun: false,
            place: None,
            waiting: None,
        }
    }

    fn poll_queue(&mut self, context: &mut Context<'_>) -> Poll<Result<Loan<C>, Error>> {
        let mut unfit = None;
        loop {
            let reply = match &mut self.waiting {
                Some(waiting) => ready!(Pin::new(waiting).poll(context)),
                None => ready!(self.ask(unfit.take(), context)),
            };
            self.waiting = None;
            let (engine, site, since) = (self.engine, self.site, self.place.map(|it| it.since));
            let now = Coarse::now();
            if since.is_some() {
                convoy::leave_queue(now);
            }
            match reply {
                Reply::Resource(entry) => match engine.lend(entry, site, now, since) {
                    Ok(loan) => return Poll::Ready(Ok(loan)),
                    Err(entry) => unfit = Some(entry),
                },
                Reply::Refusal(why) => return Poll::Ready(Err(engine.refuse(why, site, since))),
                Reply::Notice => unreachable!("a waiter gets a resource or a refusal"),
            }
        }
    }

    /// Gives the machine's reply, or else joins the queue. An `unfit` resource goes back in the same
    /// step, so that its replacement cannot go to a later waiter.
    fn ask(&mut self, unfit: Option<Unfit<C>>, context: &Context<'_>) -> Poll<Reply<C>> {
        let (waiter, inbox) = Waiter::waking(Some(context.waker().clone()));
        let (now, patience) = match self.patience {
            short if short < LONG_WAIT => (Now::read(), short),
            long => (Now::read_sparingly(), Span(long.0.saturating_add(TICK.0))),
        };
        let answer = self.engine.step_at(now, |machine, step| {
            if let Some(Unfit(entry, reason)) = unfit {
                machine.discard(entry, reason, None, step);
            }
            match self.place {
                None => machine.request(waiter, patience, step),
                Some(place) => machine.rejoin(waiter, place, step),
            }
        });
        match answer {
            Answer::Lent(entry) => Poll::Ready(Reply::Resource(entry)),
            Answer::Refused(refusal) => Poll::Ready(Reply::Refusal(refusal)),
            Answer::Queued(place) => {
                self.place = Some(place);
                self.waiting = Some(Waiting::new(self.engine, inbox, place.ticket));
                Poll::Pending
            }
        }
    }
}

impl<C: Lend> Future for Checkout<'_, C> {
    type Output = Result<Loan<C>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !std::mem::replace(&mut self.begun, true)
            && let Some(loan) = self.engine.begin_checkout(self.site)
        {
            return Poll::Ready(Ok(loan));
        }
        self.poll_queue(context)
    }
}

impl<C: Lend> Drop for Checkout<'_, C> {
    #[inline]
    fn drop(&mut self) {
        if self.waiting.is_some() && self.engine.events.is_heard() {
            let waited = waited(self.place.map(|place| place.since));
            (self.engine).report_failure(CheckoutFailure::Cancelled, self.site, waited);
        }
    }
}

impl<C: Lend> Engine<C> {
    /// A checkout that will not wait.
    #[inline]
    pub fn try_checkout(self: &Arc<Self>, site: Site) -> Result<Loan<C>, Error> {
        (self.begin_checkout(site)).map_or_else(|| self.try_at_lock(site), Ok)
    }

    /// A checkout that blocks this thread.
    #[inline]
    pub fn block_for_checkout(
        self: &Arc<Self>,
        site: Site,
        patience: Span,
    ) -> Result<Loan<C>, Error> {
        (self.begin_checkout(site)).map_or_else(|| self.block_in_queue(site, patience), Ok)
    }

    #[inline(never)]
    fn block_in_queue(self: &Arc<Self>, site: Site, patience: Span) -> Result<Loan<C>, Error> {
        let mut checkout = Checkout::new(self, site, patience);
        checkout.begun = true;
        crate::block_on(checkout)
    }

    /// Gives a loan if there is one to be had without queueing.
    #[inline]
    fn begin_checkout(self: &Arc<Self>, site: Site) -> Option<Loan<C>> {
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
            return self.lend_or_discard(entry, site, now);
        }
        entry.give_back();
        None
    }

    fn try_at_lock(self: &Arc<Self>, site: Site) -> Result<Loan<C>, Error> {
        // A service that sheds load refuses most when it can least afford the lock.
        if self.shelf.is_exhausted() {
            self.report_failure(
                CheckoutFailure::Error(ErrorKind::AllInUse),
                site,
                Span::ZERO,
            );
            return Err(self.all_in_use.clone());
        }
        loop {
            let entry = self
                .step_at(Now::read_sparingly(), |machine, step| {
                    machine.try_request(step)
                })
                .map_err(|refusal| self.refuse(refusal, site, None))?;
            if let Some(loan) = self.lend_or_discard(entry, site, Coarse::now()) {
                return Ok(loan);
            }
        }
    }

    #[inline(never)]
    fn take_recent(self: &Arc<Self>, site: Site) -> Option<Loan<C>> {
        let (entry, now) =
            self.step_past_shelf(|machine, step| (machine.take_recent(step), step.now));
        self.lend_or_discard(entry?, site, now.coarse)
    }

    #[inline]
    fn lend_or_discard(&self, entry: Box<Entry<C>>, site: Site, now: Coarse) -> Option<Loan<C>> {
        let lent = self.lend(entry, site, now, None);
        lent.map_err(|Unfit(entry, reason)| entry.discard(reason, None))
            .ok()
    }

    /// Makes the loan, unless the resource proves broken, or expired on its way to a slow waiter.
    /// `since` is when the caller queued.
    #[inline]
    fn lend(
        &self,
        mut entry: Box<Entry<C>>,
        site: Site,
        now: Coarse,
        since: Option<Exact>,
    ) -> Result<Loan<C>, Unfit<C>> {
        match shielded(|| self.connector.is_broken(&mut entry.resource)) {
            Some(false) if now < entry.life.expires => {}
            Some(false) => return Err(Unfit(entry, CloseReason::Expired)),
            Some(true) => return Err(Unfit(entry, CloseReason::Broken)),
            None => return Err(Unfit(entry, CloseReason::Panicked)),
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
        Ok(Loan::new(entry))
    }

    #[cold]
    fn refuse(&self, refusal: Refusal, site: Site, since: Option<Exact>) -> Error {
        let waited = waited(since);
        self.report_failure(CheckoutFailure::Error(refusal.kind), site, waited);
        let asked = Asked::Loan(site, Borrower::current());
        Error::new(self.events.shared_label(), refusal, asked, waited)
    }

    #[inline]
    fn report_failure(&self, reason: CheckoutFailure, site: Site, waited: Span) {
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

fn waited(since: Option<Exact>) -> Span {
    since.map_or(Span::ZERO, |since| Exact::now().since(since))
}
