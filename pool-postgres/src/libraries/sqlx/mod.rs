//! sqlx on an async pool. Use it through the `sqlx` feature of `pinjam`.
//!
//! Pass [`db.executor()`](PoolExt::executor) where sqlx takes a pool, and `&mut *loan` where it takes
//! a connection. `docs/sqlx-and-diesel.md` has an example.

mod cancel;
mod connection;
mod options;
mod pool;
mod query;

use std::sync::Arc;

use futures_util::TryStreamExt;
use pool_core::{BoxError, ConfigError, Connector, Lend, Returned, SessionValues, Settings};
use sqlx_core::connection::Connection as _;
use sqlx_core::executor::Executor as _;
use sqlx_core::sql_str::AssertSqlSafe;
use sqlx_core::transaction::TransactionManager;
use sqlx_postgres::{PgConnection, PgTransactionManager};

pub use connection::Connection;
pub use pool::{Executor, PoolExt, Pooled, Transaction};

use super::Library;
use super::script::{self, END_TRANSACTION, FAIL_IN_TRANSACTION, IN_FAILED_TRANSACTION};
use super::server::{self, Server, configured};
use cancel::{Backend, Signal};

connector! {
    /// The connector for sqlx's `PgConnection`.
    pool: Pool
}

const SQLX: Library = Library {
    name: "sqlx",
    settings: &[("timezone", "UTC"), ("datestyle", "ISO, MDY")],
};

#[derive(Clone, Default)]
struct Pool {
    server: Option<Arc<Server>>,
    /// Held while the one extra session, which stops statements, is open.
    extra_session: Arc<tokio::sync::Mutex<()>>,
}

impl Lend for Postgres {
    type Resource = Connection;
    type Error = BoxError;

    const RESET_UNDOES_SETUP: bool = true;
    const RESET_IS_SLOW: bool = true;
    const DETECTS_BROKEN: bool = true;
    const EXTRA_CONNECTIONS: usize = 1;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        let server = Server::new(&self.native, settings, &SQLX, Self::EXTRA_CONNECTIONS)?;
        options::check(server.dialer.config())?;
        self.pool = Pool {
            server: Some(Arc::new(server)),
            extra_session: Arc::default(),
        };
        Ok(())
    }

    fn on_return(&self, _: &mut Connection) -> Returned {
        Returned::NeedsReset
    }

    fn in_transaction(&self, connection: &Connection) -> bool {
        connection.is_in_transaction()
    }

    /// sqlx knows only of the transactions that its own `begin` opened.
    async fn hook_left_transaction(&self, connection: &mut Connection) -> Result<bool, BoxError> {
        match connection.execute(FAIL_IN_TRANSACTION).await {
            Ok(_) => Ok(connection.is_in_transaction()),
            Err(sqlx_core::Error::Database(error))
                if (error.code()).is_some_and(|code| script::shows_transaction(&code)) =>
            {
                Ok(true)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn apply_session(
        &self,
        connection: &mut Connection,
        values: &SessionValues,
    ) -> Result<(), BoxError> {
        let sql = configured(&self.pool.server)?.script.apply(values)?;
        connection.execute(AssertSqlSafe(sql)).await?;
        Ok(())
    }

    fn is_permanent(&self, error: &BoxError) -> bool {
        use sqlx_core::Error::{Configuration, Tls};
        server::is_permanent(error)
            || matches!(error.downcast_ref(), Some(Configuration(_) | Tls(_)))
    }

    fn address(&self, connection: Option<&Connection>) -> Option<String> {
        match connection {
            Some(connection) => Some(connection.backend.route.host.to_string()),
            None => Some(self.pool.server.as_ref()?.dialer.address()),
        }
    }

    fn check_budget(&self) -> Result<(), BoxError> {
        Ok(configured(&self.pool.server)?.dialer.check_budget()?)
    }
}

impl Connector for Postgres {
    async fn connect(&self) -> Result<Connection, BoxError> {
        let server = configured(&self.pool.server)?;
        let route = server.route().await?;
        let mut options = options::for_route(&server.dialer, &route).await?;
        if let Some(statements) = self.native.sessions.cache {
            options = options.statement_cache_capacity(statements);
        }
        let mut inner = PgConnection::connect_with(&options).await?;
        if let Some(sql) = server.script.on_connect() {
            inner.execute(AssertSqlSafe(sql)).await?;
        }
        let backend = Backend::of(&mut inner, route).await?;
        server.connected(&backend.route);
        Ok(Connection {
            inner: Some(inner),
            backend,
            is_settled: true,
            resets: server.script.resets,
        })
    }

    async fn validate(&self, connection: &mut Connection) -> Result<(), BoxError> {
        connection.ping().await?;
        connection.is_settled = true;
        Ok(())
    }

    async fn abort_work(&self, connection: &mut Connection) -> Result<(), BoxError> {
        self.end_transaction_with(END_TRANSACTION, connection).await
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let sql = configured(&self.pool.server)?.script.end_loan();
        self.end_transaction_with(&sql, connection).await
    }

    async fn close(&self, mut connection: Connection) {
        // Closing the socket alone would let a statement run on, and commit.
        let _ = self
            .finish_statement(&mut connection, Signal::Terminate)
            .await;
        if let Some(inner) = connection.inner {
            let _ = inner.close().await;
        }
    }
}

impl Postgres {
    /// Ends what the borrower left running, and runs `sql`, which starts with [`END_TRANSACTION`].
    async fn end_transaction_with(
        &self,
        sql: &str,
        connection: &mut Connection,
    ) -> Result<(), BoxError> {
        // Each call lowers sqlx's own count of nested transactions, and queues a rollback.
        while connection.is_in_transaction() {
            PgTransactionManager::start_rollback(connection);
        }
        self.finish_statement(connection, Signal::Cancel).await?;
        let completed = match count_completed(sql.to_owned(), connection).await {
            Err(sqlx_core::Error::Database(error))
                if error.code().as_deref() == Some(IN_FAILED_TRANSACTION) =>
            {
                count_completed(format!("ROLLBACK; {sql}"), connection).await?
            }
            completed => completed?,
        };
        // After an abandoned COPY, sqlx can lose count, and take an old reply for this one.
        if completed < 2 {
            return Err("the connection's replies are out of step with its requests".into());
        }
        connection.is_settled = true;
        Ok(())
    }
}

/// Runs a simple query, and gives the number of its statements that the server confirmed.
async fn count_completed(sql: String, connection: &mut PgConnection) -> sqlx_core::Result<usize> {
    let results = connection.execute_many(AssertSqlSafe(sql));
    results.try_fold(0, async |count, _| Ok(count + 1)).await
}
