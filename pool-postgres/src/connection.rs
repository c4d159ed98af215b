//! What the pool lends.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, RowStream, Statement};

use crate::cache::Cache;
use crate::cancel::CancelRights;
use crate::connector::Shared;
use crate::dial::{Address, Canceller, Socket};
use crate::errand::Errand;
use crate::link::Link;
use crate::tap::Death;
use crate::{Error, ErrorKind, Params, Pooler, sql};

/// A session with the server. A loan derefs to it, and hooks such as `setup` are given it.
///
/// Its queries are those of [`Query`](crate::Query). Its futures need no runtime of the caller's,
/// since a task of the pool's drives the socket.
pub struct Connection {
    pub(crate) client: Client,
    pub(crate) link: Arc<Link>,
    pub(crate) pool: Arc<Shared>,
    pub(crate) server: Server,
    pub(crate) task: Task,
    /// The request that tells the tap that a loan has ended.
    pub(crate) marker: Box<str>,
    pub(crate) cache: Option<Mutex<Cache>>,
    pub(crate) borrower: Borrower,
    pub(crate) state: pool_sql::State,
    /// When the latest loan ended.
    pub(crate) returned: Instant,
    pub(crate) cancel_rights: Arc<CancelRights>,
}

/// The other end of a connection.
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
    /// Whether the open transaction's `BEGIN` is still to be sent, with its first statement.
    pub deferred_begin: AtomicBool,
    /// Whether SQL may mean something else than it does in the cached statements.
    pub shifted_meaning: AtomicBool,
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
    may_use_cache: bool,
    /// Calls made side by side leave their requests to the task, to share a write.
    pub attends: bool,
}

impl Connection {
    /// The driver's client, for what [`Query`](crate::Query) does not offer.
    ///
    /// The session is reset afterwards all the same. These calls do not use the statement cache,
    /// and the client's own cancel token does not work: use [`cancel_handle`](Self::cancel_handle).
    pub fn client(&self) -> &Client {
        self.borrower.unwatched.store(true, Relaxed);
        self.borrower.ending.store(false, Relaxed);
        &self.client
    }

    /// Like [`client`](Self::client), for libraries that need `&mut Client`, such as refinery.
    pub fn client_mut(&mut self) -> &mut Client {
        self.client();
        &mut self.client
    }

    /// Whether a transaction is open whose end is not yet on its way.
    pub(crate) fn in_transaction(&self) -> bool {
        self.link.tap.lock().seen.in_transaction && !self.borrower.ending.load(Relaxed)
    }

    /// Whether each transaction may reach another session.
    pub(crate) fn roams(&self) -> bool {
        self.server.pooler == Some(Pooler::Transaction)
    }

    /// Queues a request without waiting, as a drop must.
    pub(crate) fn enqueue(&self, sql: &str) {
        self.client.batch_execute(sql).now_or_never();
    }

