//! The hooks: how a connection is opened, judged and handed on.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pool_core::{ConfigError, Connector, Lend, Returned, Settings};
use tokio::runtime::Handle;
use tokio_postgres::SimpleQueryMessage;

use crate::cache::{Cache, Evictions};
use crate::connection::{Borrower, Server, Task};
use crate::dial::Dialer;
use crate::errand::Errand;
use crate::error::Cause;
use crate::link::{Tapped, drive};
use crate::tap::{Script, Seen};
use crate::{Connection, Error, ErrorKind, Postgres};

const DEFAULT_CACHE: usize = 256;

/// A dropped `prepare` leaks its statement. A connection is retired once it has this many more
/// than its cache explains.
const SPARE_STATEMENTS: usize = 512;

/// Unlike `SHOW transaction_read_only`, this is blind to what a borrower has set.
const SERVER_IS_READ_ONLY: &str = "SELECT pg_catalog.pg_is_in_recovery() OR reset_val::bool \
    FROM pg_catalog.pg_settings WHERE name = 'default_transaction_read_only'";

/// The part of [`Postgres`] that concerns sessions.
#[derive(Clone, Default)]
pub(crate) struct Sessions {
    cache: Option<usize>,
    /// There once a pool has configured the connector.
    pool: Option<Arc<Shared>>,
}

/// What the connections of one pool share.
pub(crate) struct Shared {
    dialer: Dialer,
    settings: Settings,
    pub resets: bool,
    read_only: bool,
    cache: usize,
    /// How long a server may take over what is all but a ping.
    pub patience: Option<Duration>,
    pub evictions: Evictions,
    /// Failovers so far. A connection from before the latest is not lent again.
    generation: AtomicU64,
}

impl Postgres {
    /// Sets how many prepared statements each connection keeps: 256 by default, and 0 for none.
    #[must_use]
    pub fn statement_cache(mut self, statements: usize) -> Self {
        self.sessions.cache = Some(statements);
        self
    }

    fn shared(&self) -> Result<&Arc<Shared>, Error> {
        let unpooled = || Error::new(ErrorKind::Refused, "only a pool can use this connector");
        self.sessions.pool.as_ref().ok_or_else(unpooled)
    }
}

/// A derived pool's configuration has this too, so code can reach the connector of either kind.
impl AsRef<Self> for Postgres {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Lend for Postgres {
    type Resource = Connection;
    type Error = Error;

    const DETECTS_BROKEN: bool = true;
    const RESET_UNDOES_SETUP: bool = true;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        let limits = [
            settings.limits.validate_timeout,
            settings.limits.reset_timeout,
        ];
        self.sessions.pool = Some(Arc::new(Shared {
            dialer: Dialer::new(self, settings)?,
            settings: settings.clone(),
            resets: settings.reset,
            read_only: settings.read_only,
            cache: self.sessions.cache.unwrap_or(DEFAULT_CACHE),
            patience: limits.iter().filter_map(|limit| limit.duration()).min(),
            evictions: Evictions::default(),
            generation: AtomicU64::new(0),
        }));
        Ok(())
    }

    fn on_ready(&self, connection: &mut Connection) {
        connection.link.tap.lock().set_baseline();
        connection.borrower = Borrower::default();
    }

    fn is_broken(&self, connection: &mut Connection) -> bool {
        // What `setup` makes SQL mean is the same for every borrower.
        *connection.borrower.shifted_meaning.get_mut() = false;
        let mut tap = connection.link.tap.lock();
        // A pooler may keep a client waiting for a session, and that is no silence.
        tap.may_probe = connection.server.pooler.is_none();
        connection.is_spent(&tap.seen)
    }

    fn in_transaction(&self, connection: &Connection) -> bool {
        connection.in_transaction()
    }

    fn on_return(&self, connection: &mut Connection) -> Returned {
        let left_nothing = std::mem::take(&mut connection.borrower).left_nothing();
        connection.state.end_loan();
        connection.returned = Instant::now();
        let was_cancelled = connection.cancel_rights.end_loan();
        let mut tap = connection.link.tap.lock();
        let seen = &tap.seen;
        let refused_write = seen.refused_write && !connection.pool.read_only;
        // Not left to `reset`: by then the caller's next write would be on another old connection.
        if refused_write && seen.made_read_only {
            connection.leave_server();
            return Returned::Broken;
        }
        if was_cancelled || connection.is_spent(seen) {
            return Returned::Broken;
        }
        let settled = left_nothing && !seen.in_transaction && !refused_write;
        if !(settled && tap.end_loan_now()) {
            drop(tap);
            connection.enqueue(&connection.marker);
        }
        match settled {
            true => Returned::Clean,
            false => Returned::NeedsReset,
        }
    }

