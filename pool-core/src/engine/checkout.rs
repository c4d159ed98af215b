//! The way of one acquire: the thread's cell, then the idle list, then the queue.

use std::future::poll_fn;
use std::hint::cold_path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{Engine, Entry, Inbox, Reply, Waiter, convoy, shielded};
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
    stage: Stage<C>,
}

enum Stage<C: Lend> {
    /// Not yet polled, with its patience.
    New(Span),
    Queued(Place, Inbox<C>),
    Done,
}

/// How a caller comes to the machine.
#[derive(Clone, Copy)]
enum Claim {
    Newcomer {
        patience: Span,
    },
    /// It was handed something unfit, and keeps its place.
    Waiter(Place),
}

impl<'a, C: Lend> Checkout<'a, C> {
    #[inline]
    pub fn new(engine: &'a Arc<Engine<C>>, site: Site, patience: Span) -> Self {
        let stage = Stage::New(patience);
        Self {
            engine,
            site,
            stage,
        }
    }

    /// Asks until it has an answer or a place in the queue. An `unfit` resource goes back in the
    /// same step, so that its replacement cannot go to a later waiter.
    #[inline(never)]
    fn ask(
        &mut self,
        claim: Claim,
        mut unfit: Option<Unfit<C>>,
        context: &Context<'_>,
    ) -> Poll<Result<Loan<C>, Error>> {
        let (engine, site) = (self.engine, self.site);
        loop {
            let (now, patience, since) = match claim {
                Claim::Newcomer { patience } if patience < LONG_WAIT => {
                    (Now::read(), patience, None)
                }
                Claim::Newcomer { patience } => (
                    Now::read_sparingly(),
                    Span(patience.0.saturating_add(TICK.0)),
                    None,
                ),
                Claim::Waiter(place) => (Now::read(), Span::ZERO, Some(place.since)),
            };
            let (waiter, inbox) = Waiter::waking(Some(context.waker().clone()));
            let answer = engine.step_at(now, |machine, step| {
                if let Some(Unfit(entry, reason)) = unfit.take() {
                    machine.discard(entry, reason, None, step);
                }
                match claim {
                    Claim::Newcomer { .. } => machine.request(waiter, patience, step),
                    Claim::Waiter(place) => machine.rejoin(waiter, place, step),
                }
            });
            match answer {
                Answer::Queued(place) => {
                    self.stage = Stage::Queued(place, inbox);
                    return Poll::Pending;
                }
                Answer::Refused(why) => return Poll::Ready(Err(engine.refuse(why, site, since))),
                Answer::Lent(entry) => match engine.lend(entry, site, Coarse::now(), None) {
                    Ok(loan) => return Poll::Ready(Ok(loan)),
                    Err(entry) => unfit = Some(entry),
                },
            }
        }
    }

    #[inline(never)]
    fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<Loan<C>, Error>> {
        let Stage::Queued(place, inbox) = &mut self.stage else {
            panic!("a checkout was polled after its end");
        };
        let reply = ready!(Pin::new(inbox).poll(context));
        let (place, now) = (*place, Coarse::now());
        self.stage = Stage::Done;
        convoy::leave_queue(now);
        let (engine, site, since) = (self.engine, self.site, Some(place.since));
        match reply {
            Reply::Resource(entry) => match engine.lend(entry, site, now, since) {
                Ok(loan) => Poll::Ready(Ok(loan)),
                Err(unfit) => self.ask(Claim::Waiter(place), Some(unfit), context),
            },
            Reply::Refusal(why) => Poll::Ready(Err(engine.refuse(why, site, since))),
            Reply::Notice => unreachable!("a waiter gets a resource or a refusal"),
        }
    }
}

impl<C: Lend> Future for Checkout<'_, C> {
    type Output = Result<Loan<C>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Stage::New(patience) = self.stage else {
            return self.poll_reply(context);
        };
        match self.engine.begin_checkout(self.site) {
            Some(loan) => Poll::Ready(Ok(loan)),
            None => self.ask(Claim::Newcomer { patience }, None, context),
        }
    }
}

impl<C: Lend> Drop for Checkout<'_, C> {
    #[inline]
    fn drop(&mut self) {
        if let Stage::Queued(place, _) = self.stage {
            self.engine.cancel(place, self.site);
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
        crate::block_on(poll_fn(|context| match checkout.stage {
            Stage::New(patience) => checkout.ask(Claim::Newcomer { patience }, None, context),
            _ => checkout.poll_reply(context),
        }))
    }

    #[inline(never)]
    fn cancel(self: &Arc<Self>, place: Place, site: Site) {
        self.leave(place.ticket);
        if self.events.is_heard() {
            self.report_failure(CheckoutFailure::Cancelled, site, waited(Some(place.since)));
        }
    }

    /// Gives a loan if there is one to be had without queueing.
    #[inline(always)]
    fn begin_checkout(self: &Arc<Self>, site: Site) -> Option<Loan<C>> {
        if self.events.hears_each_loan() {
            self.report_start(site);
        }
        if !self.shelf.is_open() {
            return None;
        }
        let entry = self.shelf.take_top().or_else(|| self.take_recent())?;
        let now = Coarse::now();
        let fit = self.ages.judge(&entry.life, now, true) == Verdict::Lend;
        if fit && self.shelf.admits(entry.life.id) {
            return self.lend_or_discard(entry, site, now);
        }
        cold_path();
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
            return Err(Error::all_in_use(self.events.shared_label()));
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

    /// From this thread's pile, or else from the machine, with a new pile.
    #[cold]
    fn take_recent(self: &Arc<Self>) -> Option<Box<Entry<C>>> {
        self.shelf.take_from_pile().or_else(|| {
            self.step_past_shelf(|machine, step| {
                let newest = machine.take_recent(step)?;
                let share = machine.census().idle / 2;
                let older = std::iter::from_fn(|| machine.take_recent(step));
                self.shelf.stock(older.take(share));
                Some(newest)
            })
        })
    }

    #[inline(always)]
    fn lend_or_discard(&self, entry: Box<Entry<C>>, site: Site, now: Coarse) -> Option<Loan<C>> {
        let lent = self.lend(entry, site, now, None);
        lent.map_err(|Unfit(entry, reason)| entry.discard(reason, None))
            .ok()
    }

    /// Makes the loan, unless the resource proves broken, or expired on its way to a slow waiter.
    /// `since` is when the caller queued.
    #[inline(always)]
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
            entry.report_checkout(site, since);
        }
        entry.stopwatch.start(now, heard);
        Ok(Loan::new(entry))
    }

    #[cold]
    fn report_start(&self, site: Site) {
        self.emit(EventKind::CheckoutStarted { site });
    }

    #[cold]
    fn refuse(&self, refusal: Arc<Refusal>, site: Site, since: Option<Exact>) -> Error {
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

impl<C: Lend> Entry<C> {
    #[cold]
    fn report_checkout(&self, site: Site, since: Option<Exact>) {
        let (id, duration) = (self.life.id, waited(since).into());
        self.home.emit(EventKind::CheckedOut { id, site, duration });
    }
}

fn waited(since: Option<Exact>) -> Span {
    since.map_or(Span::ZERO, |since| Exact::now().since(since))
}
