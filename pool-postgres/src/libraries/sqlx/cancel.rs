//! Stopping a statement that a borrower abandoned.
//!
//! sqlx keeps a connection's cancel key to itself, so a second session signals the backend. A signal
//! names a session and not a statement. The connection is therefore lent again only if the signal
//! was seen to stop the statement, and so cannot reach a later borrower's statement.

use std::pin::pin;
use std::time::{Duration, Instant};

use pool_core::BoxError;
use sqlx_core::connection::Connection as _;
use sqlx_core::executor::Executor as _;
use sqlx_core::row::Row;
use sqlx_core::sql_str::AssertSqlSafe;
use sqlx_postgres::PgConnection;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Connection, Postgres, options};
use crate::Pooler;
use crate::dial::Route;
use crate::libraries::server::configured;
use crate::sql::Purpose;

/// How long an abandoned statement may take to end by itself, beyond the network's delay.
const GRACE: Duration = Duration::from_millis(50);

/// How long a signalled statement may take to stop. After that, its connection is closed.
const EFFECT: Duration = Duration::from_millis(500);

/// Process ids are reused and repeat between servers, so a backend is known by its start time too.
const STARTED: &str = "(extract(epoch FROM backend_start) * 1e6)::int8";

#[derive(Clone, Copy)]
pub(super) enum Signal {
    Cancel,
    Terminate,
}

/// The server process at the other end of a connection.
pub(super) struct Backend {
    pub route: Route,
    /// Its process id and start time. Behind a transaction pooler it has no lasting ones.
    identity: Option<(i32, Option<i64>)>,
    round_trip: Duration,
}

impl Backend {
    pub async fn of(connection: &mut PgConnection, route: Route) -> sqlx_core::Result<Self> {
        // Only the login role can see its own session's start time.
        let sql = format!(
            "SELECT pg_catalog.set_config('role', 'none', true); SELECT pid, {STARTED} \
             FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"
        );
        let sent = Instant::now();
        let row = connection.fetch_all(AssertSqlSafe(sql)).await?.pop();
        let identity = match row.filter(|_| route.pooler != Some(Pooler::Transaction)) {
            Some(row) => Some((row.try_get(0)?, row.try_get(1)?)),
            None => None,
        };
        Ok(Self {
            route,
            identity,
            round_trip: sent.elapsed(),
        })
    }
}

impl Postgres {
    /// Waits until the server has answered all that was sent, and signals a statement that is slow
    /// to end. A commit is never signalled, as its outcome would then be unknown.
    pub(super) async fn finish_statement(
        &self,
        connection: &mut Connection,
        signal: Signal,
    ) -> Result<(), BoxError> {
        let backend = &connection.backend;
        if connection.inner.is_none() {
            return self.send(signal, backend).await.map(drop);
        }
        let mut replies = pin!(read_replies(&mut connection.inner, connection.is_settled));
        if let Ok(read) = timeout(GRACE + 2 * backend.round_trip, &mut replies).await {
            return read.map(drop);
        }
        if !self.send(signal, backend).await? {
            return replies.await.map(drop);
        }
        match timeout(EFFECT + backend.round_trip, replies).await {
            Ok(Ok(true)) => Ok(()),
            _ => Err("an abandoned statement was not seen to stop when it was cancelled".into()),
        }
    }

    /// Opens the extra session to signal `backend`, and says whether a signal was sent.
    async fn send(&self, signal: Signal, backend: &Backend) -> Result<bool, BoxError> {
        let Some((pid, Some(started))) = backend.identity else {
            return Ok(false);
        };
        let _only_session = self.pool.extra_session.lock().await;
        let dialer = &configured(&self.pool.server)?.dialer;
        let options = options::for_route(dialer, &backend.route).await?;
        let mut session = PgConnection::connect_with(&options).await?;
        let was_sent = signal_if_running(signal, pid, started, &mut session).await;
        let _ = session.close().await;
        Ok(was_sent?)
    }
}

/// Signals the backend if it is running anything but a commit, and says whether it did.
async fn signal_if_running(
    signal: Signal,
    pid: i32,
    started: i64,
    session: &mut PgConnection,
) -> sqlx_core::Result<bool> {
    let running = format!(
        "FROM pg_catalog.pg_stat_get_activity({pid}) \
         WHERE {STARTED} = {started} AND state NOT LIKE 'idle%'"
    );
    // The pool's `role` setting may name a role that cannot signal the login role's sessions.
    let sql = format!("SET ROLE NONE; SELECT query {running}");
    let Some(row) = session.fetch_optional(AssertSqlSafe(sql)).await? else {
        return Ok(false);
    };
    if Purpose::of(row.try_get::<&str, _>(0)?.as_bytes()).commits() {
        return Ok(false);
    }
    let function = match signal {
        Signal::Cancel => "pg_cancel_backend",
        Signal::Terminate => "pg_terminate_backend",
    };
    let sql = format!("SELECT pg_catalog.{function}(pid) {running}");
    Ok(session.fetch_optional(AssertSqlSafe(sql)).await?.is_some())
}

/// Reads every reply that is still due, and says whether one was the error of a cancel.
///
/// sqlx does not yield while rows keep arriving. So unless the connection `is_settled`, it is read on
/// a thread of its own, where it can hold up neither a loan's drop nor the timer for the signal.
async fn read_replies(slot: &mut Option<PgConnection>, is_settled: bool) -> Result<bool, BoxError> {
    if let (Some(connection), true) = (&mut *slot, is_settled) {
        return read_until_ready(connection).await;
    }
    let mut connection = slot.take().ok_or("the connection is gone")?;
    let (runtime, (_waiting, given_up)) = (Handle::current(), oneshot::channel::<()>());
    let read = async move {
        let read = tokio::select! {
            read = read_until_ready(&mut connection) => read,
            _ = given_up => Ok(false),
        };
        (connection, read)
    };
    let (connection, read) = tokio::task::spawn_blocking(move || runtime.block_on(read)).await?;
    *slot = Some(connection);
    read
}

async fn read_until_ready(connection: &mut PgConnection) -> Result<bool, BoxError> {
    let mut was_cancelled = false;
    loop {
        match connection.flush().await {
            Ok(()) => return Ok(was_cancelled),
            // A `statement_timeout` has the same code, and would leave the signal still to come.
            Err(sqlx_core::Error::Database(error)) => {
                was_cancelled |= error.code().as_deref() == Some("57014")
                    && error.message().ends_with("user request");
            }
            Err(error) => return Err(error.into()),
        }
    }
}
