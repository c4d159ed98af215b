//! What a pool tells its listeners.

use std::fmt;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smol_str::SmolStr;

/// Something that happened in a pool.
///
/// The events of one resource, and those of one checkout, arrive in causal order. They arrive on
/// whichever thread caused them, never under the pool's lock.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The pool's label.
    pub pool: &'a str,
    /// The server's address, where there is one.
    pub address: Option<&'a str>,
    /// What happened.
    pub kind: EventKind<'a>,
}

/// What happened. An `id` is that of a resource, counted from 1 in each pool.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum EventKind<'a> {
    /// The pool was built.
    PoolCreated,
    /// The pool stopped lending.
    PoolPaused,
    /// The pool lends again.
    PoolResumed,
    /// Every resource that exists now is to be retired.
    PoolCleared,
    /// The pool's limit is now `max_size`.
    PoolResized { max_size: usize },
    /// The pool refuses callers from now on.
    PoolClosed,
    /// A connect began.
    ConnectionCreated { id: u64 },
    /// A connect succeeded after `duration`.
    ConnectionReady { id: u64, duration: Duration },
    /// A resource left the pool, or its connect failed. `error` is what the failing hook gave.
    ConnectionClosed {
        id: u64,
        reason: CloseReason,
        error: Option<&'a (dyn std::error::Error + Send + Sync + 'static)>,
    },
    /// A caller at `site` asked for a loan.
    CheckoutStarted { site: &'static Location<'static> },
    /// A caller got a loan after waiting for `duration`, which is zero if it did not queue.
    CheckedOut {
        id: u64,
        site: &'static Location<'static>,
        duration: Duration,
    },
    /// A caller got no loan after waiting for `duration`.
    CheckoutFailed {
        reason: CheckoutFailure,
        site: &'static Location<'static>,
        duration: Duration,
    },
    /// A loan ended after it was `held` this long.
    CheckedIn { id: u64, held: Duration },
    /// The loan taken at `site` came back with a transaction open, which is rolled back.
    ReturnedInTransaction {
        id: u64,
        site: &'static Location<'static>,
    },
    /// The loan taken at `site` has been `held` past `leak_threshold`.
    LeakSuspected {
        id: u64,
        site: &'static Location<'static>,
        held: Duration,
    },
    /// A SQL statement was dropped, or stopped by a scope's `timeout`, before it ended.
    QueryAbandoned,
    /// Of the latest `calls`, more than half were `abandoned` in the queue or during their query. It
    /// is not sent again until that share has been under a tenth.
    MostlyAbandoned { abandoned: u64, calls: u64 },
}

/// Why a checkout gave no loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckoutFailure {
    /// The caller got an error of this kind.
    Error(crate::ErrorKind),
    /// The caller dropped its future.
    Cancelled,
    /// The caller no longer needed one, as it could share the loan of another.
    Shared,
}

/// Why a resource left the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CloseReason {
    /// It never opened.
    ConnectFailed,
    /// It was idle for `idle_timeout`.
    Idle,
    /// It reached its `max_lifetime`.
    Expired,
    /// The connector called it broken.
    Broken,
    /// Its check failed or ran out of time.
    ValidateFailed,
    /// Its clean-up failed or ran out of time.
    ResetFailed,
    /// Its borrower, or an inline hook, panicked.
    Panicked,
    /// Its borrower discarded it.
    Discarded,
    /// Its borrower took it for good.
    Detached,
    /// It depended on one caller's runtime, and a caller in another runtime drew it.
    OtherRuntime,
    /// The pool was cleared.
    Cleared,
    /// The pool was resized below it.
    Shrunk,
    /// The pool was closed.
    PoolClosed,
}

pub(crate) type Listener = Box<dyn Fn(&Event<'_>) + Send + Sync>;

/// A pool's label and listeners.
#[derive(Clone)]
pub struct Events {
    label: SmolStr,
    listeners: Arc<[Listener]>,
    each_loan: bool,
    /// The connector gets its copy of this before the engine exists, so the engine adds itself later.
    on_abandoned_query: Arc<OnceLock<Box<dyn Fn() + Send + Sync>>>,
}

impl Events {
    /// `each_loan` says whether any of the listeners wants the events of loans that did not wait.
    pub(crate) fn new(label: &str, listeners: Vec<Listener>, each_loan: bool) -> Self {
        Self {
            label: label.into(),
            listeners: listeners.into(),
            each_loan,
            on_abandoned_query: Arc::default(),
        }
    }

    /// The pool's name in errors, logs and metrics.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Whether anyone listens.
    #[inline]
    pub fn is_heard(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// Whether anyone wants the events of loans that involve no wait.
    #[inline]
    pub(crate) fn hears_each_loan(&self) -> bool {
        self.each_loan
    }

    #[inline]
    pub(crate) fn shared_label(&self) -> SmolStr {
        self.label.clone()
    }

    pub(crate) fn on_abandoned_query(&self, count: impl Fn() + Send + Sync + 'static) {
        self.on_abandoned_query.get_or_init(|| Box::new(count));
    }

    /// Counts a statement that was given up before it ended, in the pool's stats and metrics. An
    /// adapter calls this.
    pub fn query_abandoned(&self) {
        if let Some(count) = self.on_abandoned_query.get() {
            count();
        }
    }

    /// Tells every listener. One that panics does not stop the others.
    pub fn emit(&self, address: Option<&str>, kind: EventKind<'_>) {
        let event = Event {
            pool: &self.label,
            address,
            kind,
        };
        for listener in &*self.listeners {
            let _ = catch_unwind(AssertUnwindSafe(|| listener(&event)));
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("label", &self.label)
            .finish_non_exhaustive()
    }
}
