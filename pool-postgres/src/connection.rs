//! What the pool lends.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, ReentrantMutex};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio_postgres::Client;

use crate::cache::Cache;
use crate::cancel::CancelRights;
use crate::connector::Shared;
use crate::dial::{Address, Canceller, Socket};
use crate::driver::Driver;
use crate::errand::Errand;
use crate::link::Link;
use crate::sql::{Class, Outline};
use crate::tap::{Death, ENDS_SCOPE, Marker};
use crate::{Error, ErrorKind, Pooler, sql};

/// A session with the server. A loan derefs to it, and hooks such as `setup` are given it.
///
/// Its queries are those of [`Query`](crate::Query). Its futures need no runtime of the caller's,
/// since a task of the pool's drives the socket.
pub struct Connection<D = Client> {
    pub(crate) client: D,
    pub(crate) link: Arc<Link>,
    pub(crate) pool: Arc<Shared>,
    pub(crate) server: Server,
    pub(crate) task: Task,
    /// The secret with which each [`Marker`] starts. Alone, it ends a loan.
    pub(crate) marker: Box<str>,
    pub(crate) cache: Mutex<Cache>,
    pub(crate) borrower: Borrower,
    pub(crate) state: pool_sql::State,
    pub(crate) cancel_rights: Arc<CancelRights>,
}

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Server {
    pub address: Address,
    pub canceller: Canceller,
    pub pooler: Option<Pooler>,
    /// Whether it took writes at login.
    pub writable: bool,
    /// The pool's count of failovers when the connect began.
    pub generation: u64,
}

/// The task that drives a connection.
pub(crate) struct Task {
    pub runtime: Handle,
    pub abort: AbortHandle,
    pub errand: Arc<Errand>,
    /// The socket, once the task has ended.
    pub remains: oneshot::Receiver<Socket>,
}

impl Task {
    /// Whether this thread is a worker of the task's runtime, and so wakes it cheaply.
    fn is_at_hand(&self) -> bool {
        tokio::runtime::worker_index().is_some()
            && Handle::try_current().is_ok_and(|it| it.id() == self.runtime.id())
    }
}

/// What the current borrower has done that the tap cannot see, or not yet.
#[derive(Default)]
pub(crate) struct Borrower {
    /// Calls that were begun and not seen to end. A dropped one stays counted.
    pub open_calls: AtomicUsize,
    /// Whether requests were made that no call of ours waits for.
    unwatched: AtomicBool,
    /// Whether the latest request ends a [`Transaction`](crate::Transaction).
    pub ending: AtomicBool,
    /// How many `BEGIN`s were left to the tap, to go with their transaction's first statement.
    pub deferred_begins: AtomicUsize,
    /// How many calls are waiting for their first reply.
    pub awaited: AtomicUsize,
    /// Nonzero while a request that nobody awaits may still change the session's identity.
    pub unawaited: AtomicUsize,
    /// How many scripts are waiting for their reply.
    pub scripts: AtomicUsize,
    /// Is held while requests are queued, so that no other thread's land in the middle of a chain.
    queue: ReentrantMutex<()>,
}

impl Borrower {
    pub fn left_nothing(&self) -> bool {
        self.open_calls.load(Relaxed) == 0 && !self.unwatched.load(Relaxed)
    }
}

/// A call under way, to be given to [`Connection::end`].
#[derive(Clone, Copy)]
pub(crate) struct Call {
    runs_before: u64,
    /// Whether no other call was open when it began.
    pub is_alone: bool,
    /// Calls made side by side leave their requests to the task, to share a write.
    pub attends: bool,
}

impl<D: Driver> Connection<D> {
    /// Whether a transaction is open whose end is not yet on its way.
    pub(crate) fn in_transaction(&self) -> bool {
        let (tap, borrower) = (self.link.tap.lock(), &self.borrower);
        let awaits_begin = tap.deferred_begins_run() < borrower.deferred_begins.load(Relaxed);
        (tap.seen.in_transaction || awaits_begin) && !borrower.ending.load(Relaxed)
    }

    /// Whether each transaction may reach another session.
    pub(crate) fn roams(&self) -> bool {
        self.server.pooler == Some(Pooler::Transaction)
    }

    /// Queues a request without waiting, as a drop must.
    pub(crate) fn enqueue(&self, sql: &str) {
        let _queue = self.borrower.queue.lock();
        self.client.enqueue(sql);
    }

    /// Queues an instruction to the tap.
    pub(crate) fn mark(&self, marker: Marker<'_>) {
        self.enqueue(&marker.encode(&self.marker));
    }
}

impl Connection {
    /// The driver's client, for what [`Query`](crate::Query) does not offer.
    ///
    /// The session is reset afterwards all the same. These calls do not use the statement cache,
    /// and the client's own cancel token does not work: use [`cancel_handle`](Self::cancel_handle).
    pub fn client(&self) -> &Client {
        self.borrower.unwatched.store(true, Relaxed);
        self.borrower.unawaited.fetch_add(1, Relaxed);
        self.borrower.ending.store(false, Relaxed);
        self.expire_types(false);
        &self.client
    }