    fn is_permanent(&self, error: &Error) -> bool {
        error.is_permanent()
    }

    fn address(&self, connection: Option<&Connection>) -> Option<String> {
        match connection {
            Some(connection) => Some(connection.server.address.to_string()),
            None => Some(self.shared().ok()?.dialer.address()),
        }
    }

    fn check_budget(&self) -> Result<(), Error> {
        let fits = self.shared()?.dialer.check_budget();
        fits.map_err(|over| Error::caused_by(Cause::OverBudget(over)))
    }
}

impl Connector for Postgres {
    async fn connect(&self) -> Result<Connection, Error> {
        let pool = Arc::clone(self.shared()?);
        let generation = pool.generation.load(Relaxed);
        let marker = format!("pinjam: end of loan {:x}{:x}", unguessable(), unguessable());
        let dialed = pool
            .dialer
            .dial(|socket| Tapped::new(socket, &marker))
            .await;
        let dialed = dialed.map_err(|error| Error::caused_by(Cause::Dial(error)))?;
        let (link, remains) = dialed.handle;
        let driver = drive(dialed.connection, Arc::clone(&link), pool.patience);
        let (errand, task) = Errand::new(Box::pin(driver));
        let task = tokio::spawn(task);
        let mut connection = Connection {
            client: dialed.client,
            link,
            server: Server {
                address: dialed.address,
                canceller: dialed.canceller,
                pooler: dialed.pooler,
                writable: dialed.writable,
                generation,
            },
            task: Task {
                runtime: Handle::current(),
                abort: task.abort_handle(),
                errand,
                remains,
            },
            marker: marker.into(),
            cache: None,
            borrower: Borrower::default(),
            state: pool_sql::State::new(&pool.settings),
            returned: Instant::now(),
            cancel_rights: Arc::default(),
            pool,
        };
        if connection.roams() {
            // No cache: a statement that is parsed at each use could change its columns unnoticed.
            connection.link.tap.lock().roam();
            return Ok(connection);
        }
        let cache = |capacity| Mutex::new(Cache::new(capacity, &connection.pool.evictions));
        connection.cache = NonZeroUsize::new(connection.pool.cache).map(cache);
        if connection.pool.resets {
            let in_role = "SELECT pg_catalog.current_setting('role') <> 'none'";
            let script = Script::new(connection.ask(in_role).await?, unguessable());
            connection.link.tap.lock().reset_with(script);
        }
        Ok(connection)
    }

    async fn validate(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.ping().await
    }

    async fn abort_work(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.abort_work().await
    }

    /// The session's reset is already queued. This waits out what the borrower left behind.
    async fn reset(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.settle().await?;
        let refused_write = std::mem::take(&mut connection.link.tap.lock().seen.refused_write);
        if refused_write
            && !connection.pool.read_only
            && connection.ask(SERVER_IS_READ_ONLY).await?
        {
            connection.leave_server();
            let text = "the server does not take writes";
            return Err(Error::new(ErrorKind::Connection, text));
        }
        Ok(())
    }

    async fn close(&self, connection: Connection) {
        connection.hang_up().await;
    }
}

impl Connection {
    /// Whether it must not be lent again.
    pub(crate) fn is_spent(&self, seen: &Seen) -> bool {
        seen.death.is_some()
            || seen.tainted
            || seen.statements > self.pool.cache.saturating_add(SPARE_STATEMENTS)
            || self.server.generation != self.pool.generation.load(Relaxed)
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        let call = self.begin_call("")?;
        self.end(call, self.client.check_connection().await)
    }

    /// Retires the pool's connections, if this one's server was the primary and is so no more.
    fn leave_server(&self) {
        let (pool, old) = (&self.pool, self.server.generation);
        if self.server.writable && pool.generation.load(Relaxed) == old {
            pool.dialer.demote(&self.server.address);
            pool.generation.fetch_max(old + 1, Relaxed);
        }
    }

    /// Runs a query that gives one truth value.
    async fn ask(&self, sql: &str) -> Result<bool, Error> {
        let replies = self.client.simple_query(sql).await?;
        let is_true = |reply: &SimpleQueryMessage| match reply {
            SimpleQueryMessage::Row(row) => matches!(row.try_get(0), Ok(Some("t"))),
            _ => false,
        };
        Ok(replies.iter().any(is_true))
    }
}

/// The standard library keys its hashers from the system's random source.
fn unguessable() -> u64 {
    RandomState::new().hash_one(())
}
