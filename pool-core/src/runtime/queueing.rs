//! The way of one acquire through the queue.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::checkout::Unfit;
use super::report::waited;
use super::{Engine, Inbox, Reply, Waiter};
use crate::state::{Answer, Place};
use crate::types::record::Site;
use crate::types::time::{Coarse, Span};
use crate::{CheckoutFailure, Error, Lend, Loan};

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
    /// same step, and a caller who has a `place` keeps it, so that no later waiter overtakes.
    #[inline(never)]
    fn ask(
        &mut self,
        patience: Span,
        place: Option<Place>,
        mut unfit: Option<Unfit<C>>,
        context: &Context<'_>,
    ) -> Poll<Result<Loan<C>, Error>> {
        let (engine, site, since) = (self.engine, self.site, place.map(|place| place.since));
        if let Err(why) = engine.start_timer() {
            return Poll::Ready(Err(engine.refuse(why, site, since)));
        }
        loop {
            let (waiter, inbox) = Waiter::waking(Some(context.waker().clone()));
            let answer = engine.step(|machine, step| {
                if let Some(Unfit(entry, reason)) = unfit.take() {
                    machine.discard(entry, reason, None, step);
                }
                match place {
                    None => machine.request(waiter, patience, step),
                    Some(place) => machine.rejoin(waiter, place, step),
                }
            });
            match answer {
                Answer::Queued(place) => {
                    self.stage = Stage::Queued(place, inbox);
                    return Poll::Pending;
                }
                Answer::Refused(why) => {
                    return Poll::Ready(Err(engine.refuse(why, site, since)));
                }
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
        let (engine, site, since) = (self.engine, self.site, Some(place.since));
        match reply {
            Reply::Resource(entry) => match engine.lend(entry, site, now, since) {
                Ok(loan) => Poll::Ready(Ok(loan)),
                Err(unfit) => self.ask(Span::ZERO, Some(place), Some(unfit), context),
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
            None => self.ask(patience, None, None, context),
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
        patience: Span,
    ) -> Result<Loan<C>, Error> {
        let mut checkout = Checkout::new(self, site, patience);
        crate::block_on(poll_fn(|context| match checkout.stage {
            Stage::New(patience) => checkout.ask(patience, None, None, context),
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
}
