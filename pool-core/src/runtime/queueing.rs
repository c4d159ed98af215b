//! The way of one acquire through the queue.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::checkout::Unfit;
use super::report::waited;
use super::{Engine, Receiver, Reply, Sender};
use crate::state::{Answer, Ticket};
use crate::types::record::Site;
use crate::types::time::{CoarseInstant, Nanos};
use crate::{CheckoutFailure, Error, Lend, Loan};

/// A checkout that will wait. It is written by hand to be small, as a crowd may be waiting.
pub(crate) struct Checkout<'a, C: Lend> {
    engine: &'a Arc<Engine<C>>,
    site: Site,
    stage: Stage<C>,
}

enum Stage<C: Lend> {
    /// Not yet polled, with its timeout.
    New(Nanos),
    Queued(Ticket, Receiver<C>),
    Done,
}

impl<'a, C: Lend> Checkout<'a, C> {
    #[inline]
    pub fn new(engine: &'a Arc<Engine<C>>, site: Site, timeout: Nanos) -> Self {
        let stage = Stage::New(timeout);
        Self {
            engine,
            site,
            stage,
        }
    }

    /// Asks until it has an answer or a place in the queue. An `unfit` resource goes back in the
    /// same step, and a caller who has a `place` keeps it, so that no later waiter overtakes.
    #[inline(never)]
    fn ask(
        &mut self,
        timeout: Nanos,
        place: Option<Ticket>,
        mut unfit: Option<Unfit<C>>,
        context: &Context<'_>,
    ) -> Poll<Result<Loan<C>, Error>> {
        let (engine, site, since) = (self.engine, self.site, place.map(|place| place.since));
        if let Err(why) = engine.start_timer() {
            return Poll::Ready(Err(engine.refuse(why, site, since)));
        }
        loop {
            let (waiter, receiver) = Sender::with_waker(Some(context.waker().clone()));
            let answer = engine.step(|machine, step| {
                if let Some(Unfit(entry, reason)) = unfit.take() {
                    machine.discard(entry, reason, None, step);
                }
                match place {
                    None => machine.request(waiter, timeout, step),
                    Some(place) => machine.rejoin(waiter, place, step),
                }
            });
            match answer {
                Answer::Queued(place) => {
                    self.stage = Stage::Queued(place, receiver);
                    return Poll::Pending;
                }
                Answer::Refused(why) => {
                    return Poll::Ready(Err(engine.refuse(why, site, since)));
                }
                Answer::Lent(entry) => match engine.lend(entry, site, CoarseInstant::now(), None) {
                    Ok(loan) => return Poll::Ready(Ok(loan)),
                    Err(entry) => unfit = Some(entry),
                },
            }
        }
    }

    #[inline(never)]
    fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<Loan<C>, Error>> {
        let Stage::Queued(place, receiver) = &mut self.stage else {
            panic!("a checkout was polled after its end");
        };
        let reply = ready!(Pin::new(receiver).poll(context));
        let (place, now) = (*place, CoarseInstant::now());
        self.stage = Stage::Done;
        let (engine, site, since) = (self.engine, self.site, Some(place.since));
        match reply {
            Reply::Resource(entry) => match engine.lend(entry, site, now, since) {
                Ok(loan) => Poll::Ready(Ok(loan)),
                Err(unfit) => self.ask(Nanos::ZERO, Some(place), Some(unfit), context),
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
        let Stage::New(timeout) = self.stage else {
            return self.poll_reply(context);
        };
        match self.engine.begin_checkout(self.site) {
            Some(loan) => Poll::Ready(Ok(loan)),
            None => self.ask(timeout, None, None, context),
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
    #[inline(never)]
    pub(super) fn block_in_queue(
        self: &Arc<Self>,
        site: Site,
        timeout: Nanos,
    ) -> Result<Loan<C>, Error> {
        let mut checkout = Checkout::new(self, site, timeout);
        crate::block_on(poll_fn(|context| match checkout.stage {
            Stage::New(timeout) => checkout.ask(timeout, None, None, context),
            _ => checkout.poll_reply(context),
        }))
    }

    #[inline(never)]
    fn cancel(self: &Arc<Self>, place: Ticket, site: Site) {
        self.leave(place.ticket);
        if self.events.is_heard() {
            self.report_failure(CheckoutFailure::Cancelled, site, waited(Some(place.since)));
        }
    }
}
