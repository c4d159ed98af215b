//! All that can be done with a pool, whichever type it is.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::acquire::Acquire;
use super::scope::Conditions;
use crate::runtime::{Engine, Request};
use crate::state::Goal;
use crate::types::record::Site;
use crate::types::time::Nanos;
use crate::{ConfigError, Error, ErrorKind, Health, Lend, Limits, Loan, Scope, Stats, block_on};

/// The methods of a pool. Both pool types, and every derived pool, deref to this.
///
/// Threads and tasks share one limit and one queue. Clones share the pool, and dropping the last
/// one closes it without waiting.
///
/// ```
/// # use pool_core::{self as pinjam, Lend, Returned, blocking};
/// # struct Buffers;
/// # impl Lend for Buffers {
/// #     type Resource = Vec<u8>;
/// #     type Error = pinjam::BoxError;
/// #     fn on_return(&self, it: &mut Vec<u8>) -> Returned { it.clear(); Returned::Clean }
/// # }
/// # impl blocking::Connector for Buffers {
/// #     fn connect(&self) -> Result<Vec<u8>, Self::Error> { Ok(Vec::new()) }
/// # }
/// use pinjam::ErrorKind;
/// use std::time::Duration;
///
/// let pool = blocking::Pool::builder(Buffers).max_size(1).build()?;
/// pool.warm_up_blocking()?;
///
/// let loan = pool.pinjam()?; // in a task: `pool.acquire().await?`
/// assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
/// drop(loan);
///
/// pool.close_blocking(Duration::from_secs(10))?;
/// assert_eq!(pool.pinjam().unwrap_err().kind(), ErrorKind::Closed);
/// # Ok::<(), pinjam::BoxError>(())
/// ```
pub struct Lender<C: Lend> {
    owner: Arc<Owner<C>>,
    /// `None` unless this handle is a [`Scope`].
    pub(crate) conditions: Option<Arc<Conditions>>,
}

/// Closes the pool when the last handle is dropped. The engine's own count cannot say when that is,
/// as resources hold references too. The padding keeps this count off the line that checkouts read.
struct Owner<C: Lend>(CachePadded<Arc<Engine<C>>>);

impl<C: Lend> Drop for Owner<C> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<C: Lend> Lender<C> {
    pub(crate) fn new(engine: Arc<Engine<C>>) -> Self {
        Self {
            owner: Arc::new(Owner(engine.into())),
            conditions: None,
        }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine<C>> {
        &self.owner.0
    }

    /// Borrows a resource, waiting in order of arrival for up to `acquire_timeout`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`], [`QueueFull`], [`Closed`], or [`ConnectFailed`] if the connector's error is
    /// permanent and the pool has no live resource.
    ///
    /// # Cancel safety
    ///
    /// The future joins the queue at its first poll, and may be dropped at any point. A resource
    /// on its way to it goes to the next waiter, and a connect or check that it caused carries on.
    ///
    /// [`TimedOut`]: ErrorKind::TimedOut
    /// [`QueueFull`]: ErrorKind::QueueFull
    /// [`Closed`]: ErrorKind::Closed
    /// [`ConnectFailed`]: ErrorKind::ConnectFailed
    #[track_caller]
    #[inline]
    pub fn acquire(&self) -> impl Future<Output = Result<Loan<C>, Error>> + Send + '_ {
        self.acquire_at(Location::caller(), self.engine().acquire_timeout)
    }

