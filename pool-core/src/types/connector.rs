//! What a pool asks of the thing that it pools.
//!
//! A connector is two impls: [`Lend`] for the hooks that run inline and never wait, and one of the
//! two `Connector` traits for those that do I/O. Any hook may panic: the resource is then closed,
//! and the pool goes on.

use std::any::Any;

use crate::config::{ConfigError, Limits, Options, PoolOption};
use crate::types::driver_pool::DriverPool;
use crate::{Budget, Events, SessionValues};

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The state in which a loan came back, as [`Lend::on_return`] sees it.
#[derive(Debug)]
pub enum Returned {
    /// Ready for the next borrower.
    Clean,
    /// Ready once the connector's `reset` has succeeded.
    NeedsReset,
    /// To be closed.
    Broken,
    /// To be closed, because its clean-up gave this error.
    Failed(BoxError),
}

/// What a pool tells its connector, once, before the first connect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The pool's limits, checked, with the defaults filled in.
    pub limits: Limits,
    /// The share of the server that the pool was declared to fit.
    pub budget: Option<Budget>,
    /// Whether the server should refuse writes.
    pub read_only: bool,
    /// Whether to clear the session between borrowers. An open transaction is ended regardless.
    pub reset: bool,
    /// The pool's label and listeners, for a connector that has events of its own.
    pub events: Events,
}

/// The half of a connector that never waits. These hooks run on the caller's thread.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a connector nor a pool configuration",
    note = "a configuration is a struct with `#[derive(Pool)]`"
)]
pub trait Lend: Send + Sync + 'static {
    /// What the pool lends.
    type Resource: Send + 'static;

    /// Why a hook failed. Its text goes into the pool's [`Error`](crate::Error), so it must not
    /// show a secret.
    type Error: Into<BoxError> + Send + 'static;

    /// Whether this connector's clean-up also undoes a user's `setup`, which then runs again.
    const RESET_UNDOES_SETUP: bool = false;

    /// Whether `reset` takes about as long as a borrower's own work. The pool then opens another
    /// resource, if it has room, rather than have a caller wait for one that is being reset.
    const RESET_IS_SLOW: bool = false;

    /// Whether a resource that dies during a loan is sure to be noticed, by
    /// [`on_return`](Self::on_return), `reset` or [`is_broken`](Self::is_broken).
    ///
    /// If so, every loan shows that the resource works, and `validate_after` counts from the last
    /// return. If not, it counts from the last check, so a resource in constant use is checked too.
    const DETECTS_BROKEN: bool = false;

    /// Whether this connector cleans a resource between borrowers. If not, a pool is refused until
    /// its user gives a `reset` hook, or says that none is needed.
    const BRINGS_RESET: bool = true;

    /// Whether a user's plain `reset` hook can be expected to do I/O. It then runs as the pool's
    /// own work, like an async one, and not in the loan's drop.
    const RESET_HOOK_WAITS: bool = false;

    /// The options and hooks that this connector cannot honour, each with the reason. A pool that
    /// sets one, other than to `never` or `none`, is refused. A time among them is off by default.
    const REFUSES: &'static [(PoolOption, &'static str)] = &[];

    /// How many connections each pool may hold beside its `max_size`, as to monitor the server or
    /// stop a query. They count in the budget.
    const EXTRA_CONNECTIONS: usize = 0;

    /// Inspects a resource in its loan's drop, and does whatever clean-up needs no waiting.
    fn on_return(&self, resource: &mut Self::Resource) -> Returned;

    /// Learns the pool's settings.
    ///
    /// # Errors
    ///
    /// If the connector cannot honour them. The pool is then not built.
    fn configure(&mut self, _settings: &Settings) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Sees a new resource after `connect` and the user's `setup`, in the state that every
    /// borrower should find.
    fn on_ready(&self, _resource: &mut Self::Resource) {}

    /// Whether a resource is known to be dead. Asked when it is new, and at every checkout.
    fn is_broken(&self, _resource: &mut Self::Resource) -> bool {
        false
    }

    /// Whether a transaction is open. The pool asks when a loan ends, to count and report a
    /// forgotten commit.
    fn in_transaction(&self, _resource: &Self::Resource) -> bool {
        false
    }

    /// Whether a user's `setup` or `validate` hook has left a transaction open, which fails that hook.
    /// The default is [`in_transaction`](Self::in_transaction). Override it to ask the server, if
    /// the driver does not know.
    ///
    /// # Errors
    ///
    /// The hook fails with this error.
    fn hook_left_transaction(
        &self,
        resource: &mut Self::Resource,
    ) -> impl Future<Output = Result<bool, BoxError>> + Send {
        std::future::ready(Ok(self.in_transaction(resource)))
    }

    /// Gives a resource the session values of the [`Scope`](crate::Scope) that is borrowing it. They
    /// must end with the loan, even under `reset = none`.
    ///
    /// It is called only if there are values, after the checkout and before the borrower gets the
    /// loan. It may wait: the borrower polls it, within its own deadline
    /// and perhaps with no runtime. If it fails or is dropped, the loan is returned as usual.
    ///
    /// # Errors
    ///
    /// The checkout fails with [`ScopeRejected`](crate::ErrorKind::ScopeRejected). The error must not
    /// show a secret. By default every value is refused.
    fn apply_session(
        &self,
        _resource: &mut Self::Resource,
        _values: &SessionValues,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Err("this connector takes no session values".into()) }
    }

    /// Whether a connect error, such as a wrong password, is not worth waiting out. It fails the
    /// waiters at once if the pool has no live resource.
    fn is_permanent(&self, _error: &Self::Error) -> bool {
        false
    }

    /// The server's address, for events: that of `resource`, or without one the configured one.
    fn address(&self, _resource: Option<&Self::Resource>) -> Option<String> {
        None
    }

    /// Compares the declared budget with the limits that the server gave at the latest connect.
    /// Asked at the end of [`warm_up`](crate::Lender::warm_up).
    ///
    /// # Errors
    ///
    /// If the budget does not fit the real server.
    fn check_budget(&self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The driver's own pool, where the resources are only handles to one.
    fn driver_pool(&self) -> Option<&dyn DriverPool> {
        None
    }

    /// The connector that opens the resources, which a derived configuration holds in a field.
    #[doc(hidden)]
    fn as_any(&self) -> &dyn Any
    where
        Self: Sized,
    {
        self
    }
}

