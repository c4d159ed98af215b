//! Which of the callers' runtimes a resource depends on.
//!
//! A socket stops working when the runtime that opened it shuts down. A borrower inside that
//! runtime ends with it, but a borrower in another would see its query fail half-way. So such a
//! resource is never lent in another runtime.

#[cfg(feature = "tokio")]
use tokio::runtime::{Handle, Id};

use crate::types::driver_pool::DriverPool;

/// The runtime that opened a resource, unless that was a thread or runtime of the pool's own.
#[derive(Clone, Copy)]
pub(crate) struct RuntimeId(#[cfg(feature = "tokio")] Option<Id>);

#[cfg(feature = "tokio")]
thread_local! {
    /// The runtime whose worker this thread is, once known. Asking tokio at each checkout would
    /// write to a reference count that all the workers share.
    static WORKER_OF: std::cell::Cell<Option<Id>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "tokio")]
impl RuntimeId {
    /// The runtime of a resource that this thread has just opened. A handle to a `driver` depends on
    /// the driver's runtime, wherever it was made.
    pub fn of_new(driver: Option<&dyn DriverPool>) -> Self {
        let runtimes = [
            driver.and_then(DriverPool::runtime),
            Handle::try_current().ok(),
        ];
        let runtime = runtimes
            .into_iter()
            .flatten()
            .find(super::is_multi_threaded);
        Self(runtime.map(|it| it.id()))
    }

    /// Whether this thread is inside a runtime other than the one that the resource depends on.
    #[inline]
    pub fn is_foreign(self) -> bool {
        self.0.is_some() && self.0 != WORKER_OF.get() && self.differs_from_current()
    }

    #[inline(never)]
    fn differs_from_current(self) -> bool {
        let Ok(current) = Handle::try_current() else {
            return false;
        };
        if tokio::runtime::worker_index().is_some() && super::is_multi_threaded(&current) {
            WORKER_OF.set(Some(current.id()));
        }
        self.0 != Some(current.id())
    }
}

#[cfg(not(feature = "tokio"))]
impl RuntimeId {
    pub fn of_new(_: Option<&dyn DriverPool>) -> Self {
        Self()
    }

    #[inline]
    pub fn is_foreign(self) -> bool {
        false
    }
}
