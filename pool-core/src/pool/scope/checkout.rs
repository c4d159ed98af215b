//! A checkout through a scope.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Conditions, Permit, Semaphore};
use crate::runtime::{Engine, Request};
use crate::state::Timeout;
use crate::types::diagnosis::TooLate;
use crate::types::record::Site;
use crate::types::time::{Instant, Nanos};
use crate::{BoxError, Error, ErrorKind, Lend, Lender, Loan};

impl Conditions {
    /// Borrows from `pool` within `timeout`, or within the scope's own if that is shorter.
    pub async fn acquire<C: Lend>(
        &self,
        pool: &Lender<C>,
        site: Site,
        timeout: Duration,
    ) -> Result<Loan<C>, Error> {
        let own_timeout = self.timeout.filter(|own| *own <= timeout);
        let mut checkout = Checkout::new(pool, site, own_timeout.unwrap_or(timeout));
        checkout.scope_timeout = own_timeout.map_or(Nanos::NEVER, Nanos::from);
        let mut permits = Vec::with_capacity(self.limits.len());
        // Every caller takes nested limits in this order, so they cannot deadlock. Innermost
        // first, so that a caller who waits there holds no permit of an outer scope.
        for limit in self.limits.iter().rev() {
            permits.push(checkout.wait_for_permit(limit).await?);
        }
        let entry = match pool.engine().start_checkout(site) {
            Some(entry) => entry,
            None => {
                let (wait, scope) = (checkout.time_left().into(), checkout.scope_timeout);
                Request::new(pool.engine(), site, Timeout { wait, scope }).await?
            }
        };
        let timer = own_timeout.map(|timeout| {
            let start = (Arc::clone(pool.engine()), Instant::now());
            scopeguard::guard(start, move |(engine, since)| {
                let held = Instant::now().since(since);
                engine.with_machine(|machine| machine.record_scoped_hold(timeout.into(), held));
            })
        });
        let mut loan = Loan::new(entry).with_guard((timer, permits));
        if !self.session.is_empty() {
            let apply = pool.connector().apply_session(&mut loan, &self.session);
            let applied = checkout.within_deadline(apply).await?;
            let late = || checkout.timed_out("applying a scope's session values", "");
            applied
                .ok_or_else(late)?
                .map_err(|why| checkout.rejected(why))?;
        }
        Ok(loan)
    }

    #[inline(never)]
    pub fn try_acquire<C: Lend>(&self, pool: &Lender<C>, site: Site) -> Result<Loan<C>, Error> {
        let checkout = Checkout::new(pool, site, Duration::ZERO);
        let take = |limit: &Arc<Semaphore>| match limit.request(site, 0) {
            Some((permit, _)) => Ok(permit),
            None if pool.is_closed() => Err(checkout.closed()),
            None => {
                Err(checkout.refuse(ErrorKind::AllInUse, "has lent all of a scope's `max_loans`"))
            }
        };
        let permits: Vec<Permit> = self
            .limits
            .iter()
            .rev()
            .map(take)
            .collect::<Result<_, _>>()?;
        let cached = pool.engine().start_checkout(site);
        let entry = cached.map_or_else(|| pool.engine().try_request(site), Ok)?;
        let mut loan = Loan::new(entry).with_guard(permits);
        if !self.session.is_empty() {
            let apply = pin!(pool.connector().apply_session(&mut loan, &self.session));
            let applied = match apply.poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(applied) => applied,
                Poll::Pending => Err("the connector has to wait for them, so use `acquire`".into()),
            };
            applied.map_err(|why| checkout.rejected(why))?;
        }
        Ok(loan)
    }
}

/// One caller's checkout, with the deadline that all its steps share.
struct Checkout<'a, C: Lend> {
    pool: &'a Lender<C>,
    site: Site,
    started: Instant,
    timeout: Duration,
    /// See [`Timeout::scope`].
    scope_timeout: Nanos,
}

impl<'a, C: Lend> Checkout<'a, C> {
    fn new(pool: &'a Lender<C>, site: Site, timeout: Duration) -> Self {
        Self {
            pool,
            site,
            started: Instant::now(),
            timeout,
            scope_timeout: Nanos::NEVER,
        }
    }

    fn engine(&self) -> &Arc<Engine<C>> {
        self.pool.engine()
    }

    fn waited(&self) -> Duration {
        Instant::now().since(self.started).into()
    }

    fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.waited())
    }

    async fn wait_for_permit(&self, limit: &Arc<Semaphore>) -> Result<Permit, Error> {
        let max_waiters = self.pool.limits().max_waiters.unwrap_or(usize::MAX);
        let permit = match limit.request(self.site, max_waiters) {
            Some((permit, true)) => return Ok(permit),
            Some((permit, false)) => permit,
            None if self.pool.is_closed() => return Err(self.closed()),
            None => {
                let text = "has as many waiters as `max_waiters` allows for";
                let text = format!("{text} {}", limit.describe());
                return Err(self.refuse(ErrorKind::QueueFull, text));
            }
        };
        let is_granted = {
            let (mut granted, mut closed) = (pin!(permit.granted()), pin!(self.pool.closed()));
            let either = poll_fn(|context| match granted.as_mut().poll(context) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending => closed.as_mut().poll(context).map(|()| false),
            });
            let count_departure = |()| self.engine().record_departure(self.site, self.started);
            let if_dropped = scopeguard::guard((), count_departure);
            let is_granted = self.within_deadline(either).await;
            scopeguard::ScopeGuard::into_inner(if_dropped);
            is_granted?
        };
        match is_granted {
            Some(true) => self.shed_if_late(limit).map(|()| permit),
            Some(false) => Err(self.closed()),
            None => {
                let state = format!(": no room in {}", limit.describe());
                Err(self.timed_out("waiting for a loan", &state))
            }
        }
    }

    /// Sheds load in a semaphore's queue as the pool does in its own.
    fn shed_if_late(&self, limit: &Semaphore) -> Result<(), Error> {
        let needed =
            (self.engine()).with_machine(|machine| machine.time_needed(self.scope_timeout));
        if self.time_left() < needed.into() && limit.has_waiters() {
            return Err(self.timed_out("waiting for a loan", &format!(": {}", TooLate(needed))));
        }
        Ok(())
    }

    async fn within_deadline<F: Future>(&self, step: F) -> Result<Option<F::Output>, Error> {
        let output = self.engine().timer.timeout(self.time_left(), step).await;
        output.map_err(|why| {
            let text = format!("could not start its timer thread: {why}");
            self.refuse(ErrorKind::NoThread, text)
        })
    }

    fn timed_out(&self, doing: &str, details: &str) -> Error {
        let (waited, site) = (self.waited().as_millis(), self.site);
        let text = format!("timed out after {waited}ms {doing} at {site}{details}");
        self.refuse(ErrorKind::TimedOut, text)
    }

    fn closed(&self) -> Error {
        self.refuse(ErrorKind::Closed, "is closed")
    }

    fn rejected(&self, why: BoxError) -> Error {
        Error::caused_by(self.pool.label(), ErrorKind::ScopeRejected, why)
    }

    fn refuse(&self, kind: ErrorKind, text: impl Into<String>) -> Error {
        (self.engine()).record_refusal(kind, self.site, self.waited());
        Error::custom(self.pool.label(), kind, text)
    }
}
