//! Statements, on a pool, a loan or a transaction alike.

use pool_core::adapter::ServerLimits;
use pool_core::{Lend, Lender};
use pool_sql::{Source, Transact};

use crate::target::{self, Target};
use crate::{Blocking, Connection, Error, FromRow, Params, Row};

/// The rows of a statement, as a stream.
pub type Rows<'a, T> = pool_sql::Incoming<'a, Connection, T>;

/// All that a statement gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome<T> {
    /// The rows of its first result.
    pub rows: Vec<T>,
    /// The rows that it inserted, changed or deleted.
    pub rows_affected: u64,
    /// The first `AUTO_INCREMENT` value that it made.
    pub last_insert_id: Option<u64>,
}

/// Runs statements on a pool, a loan or a transaction. On a pool, each call borrows a connection
/// and returns it.
///
/// Parameters are `()`, a tuple for `?`, or [`params!`](crate::params!) for `:name`. A row is read
/// as a single value, a tuple, a [`Row`] or any other [`FromRow`].
///
/// ```
/// use pool_mysql::{Error, Query};
///
/// async fn name_of(db: &impl Query, id: u64) -> Result<Option<String>, Error> {
///     db.query_opt("SELECT name FROM users WHERE id = ?", (id,)).await
/// }
/// ```
///
/// # Errors
///
/// Each method gives the server's error, the pool's, or another of
/// [`ErrorKind`](crate::ErrorKind). A statement that may have run is never sent again.
///
/// # Cancel safety
///
/// Any call may be dropped, and its statement may or may not take effect. The same loan's next
/// call waits for that statement. If the loan is returned instead, the statement is stopped,
/// unless it is a `COMMIT`.
pub trait Query: Transact<Resource = Connection> {
    /// Prepares one statement, runs it, and gives all that it gave.
    #[track_caller]
    fn run<T: FromRow + Send + 'static>(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<Outcome<T>, Error>> + Send {
        target::run(Target::of(self), sql, params.into(), true)
    }

    /// Runs statements separated by `;`, up to the first that fails, and drops their rows. They
    /// are not prepared, so never build the text from input.
    #[track_caller]
    fn batch_execute(&self, sql: &str) -> impl Future<Output = Result<(), Error>> + Send {
        target::script(Target::of(self), sql)
    }

    /// Gives all the rows.
    #[track_caller]
    fn query<T: FromRow + Send + 'static>(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<Vec<T>, Error>> + Send {
        let outcome = self.run(sql, params);
        async { Ok(outcome.await?.rows) }
    }

    /// Gives the only row. None, or more than one, is an error.
    #[track_caller]
    fn query_one<T: FromRow + Send + 'static>(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let row = self.query_opt(sql, params);
        async { Ok(row.await?.ok_or_else(pool_sql::Error::no_rows)?) }
    }

    /// Gives the only row, if there is one. More than one is an error.
    #[track_caller]
    fn query_opt<T: FromRow + Send + 'static>(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<Option<T>, Error>> + Send {
        let rows = self.query(sql, params);
        async {
            let mut rows = rows.await?;
            match rows.len() {
                0 | 1 => Ok(rows.pop()),
                more => Err(pool_sql::Error::too_many_rows(Some(more as u64)).into()),
            }
        }
    }

    /// Gives the number of rows that the statement inserted, changed or deleted.
    #[track_caller]
    fn execute(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        let outcome = target::run::<Row>(Target::of(self), sql, params.into(), false);
        async { Ok(outcome.await?.rows_affected) }
    }

    /// Runs one statement once for each set of parameters, on one connection, and gives the total
    /// number of rows that it changed. Each set takes a round trip.
    ///
    /// It stops at the first error. The sets before that stay in effect, so use a transaction if
    /// you need all or none.
    #[track_caller]
    fn execute_many(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item: Into<Params>>,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        target::run_many(
            Target::of(self),
            sql,
            sets.into_iter().map(Into::into).collect(),
        )
    }

    /// Gives the rows as they arrive, so that they need not all be in memory. Until the stream ends
    /// or is dropped, its connection refuses other calls.
    #[track_caller]
    fn query_stream<'a, T: FromRow + Send + 'static>(
        &'a self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<Rows<'a, T>, Error>> + Send {
        target::rows(Target::of(self), sql, params.into())
    }

    /// Gives the first `AUTO_INCREMENT` value that the statement made. A later
    /// `SELECT LAST_INSERT_ID()` on a pool would ask another session.
    #[track_caller]
    fn insert(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<Option<u64>, Error>> + Send {
        let outcome = target::run::<Row>(Target::of(self), sql, params.into(), false);
        async { Ok(outcome.await?.last_insert_id) }
    }

    /// Asks the server how many connections it allows, to all and to this user, and how many it
    /// has.
    fn server_limits(&self) -> impl Future<Output = Result<ServerLimits, Error>> + Send {
        const USED: &str = "SHOW GLOBAL STATUS LIKE 'Threads_connected'";
        async {
            // MariaDB's reset hides the user's own limit, so that is the one seen at the login.
            let limits = Target::of(self).run("", |held| async move {
                Ok((held.lock().await.limits_at_login(), None))
            });
            let at_login = limits.await?;
            let max_connections = self.query_one("SELECT @@max_connections", ()).await?;
            let (_, used): (String, usize) = self.query_one(USED, ()).await?;
            Ok(ServerLimits {
                max_connections,
                used,
                ..at_login
            })
        }
    }

    /// The same calls for a thread, which needs no runtime of its own.
    fn blocking(&self) -> Blocking<&Self> {
        Blocking(self)
    }
}

impl<S: Source<Resource = Connection> + Send + Sync + ?Sized> Query for S {}

/// What only a pool can do.
pub trait MySqlPool {
    /// Like [`Query::query_stream`], but the stream owns its loan and borrows nothing. So it can be
    /// the body of an HTTP response.
    #[track_caller]
    fn query_stream_owned<T: FromRow + Send + 'static>(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<Rows<'static, T>, Error>> + Send;
}

impl<C: Lend<Resource = Connection>> MySqlPool for Lender<C> {
    fn query_stream_owned<T: FromRow + Send + 'static>(
        &self,
        sql: &str,
        params: impl Into<Params>,
    ) -> impl Future<Output = Result<Rows<'static, T>, Error>> + Send {
        target::rows(Target::pool(self), sql, params.into())
    }
}
