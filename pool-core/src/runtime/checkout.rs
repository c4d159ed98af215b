//! The start of a loan: from the thread cache if it can be, and otherwise from the machine, at once
//! or after a wait in the queue.
//!
//! However a resource arrives, [`Engine::lend`] has the last look at it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::oneshot::{Receiver, Sender};
use super::report::count_departure;
use super::runner::RuntimeId;
use super::{Engine, Entry, Reply, block_on, catch_panic};
use crate::state::{Answer, Gate, Ticket, Timeout};
use crate::types::record::{Borrower, Caller, Site};
use crate::types::time::{CoarseInstant, Instant, Nanos};
use crate::{CheckoutFailure, CloseReason, Error, ErrorKind, Lend};

/// A resource that is recorded as lent, or why there is none.
pub(crate) type Lent<C> = Result<Box<Entry<C>>, Error>;

/// A resource that could not be lent after all.
struct Unfit<C: Lend>(Box<Entry<C>>, CloseReason);

impl<C: Lend> Engine<C> {
    /// The first half of every checkout. It reports the start, and lends from the thread cache if it
    /// can. If not, the second half is [`try_request`](Self::try_request) or a [`Request`].
    #[inline(always)]
    pub fn start_checkout(&self, site: Site) -> Option<Box<Entry<C>>> {
        self.report_start(site);
        let (entry, now) = (self.cache.take()?, CoarseInstant::now());
        if self.ages.is_fresh(&entry.meta, now) && self.cache.gate().admits(entry.meta.id) {
            return self.lend_or_discard(entry, site, now);
        }
        std::hint::cold_path();
        entry.give_back();
        None
    }

    /// Asks the machine for a resource, without waiting.
    pub fn try_request(self: &Arc<Self>, site: Site) -> Lent<C> {
        while self.cache.gate() != Gate::EXHAUSTED {
            let request = |()| self.step(|machine, step| machine.try_request(step));
            let answer = self.start_timer().and_then(request);
            let Some(entry) = answer.map_err(|why| self.refuse(why, site, None))? else {
                break;
            };
            if let Some(entry) = self.lend_or_discard(entry, site, CoarseInstant::now()) {
                return Ok(entry);
            }
        }
        self.report_failure(
            CheckoutFailure::Error(ErrorKind::AllInUse),
            site,
            Nanos::ZERO,
        );
        Err(Error::all_in_use(self.events.shared_label()))
    }

    #[inline(always)]
    fn lend_or_discard(
        &self,
        entry: Box<Entry<C>>,
        site: Site,
        now: CoarseInstant,
    ) -> Option<Box<Entry<C>>> {
        let lent = self.lend(entry, site, now, None);
        lent.map_err(|Unfit(entry, reason)| entry.discard(reason, None))
            .ok()
    }

    /// Starts the loan, unless the resource proves unfit. `since` is when the caller queued.
    #[inline(always)]
    fn lend(
        &self,
        mut entry: Box<Entry<C>>,
        site: Site,
        now: CoarseInstant,
        since: Option<Instant>,
    ) -> Result<Box<Entry<C>>, Unfit<C>> {
        // A waiter may be polled long after the machine sent it the resource.
        if entry.meta.is_expired(now) {
            return Err(Unfit(entry, CloseReason::Expired));
        }
        match catch_panic(|| self.hooks.is_broken(&self.connector, &mut entry.resource)) {
            Some(false) => {}
            Some(true) => return Err(Unfit(entry, CloseReason::Broken)),
            None => return Err(Unfit(entry, CloseReason::Panicked)),
        }
        if entry.runtime.is_foreign() {
            let has_moved = self.runner.use_background();
            // A driver that pools by itself has its sockets on one runtime, whatever handle is used.
            // A connect that was under way during the move may have started it there again.
            if let Some(driver) = self.connector.driver_pool()
                && (has_moved || RuntimeId::of_new(Some(driver)).is_foreign())
            {
                driver.clear();
            }
            return Err(Unfit(entry, CloseReason::OtherRuntime));
        }
        (entry.shared.record).start_loan(
            Caller::current(site),
            Borrower::current(),
            now,
            since.is_some(),
        );
        let each_loan = self.events.hears_each_loan();
        if each_loan || (since.is_some() && self.events.is_heard()) {
            entry.report_checkout(site, since);
        }
        entry.stopwatch.start(now, each_loan);
        Ok(entry)
    }
}

