//! Who holds a resource, kept where the pool can read it while the resource is lent.

use std::fmt;
use std::panic::Location;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::atomic::AtomicCell;

use crate::types::driver_pool::HANDLE_ID;
use crate::types::time::{CoarseInstant, Nanos, TimePoint};

/// The place in a user's code that asked for a loan.
pub(crate) type Site = &'static Location<'static>;

/// Where a loan was asked for. The span tells apart callers who go through one helper function.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub site: Site,
    #[cfg(feature = "tracing")]
    pub span: Option<&'static tracing::Metadata<'static>>,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.site.fmt(f)?;
        #[cfg(feature = "tracing")]
        if let Some(span) = self.span {
            write!(f, " in span `{}`", span.name().escape_debug())?;
        }
        Ok(())
    }
}

/// A task or a thread. The lowest bit says which, so that it fits in one atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Borrower(u64);

impl Borrower {
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn task(number: u64) -> Self {
        Self(number << 1 | 1)
    }

    #[inline]
    pub fn thread(number: u64) -> Self {
        Self(number << 1)
    }

    pub fn noun(self) -> &'static str {
        if self.0 & 1 == 1 { "task" } else { "thread" }
    }
}

/// A loan that is out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holder {
    pub id: u64,
    pub caller: Caller,
    pub borrower: Borrower,
    pub held: Nanos,
}

/// One resource's loans. Only the resource's present owner writes here, so a count needs only a
/// load and a store, which are cheaper than an atomic addition.
pub(crate) struct Record {
    lent_at: AtomicU64,
    site: AtomicCell<Site>,
    #[cfg(feature = "tracing")]
    span: AtomicCell<Option<&'static tracing::Metadata<'static>>>,
    borrower: AtomicU64,
    served_at_once: AtomicU64,
    served_after_wait: AtomicU64,
    /// Whether the resource is only a handle to a driver that pools by itself.
    is_handle: bool,
}

impl Record {
    pub fn new(is_handle: bool) -> Self {
        Self {
            lent_at: AtomicU64::new(CoarseInstant::NEVER.0),
            site: AtomicCell::new(Location::caller()),
            #[cfg(feature = "tracing")]
            span: AtomicCell::new(None),
            borrower: AtomicU64::new(0),
            served_at_once: AtomicU64::new(0),
            served_after_wait: AtomicU64::new(0),
            is_handle,
        }
    }

    /// The id by which users know the resource.
    pub fn shown_id(&self, id: u64) -> u64 {
        if self.is_handle { HANDLE_ID } else { id }
    }

    #[inline]
    pub fn start_loan(&self, caller: Caller, borrower: Borrower, now: CoarseInstant, queued: bool) {
        let count = if queued {
            &self.served_after_wait
        } else {
            &self.served_at_once
        };
        count.store(count.load(Relaxed) + 1, Relaxed);
        self.site.store(caller.site);
        #[cfg(feature = "tracing")]
        self.span.store(caller.span);
        self.borrower.store(borrower.0, Relaxed);
        self.lent_at.store(now.0, Release);
    }

    /// Returns the time at which the loan began.
    #[inline]
    pub fn end_loan(&self) -> CoarseInstant {
        let lent_at = TimePoint(self.lent_at.load(Relaxed));
        self.lent_at.store(CoarseInstant::NEVER.0, Relaxed);
        lent_at
    }

    /// Where the latest loan was taken.
    pub fn site(&self) -> Site {
        self.site.load()
    }

    pub fn served(&self) -> Served {
        Served {
            at_once: self.served_at_once.load(Relaxed),
            after_wait: self.served_after_wait.load(Relaxed),
        }
    }

    pub fn holder(&self, id: u64, now: CoarseInstant) -> Option<Holder> {
        let lent_at = TimePoint(self.lent_at.load(Acquire));
        (lent_at != CoarseInstant::NEVER).then(|| Holder {
            id: self.shown_id(id),
            caller: Caller {
                site: self.site(),
                #[cfg(feature = "tracing")]
                span: self.span.load(),
            },
            borrower: Borrower(self.borrower.load(Relaxed)),
            held: now.since(lent_at),
        })
    }
}

/// A count of loans.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Served {
    pub at_once: u64,
    pub after_wait: u64,
}

impl Served {
    #[inline]
    pub fn total(self) -> u64 {
        self.at_once + self.after_wait
    }

    pub fn add(&mut self, other: Self) {
        self.at_once += other.at_once;
        self.after_wait += other.after_wait;
    }
}
