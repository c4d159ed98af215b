//! What the pool lends.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, ReentrantMutex};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio_postgres::Client;

use crate::Pooler;
use crate::cache::Cache;
use crate::cancel::CancelRights;
use crate::connector::Shared;
use crate::dial::{Address, Canceller, Socket};
use crate::driver::Driver;
use crate::driver_task::DriverTask;
use crate::link::Link;
use crate::tap::Marker;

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
    pub(crate) marker_secret: Box<str>,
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
    pub driver_task: Arc<DriverTask>,
    /// The socket, once the task has ended.
    pub socket: oneshot::Receiver<Socket>,
}

impl Task {
    /// Whether this thread is a worker of the task's runtime, and so wakes it cheaply.
    pub fn is_on_worker_thread(&self) -> bool {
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
    pub has_unwatched_requests: AtomicBool,
    /// Whether the latest request ends a [`Transaction`](crate::Transaction).
    pub is_ending_transaction: AtomicBool,
    /// How many `BEGIN`s were left to the tap, to go with their transaction's first statement.
    pub deferred_begins: AtomicUsize,
    /// How many calls are waiting for their first reply.
    pub awaited: AtomicUsize,
    /// Nonzero while a request that nobody awaits may still change the session's identity.
    pub unawaited: AtomicUsize,
    /// How many scripts are waiting for their reply.
    pub scripts: AtomicUsize,
    /// Is held while requests are queued, so that no other thread's land in the middle of a chain.
    pub queue: ReentrantMutex<()>,
}

impl Borrower {
    pub fn has_no_pending_requests(&self) -> bool {
        self.open_calls.load(Relaxed) == 0 && !self.has_unwatched_requests.load(Relaxed)
    }
}

impl<D: Driver> Connection<D> {
    /// Whether a transaction is open whose end is not yet on its way.
    pub(crate) fn in_transaction(&self) -> bool {
        let (tap, borrower) = (self.link.tap.lock(), &self.borrower);
        let awaits_begin = tap.deferred_begins_run() < borrower.deferred_begins.load(Relaxed);
        (tap.session.in_transaction || awaits_begin)
            && !borrower.is_ending_transaction.load(Relaxed)
    }

    /// Whether each transaction may reach another session.
    pub(crate) fn is_transaction_pooled(&self) -> bool {
        self.server.pooler == Some(Pooler::Transaction)
    }

    /// Queues a request without waiting, as a drop must.
    pub(crate) fn enqueue(&self, sql: &str) {
        let _queue = self.borrower.queue.lock();
        self.client.enqueue(sql);
    }

    /// Queues an instruction to the tap.
    pub(crate) fn mark(&self, marker: Marker<'_>) {
        self.enqueue(&marker.encode(&self.marker_secret));
    }
}

impl Connection {
    /// The driver's client, for what [`Query`](crate::Query) does not offer.
    ///
    /// The session is reset afterwards all the same. These calls do not use the statement cache,
    /// and the client's own cancel token does not work: use [`cancel_handle`](Self::cancel_handle).
    pub fn client(&self) -> &Client {
        self.borrower.has_unwatched_requests.store(true, Relaxed);
        self.borrower.unawaited.fetch_add(1, Relaxed);
        self.borrower.is_ending_transaction.store(false, Relaxed);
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
}

impl<D> fmt::Debug for Connection<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("server", &format_args!("{}", self.server.address))
            .finish_non_exhaustive()
    }
}
