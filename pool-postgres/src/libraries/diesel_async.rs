//! diesel-async on an async pool. Use it through the `diesel-async` feature of `pinjam`.
//!
//! Pass `&mut loan` wherever diesel-async takes a connection. `docs/sqlx-and-diesel.md` has an example.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use diesel::connection::{CacheSize, Instrumentation, InstrumentationEvent};
use diesel::sql_types::Bool;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use futures_util::FutureExt;
use pool_core::{BoxError, ConfigError, Connector, Lend, Returned, SessionValues, Settings};

use super::Library;
use super::stale::StaleWatch;
use crate::driver::Driver;
use crate::{Error, ErrorKind};

connector! {
    /// The connector for diesel-async's `AsyncPgConnection`.
    pool: Pool
}

#[derive(Clone, Default)]
struct Pool {
    generation: Arc<AtomicU64>,
    /// The native connector as the pool configured it. It has no statement cache of its own.
    native: crate::Postgres,
}

const DIESEL_ASYNC: Library = Library {
    name: "diesel-async",
    settings: &[("timezone", "UTC")],
};

/// diesel-async's `AsyncPgConnection`, on a socket that the pool opened and watches.
///
/// It derefs to the `AsyncPgConnection`, so diesel-async accepts it, and a loan of it, as one.
pub struct Connection(crate::Connection<Diesel>);

struct Diesel {
    inner: AsyncPgConnection,
    calls: Arc<Calls>,
}

/// What diesel's instrumentation has shown of a connection's queries.
#[derive(Default)]
struct Calls {
    /// Queries that were begun and not seen to end. One that was dropped may still be in the
    /// driver's queue, where the tap cannot see it.
    open: AtomicUsize,
    /// Whether the current request is the pool's own, which the user's instrumentation is not shown.
    is_own: AtomicBool,
}

struct Watch(Arc<Calls>, StaleWatch);

impl Instrumentation for Watch {
    fn on_connection_event(&mut self, event: InstrumentationEvent<'_>) {
        if self.0.is_own.load(Relaxed) {
            return;
        }
        match event {
            InstrumentationEvent::StartQuery { .. } => _ = self.0.open.fetch_add(1, Relaxed),
            InstrumentationEvent::FinishQuery { .. } => _ = self.0.open.fetch_sub(1, Relaxed),
            _ => {}
        }
        self.1.on_connection_event(event);
    }
}

impl Diesel {
    /// Makes a request of the pool's own. No borrower has the connection meanwhile.
    async fn own<T>(
        &self,
        request: impl Future<Output = diesel::QueryResult<T>>,
    ) -> Result<T, Error> {
        self.calls.is_own.store(true, Relaxed);
        scopeguard::defer! { self.calls.is_own.store(false, Relaxed); }
        (request.await).map_err(|error| Error::new(ErrorKind::Connection, error))
    }
}

impl Driver for Diesel {
    /// diesel's cache has no bound, but holds only the queries that the program spells out.
    const SPARE_STATEMENTS: usize = 8192;
    const IGNORES_ROLE: bool = true;
    const STOPS_AT_FIRST_ROW: bool = true;
    const SETTINGS: &[(&str, &str)] = DIESEL_ASYNC.settings;

    fn enqueue(&self, sql: &str) {
        self.own((&self.inner).batch_execute(sql)).now_or_never();
    }

    async fn run(connection: &crate::Connection<Self>, sql: &str) -> Result<(), Error> {
        let diesel = &connection.client;
        diesel.own((&diesel.inner).batch_execute(sql)).await
    }

    async fn ask(&self, sql: &str) -> Result<bool, Error> {
        let mut inner = &self.inner;
        self.own(async { diesel::dsl::sql::<Bool>(sql).get_result(&mut inner).await })
            .await
    }
}

impl Connection {
    /// Prepares the connection for the native connector's hooks, after a borrower has used it. It
    /// records whether a request may still be unsent, and makes diesel forget its transaction, which
    /// those hooks will end.
    fn take_back(&mut self) -> &mut crate::Connection<Diesel> {
        let is_watched = self.instrumentation().is::<Watch>();
        *self.transaction_state() = Default::default();
        let open = self.0.client.calls.open.swap(0, Relaxed);
        *self.0.borrower.open_calls.get_mut() = if is_watched { open } else { 1 };
        // diesel's streams can outlive the loan, and an unread one holds up every later reply.
        *self.0.borrower.has_unwatched_requests.get_mut() = self.0.link.tap.lock().is_driver_behind;
        &mut self.0
    }

    fn is_stale(&mut self) -> bool {
        let watch = self.instrumentation().downcast_ref::<Watch>();
        watch.is_some_and(|watch| watch.1.is_stale())
    }
}

impl Lend for Postgres {
    type Resource = Connection;
    type Error = Error;

    const DETECTS_BROKEN: bool = true;
    const RESET_UNDOES_SETUP: bool = true;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        DIESEL_ASYNC.check(&self.native.resolve()?)?;
        // diesel has a cache of its own, so the tap need not follow the session for ours.
        self.pool = Pool {
            generation: Arc::default(),
            native: self.native.clone().statement_cache(0),
        };
        self.pool.native.configure(settings)
    }

    fn on_ready(&self, connection: &mut Connection) {
        connection.0.on_ready();
    }

    fn is_broken(&self, connection: &mut Connection) -> bool {
        connection.is_stale() || connection.0.is_broken()
    }

    async fn apply_session(
        &self,
        connection: &mut Connection,
        values: &SessionValues,
    ) -> Result<(), BoxError> {
        super::check_scope(values)?;
        connection.0.enter_scope(values)
    }

    fn in_transaction(&self, connection: &Connection) -> bool {
        connection.0.in_transaction()
    }

    fn on_return(&self, connection: &mut Connection) -> Returned {
        connection.take_back().on_return()
    }

    fn is_permanent(&self, error: &Error) -> bool {
        self.native.is_permanent(error)
    }

    fn address(&self, connection: Option<&Connection>) -> Option<String> {
        match connection {
            Some(connection) => Some(connection.0.server.address.to_string()),
            None => self.pool.native.address(None),
        }
    }

    fn check_budget(&self) -> Result<(), Error> {
        self.pool.native.check_budget()
    }
}

impl Connector for Postgres {
    async fn connect(&self) -> Result<Connection, Error> {
        let watch = Watch(Arc::default(), StaleWatch::new(&self.pool.generation));
        let take_over = async |client| {
            let inner = AsyncPgConnection::try_from(client).await;
            let mut inner = inner.map_err(|error| Error::new(ErrorKind::Connection, error))?;
            let calls = Arc::clone(&watch.0);
            inner.set_instrumentation(watch);
            if self.native.sessions.cache == Some(0) {
                inner.set_prepared_statement_cache_size(CacheSize::Disabled);
            }
            Ok(Diesel { inner, calls })
        };
        self.pool.native.open(take_over).await.map(Connection)
    }

    async fn validate(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.0.ping().await
    }

    async fn abort_work(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.take_back().abort_work().await
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.0.finish_return().await
    }

    async fn close(&self, connection: Connection) {
        connection.0.terminate().await;
    }
}

impl crate::Scoped for Connection {}

impl Deref for Connection {
    type Target = AsyncPgConnection;

    fn deref(&self) -> &AsyncPgConnection {
        &self.0.client.inner
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut AsyncPgConnection {
        &mut self.0.client.inner
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
