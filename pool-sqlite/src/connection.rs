//! What a pool lends: a session, and the queue that runs its async calls.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{fmt, io};

use futures_channel::oneshot;
use parking_lot::Mutex;
use pool_core::block_on;
use pool_sql::{AnyLoan, AnyPool, Command, Dialect, Isolation, Request, State, Status, Step};

use crate::connector::Database;
use crate::control::{Call, Control};
use crate::queue::SerialQueue;
use crate::{Error, Session, Site, Sqlite, spin};

/// A connection to a SQLite database. A loan derefs to it, and a hook is given one. Its statements
/// are those of [`Query`](crate::Query).
///
/// Async calls run in order on the pool's own threads. So they need no particular runtime, and
/// never block one.
pub struct Connection {
    /// Each job holds a clone, so a count of one shows that no job is queued or running.
    session: Arc<Mutex<Session>>,
    control: Arc<Control>,
    queue: SerialQueue,
    next_number: AtomicU64,
    pub(crate) state: State,
}

/// A job's result, or its panic.
type Reply<T> = std::thread::Result<Result<T, Error>>;

impl Connection {
    pub(crate) fn new(session: Session, database: &Database, name: &Path) -> Self {
        Self {
            control: Arc::clone(&session.control),
            session: Arc::new(Mutex::new(session)),
            queue: SerialQueue::new(Arc::clone(&database.workers)),
            next_number: AtomicU64::new(0),
            state: State::new(&database.settings).with_database(name.to_string_lossy()),
        }
    }

    fn has_jobs(&self) -> bool {
        Arc::strong_count(&self.session) > 1
    }

    /// Looks at the session, unless a call is queued or under way.
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&Session) -> T) -> Option<T> {
        let session = self.session.try_lock().filter(|_| !self.has_jobs())?;
        Some(look(&session))
    }

    /// The session, unless a job is queued or under way.
    pub(crate) fn idle_session(&mut self) -> Option<&mut Session> {
        Arc::get_mut(&mut self.session).map(Mutex::get_mut)
    }

    /// Waits for the jobs that are left, and returns the session.
    pub(crate) fn wait_until_idle(&mut self) -> &mut Session {
        self.wait_for_jobs();
        self.idle_session().expect("only jobs share the session")
    }

    fn wait_for_jobs(&self) {
        if self.has_jobs() {
            let (done, all_done) = oneshot::channel::<()>();
            let _ = self.queue.push(move || drop(done));
            let _ = block_on(all_done);
        }
    }

    /// Runs `work` on this thread, after the async calls that were made before it.
    pub(crate) fn call_in_place<T>(
        &self,
        site: Site,
        deadline: Option<Instant>,
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        assert!(
            !self.control.is_current(),
            "a closure called the loan or transaction that runs it; use the closure's argument"
        );
        self.wait_for_jobs();
        let control = Arc::clone(&self.control);
        (self.session.lock()).call(
            Call {
                control,
                site,
                deadline,
            },
            work,
        )
    }

    /// Queues `work` for a worker. If the result is dropped, a cancellable call is stopped or
    /// skipped, and any other runs regardless.
    pub(crate) fn call_on_worker<T: Send + 'static>(
        &self,
        site: Site,
        is_cancellable: bool,
        work: impl FnOnce(&mut Session) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<Pending<'_, T>> {
        let number = self.next_number.fetch_add(1, Relaxed);
        let (sender, reply) = oneshot::channel();
        let (shared, control) = (Arc::clone(&self.session), Arc::clone(&self.control));
        self.queue.push(move || {
            let mut session = shared.lock();
            control.set_running(is_cancellable.then_some(number));
            let call = Call {
                control,
                site,
                deadline: None,
            };
            let reply = (!is_cancellable || !sender.is_canceled())
                .then(|| catch_unwind(AssertUnwindSafe(|| session.call(call, work))));
            session.control.set_running(None);
            // The session is released first, so that the caller can return an idle connection.
            drop(session);
            drop(shared);
            reply.map(|reply| sender.send(reply));
        })?;
        let control = &self.control;
        Ok(Pending {
            control,
            number,
            reply,
        })
    }
}

impl pool_sql::Session for Connection {
    type Error = Error;

    const SYSTEM: &'static str = "sqlite";
    const DIALECT: Dialect = Dialect::Sqlite;
    const LEAST_ISOLATION: Isolation = Isolation::Serializable;

    fn state(&self) -> &State {
        &self.state
    }

    fn status(&self) -> Status {
        self.peek(Session::status).unwrap_or(Status::Unknown)
    }

    fn send(&self, command: Command) -> impl Future<Output = Result<(), Error>> + Send {
        let request = command.request;
        let work = move |session: &mut Session| session.obey(command);
        // Only a `Begin` can be given up. The others must run even if no thread can be started.
        let is_begin = matches!(command.step, Step::Begin(_));
        let queued = (!request.blocking || self.has_jobs())
            .then(|| self.call_on_worker(request.site, is_begin, work));
        let started = match queued {
            Some(Ok(pending)) => Ok(pending),
            Some(Err(error)) if is_begin => Err(Err(Error::other(error))),
            _ => Err(self.call_in_place(request.site, None, work)),
        };
        async {
            match started {
                Ok(pending) => pending.finish().await,
                Err(finished) => finished,
            }
        }
    }

    async fn borrow(pool: &dyn AnyPool<Self>, request: Request) -> Result<AnyLoan<Self>, Error> {
        let connector = (pool.connector().downcast_ref::<Sqlite>()).filter(|_| request.writes);
        let Some(connector) = connector else {
            return Ok(pool.borrow(request.site).await?);
        };
        let write_lock = &connector.database()?.write_lock;
        let wait = write_lock.start_wait(pool.timeout());
        let loan = (pool.borrow_behind(&write_lock.writer_queue, request.site)).await?;
        loan.control.set_wait(Some(wait));
        Ok(loan)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

/// A call that was queued for a worker. Dropping this cancels the call.
pub(crate) struct Pending<'a, T> {
    control: &'a Control,
    number: u64,
    reply: oneshot::Receiver<Reply<T>>,
}

impl<T> Pending<'_, T> {
    pub async fn finish(mut self) -> Result<T, Error> {
        let reply = spin::for_reply(&mut self.reply)
            .await
            .map_err(Error::other)?;
        self.control.note_read(self.number);
        reply.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T> Drop for Pending<'_, T> {
    fn drop(&mut self) {
        // The job either sees the closed channel before it starts, or is reached by the cancel.
        self.reply.close();
        self.control.cancel(self.number);
    }
}
