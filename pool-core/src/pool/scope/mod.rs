//! Scopes: handles on a pool that put conditions on each loan.
//!
//! The conditions travel in the [`Lender`] handle itself, so code that takes any pool needs to know
//! nothing of scopes. A checkout meets them in order: a permit for each `max_loans`, innermost
//! first, then the pool's own queue, then the session values.

mod checkout;
mod semaphore;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

pub use semaphore::{Permit, Semaphore};

use crate::{Lend, Lender, SessionValues, Writable};

/// A handle on a pool, with conditions attached. Make one with [`Lender::scope`].
///
/// A scope is cheap to make and to clone, keeps its pool open, and is accepted wherever the pool is.
/// It derefs to [`Lender`]: the calls that borrow obey its conditions, and the others, such as
/// `stats` and `close`, act on the whole pool.
///
/// Scopes nest. One made from another keeps that one's conditions, and can only tighten its limits.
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
/// let pool = blocking::Pool::builder(Buffers).max_size(4).build()?;
/// let reports = pool.scope().max_loans(1);
///
/// let _first = reports.pinjam()?;
/// assert!(reports.try_acquire().is_err());
/// assert!(pool.pinjam().is_ok());
/// # Ok::<(), pinjam::BoxError>(())
/// ```
#[must_use = "a scope's conditions apply only to calls made through it"]
pub struct Scope<C: Lend>(pub(crate) Lender<C>);

/// What a scope asks of each loan, including what it took over from the scopes around it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conditions {
    /// From the outermost scope to the innermost.
    pub limits: Vec<Arc<Semaphore>>,
    pub timeout: Option<Duration>,
    pub session: SessionValues,
}

impl<C: Lend> Scope<C> {
    /// Lets this scope, its clones and the scopes made from it hold at most `loans` at a time.
    ///
    /// Further callers wait in order of arrival for one of those loans to end, and only then join
    /// the pool's queue. One deadline covers both waits, and `max_waiters` bounds each queue.
    ///
    /// Each call makes a new limit, so make this scope once and clone it.
    ///
    /// # Panics
    ///
    /// If `loans` is 0.
    #[track_caller]
    pub fn max_loans(mut self, loans: usize) -> Self {
        assert!(loans > 0, "`max_loans` must be at least 1");
        let limit = Semaphore::new("its scope's `max_loans`", loans);
        self.conditions().limits.push(limit);
        self
    }

    /// Bounds each call made through this scope.
    ///
    /// For a call that returns a loan or a transaction, it bounds the wait. For a query, which
    /// borrows, runs and returns, it bounds the wait and the statement together. A shorter
    /// `acquire_timeout`, or a shorter timeout of an outer scope, still applies.
    pub fn timeout(mut self, limit: Duration) -> Self {
        let timeout = &mut self.conditions().timeout;
        *timeout = Some(timeout.map_or(limit, |outer| outer.min(limit)));
        self
    }

    /// Has the connector give `name` this `value` for the length of each loan, in place of any value
    /// that an outer scope gave it.
    ///
    /// This is what a connector's own scope methods are made of, such as PostgreSQL's `role`. With a
    /// connector that [takes no such values](Lend::apply_session), each checkout fails.
    pub fn session_value(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.conditions().session.set(name.into(), value.into());
        self
    }

    /// Adds a limit that callers wait for after all those of their scope.
    pub(crate) fn outermost_limit(mut self, limit: Arc<Semaphore>) -> Self {
        self.conditions().limits.insert(0, limit);
        self
    }

    fn conditions(&mut self) -> &mut Conditions {
        Arc::make_mut(self.0.conditions.get_or_insert_default())
    }
}

impl<C: Lend> Deref for Scope<C> {
    type Target = Lender<C>;

    #[inline]
    fn deref(&self) -> &Lender<C> {
        &self.0
    }
}

impl<C: Lend> Clone for Scope<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<C: Lend + Writable> Writable for Scope<C> {}

impl<C: Lend> fmt::Debug for Scope<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = self.0.conditions.clone().unwrap_or_default();
        f.debug_struct("Scope")
            .field("pool", &self.label())
            .field("max_loans", &conditions.limits)
            .field("timeout", &conditions.timeout)
            .field("session", &conditions.session)
            .finish()
    }
}
