//! What sends a connection's requests: tokio-postgres's client, or a library that has taken it over.

use futures_util::FutureExt;
use tokio_postgres::Client;

use crate::reset::text_rows;
use crate::{Connection, Error};

/// The few requests that the pool itself makes on a connection, between and around its loans.
pub trait Driver: Send + Sync + Sized {
    /// How many prepared statements a session may have beyond those in the pool's cache. A dropped
    /// `prepare` leaks its statement, so a connection with more is retired.
    const SPARE_STATEMENTS: usize;

    /// Whether it caches statements without regard to the session's role. The tap then has the
    /// server drop its plans whenever a scope changes the role.
    const IGNORES_ROLE: bool = false;

    /// Whether it may report success at a statement's first row. A write's commit can still fail or
    /// be cancelled then, so the tap keeps a write's rows, and any lone row, until the statement ends.
    const STOPS_AT_FIRST_ROW: bool = false;

    /// The settings that it makes with `SET` when it starts, which each reset has to make again.
    const SETTINGS: &[(&str, &str)] = &[];

    /// Queues a simple query without waiting, as a drop must.
    fn enqueue(&self, sql: &str);

    /// Runs a simple query. An empty one is a ping.
    fn run(
        connection: &Connection<Self>,
        sql: &str,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Runs a query that gives one truth value.
    fn ask(&self, sql: &str) -> impl Future<Output = Result<bool, Error>> + Send;
}

impl Driver for Client {
    const SPARE_STATEMENTS: usize = 512;

    fn enqueue(&self, sql: &str) {
        self.batch_execute(sql).now_or_never();
    }

    async fn run(connection: &Connection, sql: &str) -> Result<(), Error> {
        let call = connection.begin_call(sql)?;
        match sql {
            "" => connection.end(call, connection.client.check_connection().await),
            _ => connection.end_with_script(call, sql).await,
        }
    }

    async fn ask(&self, sql: &str) -> Result<bool, Error> {
        Ok(text_rows(self, sql).await? == [["t"]])
    }
}