    /// Awaits a part of a call, and does the task's work for it if that is quicker.
    pub(crate) fn attend<F: Future>(
        &self,
        call: Call,
        mut part: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let _attendance = call.attends.then(|| self.task.errand.attend());
            part.as_mut().poll(context)
        })
    }

    pub(crate) fn begin_call(&self, sql: &str) -> Result<Call, Error> {
        if self.roams()
            && let Some((what, remedy)) = sql::session_change(sql)
        {
            let text = format!(
                "{what} would reach other clients through the pooler, which is taken to be in \
                 transaction mode; use {remedy}, or declare the pooler to be in session mode"
            );
            return Err(Error::new(ErrorKind::Refused, text));
        }
        let is_alone = self.borrower.open_calls.fetch_add(1, Relaxed) == 0;
        self.borrower.ending.store(false, Relaxed);
        let shifted = &self.borrower.shifted_meaning;
        if let Some(cache) = &self.cache
            && sql::may_shift_meaning(sql)
        {
            shifted.store(true, Relaxed);
            if !self.pool.resets {
                cache.lock().clear();
            }
        }
        let seen = &self.link.tap.lock().seen;
        Ok(Call {
            runs_before: seen.runs,
            attends: is_alone && !self.task.is_at_hand(),
            may_use_cache: seen.at_baseline
                && !seen.tainted
                && !seen.plans_in_doubt
                && !shifted.load(Relaxed),
        })
    }

    /// Ends a call with its result.
    pub(crate) fn end<T>(
        &self,
        call: Call,
        result: Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        self.borrower.open_calls.fetch_sub(1, Relaxed);
        if self.borrower.deferred_begin.load(Relaxed) && self.in_transaction() {
            self.borrower.deferred_begin.store(false, Relaxed);
        }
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
            Some(Death::Closed) | None => error,
        };
        let is_lost = seen.death.is_some() || self.client.is_closed();
        error.with_never_ran(is_lost && seen.runs <= call.runs_before)
    }

    pub(crate) async fn batch(&self, sql: &str) -> Result<(), Error> {
        self.end_with_batch(self.begin_call(sql)?, sql).await
    }

    /// Runs the statements for which `call` was begun, and ends it.
    pub(crate) async fn end_with_batch(&self, call: Call, sql: &str) -> Result<(), Error> {
        let request = pin!(self.client.batch_execute(sql));
        self.end(call, self.attend(call, request).await)
    }

    /// Starts a statement, from the cache if it may. The call is still to be ended.
    pub(crate) async fn start(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<(Call, RowStream), Error> {
        let call = self.begin_call(sql)?;
        let cache = self.cache.as_ref().filter(|_| call.may_use_cache);
        if let Some(cache) = cache
            && let Some(statement) = self.look_up(cache, sql)
        {
            // The driver returns at BindComplete, so after an error here nothing has run.
            let request = pin!(self.client.query_raw(&statement, params.iter().copied()));
            match self.attend(call, request).await {
                Err(error) if self.evict(cache, sql, &error) => {}
                started => return Ok((call, self.carry_on(call, started)?)),
            }
        }
        let started = Box::pin(self.start_afresh(call, cache, sql, params)).await;
        Ok((call, self.carry_on(call, started)?))
    }

    async fn start_afresh(
        &self,
        call: Call,
        cache: Option<&Mutex<Cache>>,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<RowStream, tokio_postgres::Error> {
        let statement = self.attend(call, pin!(self.client.prepare(sql))).await?;
        let at_baseline = self.link.tap.lock().seen.at_baseline;
        if let (Some(cache), true) = (cache, at_baseline) {
            self.catch_up(&mut cache.lock());
            cache.lock().offer(sql, &statement);
        }
        let request = pin!(self.client.query_raw(&statement, params.iter().copied()));
        self.attend(call, request).await
    }

    fn look_up(&self, cache: &Mutex<Cache>, sql: &str) -> Option<Statement> {
        let mut cache = cache.lock();
        self.catch_up(&mut cache);
        cache.get(sql)
    }

    fn catch_up(&self, cache: &mut Cache) {
        if cache.catch_up(&self.pool.evictions) {
            self.client.clear_type_cache();
        }
    }

    /// Evicts a cached statement if its age can explain `error`. True if it is worth preparing
    /// again, which it is not in a transaction that the error has ended.
    #[cold]
    fn evict(&self, cache: &Mutex<Cache>, sql: &str, error: &tokio_postgres::Error) -> bool {
        match error.code() {
            Some(code) if may_be_stale(code) => {
                self.pool.evictions.announce(sql);
                self.catch_up(&mut cache.lock());
                !self.in_transaction()
            }
            // A parameter did not fit its type, which may have changed since.
            None if !error.is_closed() => {
                cache.lock().remove(sql);
                self.client.clear_type_cache();
                true
            }
            _ => false,
        }
    }
}

/// The classes are those of a changed result type, a lost statement, a name or type that no longer
/// resolves, and a type that was dropped.
fn may_be_stale(code: &SqlState) -> bool {
    let class = |class| code.code().starts_with(class);
    ["0A", "26", "42", "XX000"].into_iter().any(class) && *code != SqlState::INSUFFICIENT_PRIVILEGE
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("server", &format_args!("{}", self.server.address))
            .finish_non_exhaustive()
    }
}