    /// Like [`client`](Self::client), for libraries that need `&mut Client`, such as refinery.
    pub fn client_mut(&mut self) -> &mut Client {
        self.client();
        &mut self.client
    }

    /// Has every request of this loan run in a read-only transaction of its own, which is rolled
    /// back. It must be called before the loan's first request.
    pub(crate) fn enter_read_mode(&self) {
        self.link.tap.lock().enter_read_mode();
    }

    /// Awaits the first reply to a call. If this is dropped, the request may be anywhere between
    /// the driver's queue and the server.
    pub(crate) async fn awaited<T>(&self, request: impl Future<Output = T>) -> T {
        struct Guard<'a> {
            borrower: &'a Borrower,
            has_reply: bool,
        }
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                if !self.has_reply {
                    self.borrower.unawaited.fetch_add(1, Relaxed);
                }
                self.borrower.awaited.fetch_sub(1, Relaxed);
            }
        }
        self.borrower.awaited.fetch_add(1, Relaxed);
        let mut guard = Guard {
            borrower: &self.borrower,
            has_reply: false,
        };
        let reply = request.await;
        guard.has_reply = true;
        reply
    }

    /// Awaits a part of a call, and does the task's work for it if that is quicker.
    pub(crate) fn attend<F: Future>(
        &self,
        call: Call,
        mut part: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let _attendance = call.attends.then(|| self.task.errand.attend());
            let _queue = self.borrower.queue.lock();
            part.as_mut().poll(context)
        })
    }

    /// Refuses SQL that would change a session which a pooler gives to others.
    pub(crate) fn check_pooled(&self, sql: &str) -> Result<(), Error> {
        if self.roams()
            && let Some((what, remedy)) = sql::session_change(sql)
        {
            let text = format!(
                "{what} would reach other clients through the pooler, which is taken to be in \
                 transaction mode; use {remedy}, or declare the pooler to be in session mode"
            );
            return Err(Error::new(ErrorKind::Refused, text));
        }
        Ok(())
    }

    pub(crate) fn begin_call(&self, sql: &str) -> Result<Call, Error> {
        self.check_pooled(sql)?;
        let tap = self.link.tap.lock();
        // The commands of a `Transaction` are exactly these.
        if tap.has_local_scope()
            && !matches!(sql, "COMMIT" | "ROLLBACK")
            && Outline::of(sql.as_bytes()).class >= Class::Begin
        {
            return Err(Error::new(ErrorKind::Refused, ENDS_SCOPE));
        }
        let is_alone = self.borrower.open_calls.fetch_add(1, Relaxed) == 0;
        self.borrower.ending.store(false, Relaxed);
        Ok(Call {
            runs_before: tap.seen.runs,
            is_alone,
            attends: is_alone && !self.task.is_at_hand(),
        })
    }

    /// Ends a call with its result.
    pub(crate) fn end<T>(
        &self,
        call: Call,
        result: Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        self.borrower.open_calls.fetch_sub(1, Relaxed);
        result.map_err(|error| self.explain(call, error))
    }

    /// Goes on with a call that has only begun.
    pub(crate) fn carry_on<T>(
        &self,
        call: Call,
        result: Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        result.or_else(|error| self.end(call, Err(error)))
    }

    #[cold]
    fn explain(&self, call: Call, error: tokio_postgres::Error) -> Error {
        if error.as_db_error().is_none() {
            // The driver gave up by itself, so the server may still be at work.
            self.borrower.unwatched.store(true, Relaxed);
        }
        let error = self.link.explain(error);
        let seen = &self.link.tap.lock().seen;
        let lost = |text: &str| Error::new(ErrorKind::Connection, text);
        let error = match &seen.death {
            Some(Death::ResetFailed(why)) => lost(&format!(
                "the connection was closed, as its reset failed: {why}"
            )),
            Some(Death::Silent) => lost("the connection was closed, as the server fell silent"),
            Some(Death::Garbled) => lost("the connection was closed, as it broke the protocol"),
            Some(Death::Rejected) => return error,
            Some(Death::Closed) | None => error,
        };
        let is_lost = seen.death.is_some() || self.client.is_closed();
        error.with_never_ran(is_lost && seen.runs <= call.runs_before)
    }

    pub(crate) async fn run_script(&self, sql: &str) -> Result<(), Error> {
        self.end_with_script(self.begin_call(sql)?, sql).await
    }

    /// Runs the statements for which `call` was begun, and ends it.
    pub(crate) async fn end_with_script(&self, call: Call, sql: &str) -> Result<(), Error> {
        struct Guard<'a>(&'a AtomicUsize);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.borrower.scripts.fetch_add(1, Relaxed);
        let _guard = Guard(&self.borrower.scripts);
        let request = pin!(self.client.batch_execute(sql));
        self.end(call, self.awaited(self.attend(call, request)).await)
    }
}

impl<D> fmt::Debug for Connection<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("server", &format_args!("{}", self.server.address))
            .finish_non_exhaustive()
    }
}
