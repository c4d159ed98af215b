//! What a pool lends: a session, and the way to the threads that run its async calls.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use futures_channel::oneshot;
use parking_lot::{Mutex, MutexGuard};

use crate::control::Control;
use crate::queue::SerialQueue;
use crate::spin;
use crate::{Error, Session, Site};
use pool_core::adapter::WorkerPool;

/// A connection to a SQLite database, which a loan derefs to and a `setup` hook gets. Its
/// statements are those of [`Query`](crate::Query).
///
/// Async calls run in order on threads of the pool's, which start on need. So they need
/// no particular runtime, and never hold one up.
pub struct Connection {
    /// Each job holds a reference, so the only one is proof that none is left.
    session: Arc<Mutex<Session>>,
    pub(crate) control: Arc<Control>,
    queue: SerialQueue,
    calls: AtomicU64,
}

impl Connection {
    pub(crate) fn new(session: Session, workers: Arc<WorkerPool>) -> Self {
        Self {
            control: Arc::clone(&session.control),
            session: Arc::new(Mutex::new(session)),
            queue: SerialQueue::new(workers),
            calls: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, Session>> {
        self.session.try_lock()
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Session> {
        self.try_lock().unwrap_or_else(|| {
            assert!(
                !self.control.is_entered_here(),
                "a closure called the loan or transaction that runs it; use the closure's argument"
            );
            self.session.lock()
        })
    }

    /// The session, unless a job for it is queued or under way.
    #[inline]
    pub(crate) fn at_rest(&mut self) -> Option<&mut Session> {
        Arc::get_mut(&mut self.session).map(Mutex::get_mut)
    }

    /// Waits for the jobs that are left.
    pub(crate) fn come_to_rest(&mut self) -> &mut Session {
        if self.at_rest().is_none() {
            let (done, all_done) = mpsc::channel::<()>();
            let _ = self.queue.push(move || drop(done));
            let _ = all_done.recv();
        }
        self.at_rest().expect("only jobs share the session")
    }

    #[inline]
    pub(crate) fn call_blocking<T>(
        &self,
        site: Site,
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.lock().call(site, work)
    }

    pub(crate) async fn call<T: Send + 'static>(
        &self,
        site: Site,
        work: impl FnOnce(&mut Session) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let number = self.calls.fetch_add(1, Relaxed);
        let (reply, answer) = oneshot::channel();
        let mut pending = Pending {
            control: &self.control,
            number,
            answer,
        };
        let shared = Arc::clone(&self.session);
        self.queue
            .push(move || {
                let mut session = shared.lock();
                session.control.set_running(Some(number));
                let outcome = (!reply.is_canceled())
                    .then(|| catch_unwind(AssertUnwindSafe(|| session.call(site, work))));
                session.control.set_running(None);
                // Before the reply, so that the caller's loan goes back at rest.
                drop(session);
                drop(shared);
                outcome.map(|outcome| reply.send(outcome));
            })
            .map_err(Error::other)?;
        let outcome = spin::for_reply(&mut pending.answer)
            .await
            .map_err(Error::other)?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Makes a next call, without waiting for it.
    pub(crate) fn nudge(&self, site: Site) {
        let session = Arc::clone(&self.session);
        let _ = (self.queue).push(move || drop(session.lock().call(site, |_| Ok(()))));
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

/// Cancels an async call that is dropped before its answer.
struct Pending<'a, T> {
    control: &'a Control,
    number: u64,
    answer: oneshot::Receiver<T>,
}

impl<T> Drop for Pending<'_, T> {
    fn drop(&mut self) {
        // In this order, the job either sees the first before it starts, or is reached by the second.
        self.answer.close();
        self.control.cancel(self.number);
    }
}