    /// Like [`acquire`](Self::acquire), with `timeout` in place of `acquire_timeout`.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire).
    #[track_caller]
    #[inline]
    pub fn acquire_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<Loan<C>, Error>> + Send + '_ {
        self.acquire_at(Location::caller(), timeout.into())
    }

    /// Borrows a resource, blocking this thread in order of arrival for up to `acquire_timeout`.
    ///
    /// It needs no runtime. Inside a task it works, but holds up that task's worker.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire).
    #[track_caller]
    #[inline]
    pub fn pinjam(&self) -> Result<Loan<C>, Error> {
        self.pinjam_at(Location::caller(), self.engine().acquire_timeout)
    }

    /// Like [`pinjam`](Self::pinjam), with `timeout` in place of `acquire_timeout`.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire).
    #[track_caller]
    #[inline]
    pub fn pinjam_within(&self, timeout: Duration) -> Result<Loan<C>, Error> {
        self.pinjam_at(Location::caller(), timeout.into())
    }

    /// Borrows an idle resource if nobody waits for one. It never waits, so it makes only the
    /// checks that need no I/O, and skips `validate`.
    ///
    /// # Errors
    ///
    /// [`AllInUse`](ErrorKind::AllInUse); [`NotReady`](ErrorKind::NotReady), which
    /// also starts a connect for a later call; [`Paused`](ErrorKind::Paused); or
    /// [`Closed`](ErrorKind::Closed).
    #[track_caller]
    #[inline]
    pub fn try_acquire(&self) -> Result<Loan<C>, Error> {
        let site = Location::caller();
        match &self.conditions {
            None => self
                .take_cached(site)
                .map_or_else(|| self.engine().try_request(site).map(Loan::new), Ok),
            Some(scope) => scope.try_acquire(self, site),
        }
    }

    /// Makes a handle on this pool to which conditions can be attached, as in
    /// `pool.scope().max_loans(2)`. On a scope, the new handle starts with that scope's conditions.
    pub fn scope(&self) -> Scope<C> {
        Scope(self.clone())
    }

    /// Opens `min_idle` resources, and at least one, so that a service can fail at start-up.
    ///
    /// # Errors
    ///
    /// [`ConnectFailed`](ErrorKind::ConnectFailed) at the first connect that fails;
    /// [`OverBudget`](ErrorKind::OverBudget) if the declared budget does not fit the real
    /// server; [`TimedOut`](ErrorKind::TimedOut) if nothing opens for `acquire_timeout`; or
    /// [`Closed`](ErrorKind::Closed).
    ///
    /// # Cancel safety
    ///
    /// Connects under way carry on.
    pub async fn warm_up(&self) -> Result<(), Error> {
        let engine = self.engine();
        engine.reach(Goal::Warm, engine.acquire_timeout).await?;
        (engine.connector.check_budget())
            .map_err(|why| Error::caused_by(self.label(), ErrorKind::OverBudget, why.into()))
    }

    /// The blocking form of [`warm_up`](Self::warm_up).
    ///
    /// # Errors
    ///
    /// Those of [`warm_up`](Self::warm_up).
    pub fn warm_up_blocking(&self) -> Result<(), Error> {
        block_on(self.warm_up())
    }

    /// The pool's figures at this moment.
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// Whether the pool is ready, busy, or unable to reach its server. Use it for a readiness probe.
    ///
    /// It answers at once from what the pool knows, and neither queues nor takes a loan. If that
    /// knowledge is out of date, it starts a check or a connect, whose result a later call gives.
    pub fn health(&self) -> Health {
        self.engine().health()
    }

    /// Changes `max_size`. If it shrinks, idle resources go at once, and loans as they come back.
    ///
    /// # Errors
    ///
    /// If the size breaks a rule that it would break at the start: `min_idle`, or the budget.
    pub fn resize(&self, max_size: usize) -> Result<(), ConfigError> {
        self.engine().options.check_resize(max_size)?;
        if let Some(driver) = self.connector().driver_pool() {
            driver.check_resize(max_size)?;
        }
        (self.engine()).step(|machine, step| machine.resize(max_size, step));
        Ok(())
    }

    /// Stops lending and connecting until [`resume`](Self::resume). Callers queue, and keep their
    /// deadlines. Loans that are out are untouched.
    pub fn pause(&self) {
        self.engine().step(|machine, step| machine.pause(step));
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.engine().step(|machine, step| machine.resume(step));
    }

    /// Retires every resource that exists now: the idle ones at once, and loans as they come back.
    pub fn clear(&self) {
        if let Some(driver) = self.connector().driver_pool() {
            driver.clear();
        }
        self.engine().step(|machine, step| machine.clear(step));
    }

    /// Closes the pool, and waits up to `timeout` for every loan to come back and every resource
    /// to be closed. Waiters fail at once.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](ErrorKind::TimedOut), which names the loans that are still out. Each is
    /// closed when it does come back.
    ///
    /// # Cancel safety
    ///
    /// The pool is closed by the call itself. The future only waits.
    pub fn close(&self, timeout: Duration) -> impl Future<Output = Result<(), Error>> + Send + '_ {
        self.engine().close();
        self.engine().reach(Goal::Drained, timeout.into())
    }

    /// The blocking form of [`close`](Self::close).
    ///
    /// # Errors
    ///
    /// Those of [`close`](Self::close).
    pub fn close_blocking(&self, timeout: Duration) -> Result<(), Error> {
        block_on(async { self.close(timeout).await })
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.engine().is_closed()
    }

    /// Ends when the pool is closed or its last handle is dropped. It tells the holder of a long
    /// loan when to let go, and does not itself keep the pool open.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<C> {
        let engine = Arc::clone(self.engine());
        async move { drop(engine.reach(Goal::Closed, Nanos::NEVER).await) }
    }

    /// The pool's name in errors, events and metrics.
    pub fn label(&self) -> &str {
        self.engine().events.label()
    }

    /// The limits that the pool was built with. [`stats`](Self::stats) has the current `max_size`.
    pub fn limits(&self) -> &Limits {
        &self.engine().limits
    }

    /// The connector, which for a derived pool is its configuration.
    pub fn connector(&self) -> &C {
        &self.engine().connector
    }

    #[inline]
    pub(crate) fn acquire_at(&self, site: Site, timeout: Nanos) -> Acquire<'_, C> {
        Acquire::New(self, site, timeout)
    }

    /// Starts a checkout in the thread cache. A scope does that itself, after taking its permits.
    #[inline(always)]
    pub(super) fn take_cached(&self, site: Site) -> Option<Loan<C>> {
        match self.conditions {
            None => self.engine().start_checkout(site).map(Loan::new),
            Some(_) => None,
        }
    }

    #[inline]
    fn pinjam_at(&self, site: Site, timeout: Nanos) -> Result<Loan<C>, Error> {
        (self.take_cached(site)).map_or_else(|| self.block_past_cache(site, timeout), Ok)
    }

    #[inline(never)]
    fn block_past_cache(&self, site: Site, timeout: Nanos) -> Result<Loan<C>, Error> {
        match &self.conditions {
            None => Request::new(self.engine(), site, timeout)
                .wait()
                .map(Loan::new),
            Some(scope) => block_on(scope.acquire(self, site, timeout.into())),
        }
    }
}

impl<C: Lend> Clone for Lender<C> {
    fn clone(&self) -> Self {
        Self {
            owner: Arc::clone(&self.owner),
            conditions: self.conditions.clone(),
        }
    }
}

/// The connector is left out, as it may hold a secret.
impl<C: Lend> fmt::Debug for Lender<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("label", &self.label())
            .finish_non_exhaustive()
    }
}