/// Asks the machine for a resource, and waits in the queue if need be. It is not an `async fn`, whose future would be several times the size,
/// because there may be a great many waiters.
pub(crate) struct Request<'a, C: Lend> {
    engine: &'a Arc<Engine<C>>,
    site: Site,
    stage: Stage<C>,
}

enum Stage<C: Lend> {
    /// Not yet polled.
    New(Timeout),
    Queued(Ticket, Receiver<C>),
    Done,
}

impl<'a, C: Lend> Request<'a, C> {
    #[inline]
    pub fn new(engine: &'a Arc<Engine<C>>, site: Site, timeout: impl Into<Timeout>) -> Self {
        let stage = Stage::New(timeout.into());
        Self {
            engine,
            site,
            stage,
        }
    }

    /// Blocks this thread until the request has an answer.
    #[inline(never)]
    pub fn wait(mut self) -> Lent<C> {
        block_on(poll_fn(|context| {
            let answer = Pin::new(&mut self).poll(context);
            if answer.is_pending() {
                // Where loans are brief, the holder often returns while this thread yields to it,
                // and that saves a sleep and a wake-up.
                std::thread::yield_now();
            }
            answer
        }))
    }

    /// Asks the machine until there is a loan, a refusal or a position in the queue.
    ///
    /// An `unfit` resource goes back in the same step, and a caller who has a `ticket` keeps its
    /// position, so that no later waiter overtakes it.
    #[inline(never)]
    fn ask(
        &mut self,
        timeout: Timeout,
        ticket: Option<Ticket>,
        mut unfit: Option<Unfit<C>>,
        context: &Context<'_>,
    ) -> Poll<Lent<C>> {
        let (engine, site, since) = (self.engine, self.site, ticket.map(|ticket| ticket.since));
        (engine.start_timer()).map_err(|why| engine.refuse(why, site, since))?;
        loop {
            let (sender, receiver) = Sender::with_waker(Some(context.waker().clone()));
            let answer = engine.step(|machine, step| {
                if let Some(Unfit(entry, reason)) = unfit.take() {
                    machine.discard(entry, reason, None, step);
                }
                match ticket {
                    None => machine.request(sender, timeout, step),
                    Some(ticket) => machine.enqueue(sender, ticket, step),
                }
            });
            match answer {
                Answer::Queued(ticket) => {
                    self.stage = Stage::Queued(ticket, receiver);
                    return Poll::Pending;
                }
                Answer::Refused(why) => return Poll::Ready(Err(engine.refuse(why, site, since))),
                Answer::Lent(entry) => match engine.lend(entry, site, CoarseInstant::now(), None) {
                    Ok(entry) => return Poll::Ready(Ok(entry)),
                    Err(entry) => unfit = Some(entry),
                },
            }
        }
    }

    #[inline(never)]
    fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Lent<C>> {
        let Stage::Queued(ticket, receiver) = &mut self.stage else {
            panic!("a checkout was polled after its end");
        };
        let (reply, ticket) = (ready!(Pin::new(receiver).poll(context)), *ticket);
        self.stage = Stage::Done;
        let (engine, site, since) = (self.engine, self.site, Some(ticket.since));
        match reply {
            Reply::Resource(entry) => match engine.lend(entry, site, CoarseInstant::now(), since) {
                Ok(entry) => Poll::Ready(Ok(entry)),
                Err(unfit) => self.ask(Nanos::ZERO.into(), Some(ticket), Some(unfit), context),
            },
            Reply::Refusal(why) => Poll::Ready(Err(engine.refuse(why, site, since))),
            Reply::Notice => unreachable!("a waiter gets a resource or a refusal"),
        }
    }

    #[inline(never)]
    fn cancel(&self, ticket: Ticket) {
        let warning = self.engine.leave(ticket, count_departure);
        self.engine
            .report_departure(self.site, ticket.since, warning);
    }
}

impl<C: Lend> Future for Request<'_, C> {
    type Output = Lent<C>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Lent<C>> {
        match self.stage {
            Stage::New(timeout) => self.ask(timeout, None, None, context),
            Stage::Queued(..) | Stage::Done => self.poll_reply(context),
        }
    }
}

impl<C: Lend> Drop for Request<'_, C> {
    #[inline]
    fn drop(&mut self) {
        if let Stage::Queued(ticket, _) = self.stage {
            self.cancel(ticket);
        }
    }
}