impl Options {
    /// Has the rules heed what the connector `C` says of itself.
    #[must_use]
    pub const fn for_connector<C: Lend>(mut self) -> Self {
        self.refused = C::REFUSES;
        self.extra_connections = C::EXTRA_CONNECTIONS;
        self.brings_reset = C::BRINGS_RESET;
        self
    }
}

/// The hooks of a [`Pool`](crate::Pool) that do I/O.
///
/// They belong to the pool, so a caller who gives up does not cancel them. One that passes its
/// deadline is dropped, and its resource is closed.
#[cfg(feature = "tokio")]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot open connections for an async pool",
    label = "not an async connector",
    note = "a connector of plain functions, such as `Sqlite`, needs `#[pool(blocking)]` or `blocking::Pool`",
    note = "a struct with `#[derive(Pool)]` is built by its own pool, as in `DbPool::builder(config)`"
)]
pub trait Connector: Lend {
    /// Opens a resource, within `connect_timeout`.
    fn connect(&self) -> impl Future<Output = Result<Self::Resource, Self::Error>> + Send;

    /// Checks a resource that has been idle, within `validate_timeout`.
    fn validate(
        &self,
        _resource: &mut Self::Resource,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        async { Ok(()) }
    }

    /// Stops any statement that the borrower left running, and rolls back its open transaction.
    ///
    /// The pool calls it before a user's async `reset` hook, so that the hook finds a usable
    /// resource. It should leave the rest of the session as it is: [`Lend::on_return`] and `reset`
    /// follow the hook, and all of them share one `reset_timeout`.
    fn abort_work(
        &self,
        _resource: &mut Self::Resource,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        async { Ok(()) }
    }

    /// Cleans a resource that came back as [`Returned::NeedsReset`], within `reset_timeout`. It
    /// runs in the loan's drop until it first has to wait, and from then on as a task.
    fn reset(
        &self,
        _resource: &mut Self::Resource,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        async { Ok(()) }
    }

    /// Closes a resource, within `reset_timeout`. Its slot is free when this ends. It may
    /// block, as a slow `Drop` does, without holding up other tasks.
    fn close(&self, resource: Self::Resource) -> impl Future<Output = ()> + Send {
        async { drop(resource) }
    }
}

pub(crate) mod plain {
    use super::Lend;

    /// The hooks of a [`blocking::Pool`](crate::blocking::Pool) that do I/O.
    ///
    /// They run on the pool's own threads. A plain function cannot be interrupted: past its
    /// deadline the pool stops waiting for it, but it keeps its slot until it ends.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot open connections for a blocking pool",
        label = "not a connector of plain functions",
        note = "for an async connector, such as `Postgres`, remove `blocking`; threads can still borrow, with `pinjam()`",
        note = "a struct with `#[derive(Pool)]` is built by its own pool, as in `DbPool::builder(config)`"
    )]
    pub trait Connector: Lend {
        /// Opens a resource, within `connect_timeout`.
        ///
        /// # Errors
        ///
        /// The pool backs off and tries again, unless the error [is permanent](Lend::is_permanent).
        fn connect(&self) -> Result<Self::Resource, Self::Error>;

        /// Checks a resource that has been idle, within `validate_timeout`.
        ///
        /// # Errors
        ///
        /// The resource is closed, and the other idle ones are checked.
        fn validate(&self, _resource: &mut Self::Resource) -> Result<(), Self::Error> {
            Ok(())
        }

        /// Stops any statement that the borrower left running, and rolls back its open transaction.
        ///
        /// The pool calls it before a user's `reset` hook [that may do I/O](Lend::RESET_HOOK_WAITS).
        /// It should leave the rest of the session as it is: [`Lend::on_return`] and `reset` follow
        /// the hook, and all of them share one `reset_timeout`.
        ///
        /// # Errors
        ///
        /// The resource is closed.
        fn abort_work(&self, _resource: &mut Self::Resource) -> Result<(), Self::Error> {
            Ok(())
        }

        /// Cleans a resource that came back as [`NeedsReset`](super::Returned::NeedsReset), within
        /// `reset_timeout`.
        ///
        /// # Errors
        ///
        /// The resource is closed.
        fn reset(&self, _resource: &mut Self::Resource) -> Result<(), Self::Error> {
            Ok(())
        }

        /// Closes a resource. Its slot is free when this ends.
        fn close(&self, resource: Self::Resource) {
            drop(resource);
        }
    }
}
