//! The hooks by which the pool opens, checks, resets and closes a connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pool_core::{BoxError, ConfigError, Connector, Lend, Returned, SessionValues, Settings};
use tokio::runtime::Handle;
use tokio_postgres::Client;

use crate::cache::{Cache, Migrations, Stamp};
use crate::config::{Endpoint, Host};
use crate::connection::{Borrower, Server, Task};
use crate::dial::Dialer;
use crate::driver::Driver;
use crate::driver_task::DriverTask;
use crate::error::Cause;
use crate::link::{Link, TappedSocket, drive};
use crate::reset::{Reset, text_rows};
use crate::tap::{LoanEnd, Marker, Profile, SessionState, identity_sql};
use crate::{Connection, Error, ErrorKind, Pooler, Postgres, scope};

const DEFAULT_CACHE: usize = 256;

/// Unlike `SHOW transaction_read_only`, this ignores what a borrower has set.
const SERVER_IS_READ_ONLY: &str = "SELECT pg_catalog.pg_is_in_recovery() OR reset_val::bool \
    FROM pg_catalog.pg_settings WHERE name = 'default_transaction_read_only'";

/// The part of [`Postgres`] that concerns sessions.
#[derive(Clone, Default)]
pub(crate) struct Sessions {
    pub cache: Option<usize>,
    /// It is set when a pool configures the connector.
    pool: Option<Arc<Shared>>,
}

/// What the connections of one pool share.
pub(crate) struct Shared {
    dialer: Dialer,
    pub settings: Settings,
    pub resets: bool,
    pub reads: crate::read::Queue,
    read_only: bool,
    cache: usize,
    /// The timeout for a ping, a probe, or a reset that is sent by itself.
    pub reply_timeout: Option<Duration>,
    pub migrations: Arc<Migrations>,
}

impl Postgres {
    /// Sets how many prepared statements each connection keeps: 256 by default, and 0 for none.
    #[must_use]
    pub fn statement_cache(mut self, statements: usize) -> Self {
        self.sessions.cache = Some(statements);
        self
    }

    /// Opens a connection, whose requests are sent by what `take_over` makes of its client.
    pub(crate) async fn open<D: Driver, F>(
        &self,
        take_over: impl FnOnce(Client) -> F,
    ) -> Result<Connection<D>, Error>
    where
        F: Future<Output = Result<D, Error>>,
    {
        let pool = Arc::clone(self.shared()?);
        let generation = pool.dialer.hosts.generation();
        let marker = marker_secret()?;
        let dialed = pool
            .dialer
            .dial(|socket| TappedSocket::new(socket, &marker))
            .await;
        let dialed = dialed.map_err(|error| Error::caused_by(Cause::Dial(error)))?;
        let (link, socket) = dialed.handle;
        let driver = drive(dialed.connection, Arc::clone(&link), pool.reply_timeout);
        let (driver_task, task) = DriverTask::new(Box::pin(driver));
        let task = tokio::spawn(task);
        let state = pool_sql::State::new(&pool.settings).with_database(pool.dialer.database());
        let Host { endpoint, port } = &dialed.address.host;
        let state = match endpoint {
            Endpoint::Network { name, .. } => state.with_server(name, Some(*port)),
            _ => state.with_server(dialed.address.host.to_string(), None),
        };
        let now = Stamp {
            time: Instant::now(),
            schema_version: pool.migrations.schema_version(),
        };
        examine::<D>(&dialed.client, &link, &pool, dialed.pooler).await?;
        Ok(Connection {
            client: take_over(dialed.client).await?,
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
                driver_task,
                socket,
            },
            marker_secret: marker.into(),
            cache: Mutex::new(Cache::new(pool.cache, now)),
            borrower: Borrower::default(),
            state,
            cancel_rights: Arc::default(),
            pool,
        })
    }

    pub(crate) fn shared(&self) -> Result<&Arc<Shared>, Error> {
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
            reads: Default::default(),
            read_only: settings.read_only,
            cache: self.sessions.cache.unwrap_or(DEFAULT_CACHE),
            reply_timeout: limits.iter().filter_map(|limit| limit.duration()).min(),
            migrations: Arc::default(),
        }));
        Ok(())
    }

    fn on_ready(&self, connection: &mut Connection) {
        connection.on_ready();
    }

    fn is_broken(&self, connection: &mut Connection) -> bool {
        connection.is_broken()
    }

    fn apply_session(
        &self,
        connection: &mut Connection,
        values: &SessionValues,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        std::future::ready(connection.enter_scope(values))
    }

    fn in_transaction(&self, connection: &Connection) -> bool {
        connection.in_transaction()
    }

    fn on_return(&self, connection: &mut Connection) -> Returned {
        connection.on_return()
    }

    fn is_permanent(&self, error: &Error) -> bool {
        error.is_permanent() || error.kind() == ErrorKind::Refused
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
        self.open(async |client| Ok(client)).await
    }

    async fn validate(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.ping().await
    }

    async fn abort_work(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.abort_work().await
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.finish_return().await
    }

    async fn close(&self, connection: Connection) {
        connection.terminate().await;
    }
}

/// The hooks that do not depend on what drives the connection.
impl<D: Driver> Connection<D> {
    pub(crate) fn on_ready(&mut self) {
        // What `setup` has prepared is meant for every borrower.
        self.link.tap.lock().session.has_foreign_statements = false;
        self.borrower = Borrower::default();
    }

    pub(crate) fn is_broken(&mut self) -> bool {
        let mut tap = self.link.tap.lock();
        // A pooler may keep a client waiting for a session, which a probe would take for silence.
        tap.may_probe = self.server.pooler.is_none();
        self.must_close(&tap.session) || tap.has_wrong_encoding()
    }

    pub(crate) fn enter_scope(&mut self, values: &SessionValues) -> Result<(), BoxError> {
        let settings = scope::settings(values)?;
        let sets_mode = |it: &&(String, String)| it.0.starts_with("default_transaction_");
        if let Some((name, _)) = settings
            .iter()
            .find(sets_mode)
            .filter(|_| self.is_transaction_pooled())
        {
            return Err(format!(
                "behind a pooler, the setting {name:?} would come too late for each transaction; \
                 give the mode to `begin_with` or `transact_with`"
            )
            .into());
        }
        self.link.tap.lock().enter_scope(settings);
        Ok(())
    }

    pub(crate) fn on_return(&mut self) -> Returned {
        let has_no_pending_requests = std::mem::take(&mut self.borrower).has_no_pending_requests();
        self.state.end_loan();
        let was_cancelled = self.cancel_rights.end_loan();
        let mut tap = self.link.tap.lock();
        let session = &tap.session;
        let refused_write = session.refused_write && !self.pool.read_only;
        // This cannot wait for `reset`, or the caller's next write would go to the old server too.
        if refused_write && session.made_read_only {
            self.fail_over();
            return Returned::Broken;
        }
        if was_cancelled || self.must_close(session) {
            return Returned::Broken;
        }
        let end = match has_no_pending_requests && !refused_write {
            true => tap.try_end_loan(),
            false => LoanEnd::NeedsMarker,
        };
        drop(tap);
        match end {
            LoanEnd::Done => {}
            LoanEnd::NeedsWake => self.mark(Marker::Wake),
            LoanEnd::NeedsMarker => {
                self.mark(Marker::EndLoan);
                return Returned::NeedsReset;
            }
        }
        Returned::Clean
    }

    /// The session's reset is already queued. This waits out what the borrower left behind.
    pub(crate) async fn finish_return(&self) -> Result<(), Error> {
        self.settle().await?;
        let refused_write = std::mem::take(&mut self.link.tap.lock().session.refused_write);
        if refused_write && !self.pool.read_only && self.client.ask(SERVER_IS_READ_ONLY).await? {
            self.fail_over();
            let text = "the server does not take writes";
            return Err(Error::new(ErrorKind::Connection, text));
        }
        Ok(())
    }

    /// Whether it must not be lent again.
    pub(crate) fn must_close(&self, session: &SessionState) -> bool {
        session.close_cause.is_some()
            || session.has_foreign_statements
            || session.statements > self.pool.cache.saturating_add(D::SPARE_STATEMENTS)
            || self.server.generation != self.pool.dialer.hosts.generation()
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        D::run(self, "").await
    }

    /// Retires the pool's connections, because the primary has stopped taking writes.
    fn fail_over(&self) {
        if self.server.writable {
            (self.pool.dialer.hosts).fail_over(&self.server.address, self.server.generation);
        }
    }
}

/// Finds out how a new session can be reset and what its identity is, and tells the tap.
async fn examine<D: Driver>(
    client: &Client,
    link: &Link,
    pool: &Shared,
    pooler: Option<Pooler>,
) -> Result<(), Error> {
    if !link.tap.lock().session.is_utf8 {
        let text = "the session's `client_encoding` is not UTF8, which the driver needs";
        return Err(Error::new(ErrorKind::Refused, text));
    }
    let identity_sql = identity_sql(false);
    let discover = async {
        match pool.resets {
            true => Reset::discover(client, pooler.is_some()).await.map(Some),
            false => Ok(None),
        }
    };
    let (rows, reset) =
        futures_util::future::join(text_rows(client, &identity_sql), discover).await;
    // Where a server cannot say what a session is, nothing is cached.
    let (identity, mut reset) = (rows.ok().and_then(|mut rows| rows.pop()), reset?);
    let role = identity.as_ref().and_then(|row| row.first());
    if let Some(reset) = &mut reset
        && role.is_some_and(|role| role == "none")
    {
        reset.skip_role();
    }
    if let Some(reset) = &mut reset {
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        reset.login_values.extend(D::SETTINGS.iter().map(owned));
    }
    link.tap.lock().configure(Profile {
        drops_plans_with_role: D::IGNORES_ROLE,
        withholds_written_rows: D::STOPS_AT_FIRST_ROW,
        reset,
        is_transaction_pooled: pooler == Some(Pooler::Transaction),
        identity: identity.filter(|_| pool.cache > 0),
        migrations: Arc::clone(&pool.migrations),
    });
    Ok(())
}

/// A text that no borrower can guess, so that no SQL is mistaken for a marker.
fn marker_secret() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::new(ErrorKind::Connection, error.to_string()))?;
    Ok(format!("pinjam {:032x}", u128::from_ne_bytes(bytes)))
}
