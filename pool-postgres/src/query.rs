//! The traits that add PostgreSQL's calls to pools, loans and transactions.

use std::panic::Location;
use std::pin::pin;
use std::time::Instant;

use futures_util::TryStreamExt;
use pool_core::adapter::{Place, ServerLimits};
use pool_core::{Lend, Lender, Source};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::target::{Held, check_committed, check_lasting};
use crate::{
    Blocking, Connection, CopyIn, CopyOut, Error, ErrorKind, Listener, Modes, Rows, Target,
    Transaction, dial,
};

/// The values of `$1`, `$2` and so on, as in `&[&id, &name]`.
pub type Params<'a> = [&'a (dyn ToSql + Sync)];

/// Queries on a pool, a loan or a transaction, so that code need not know which it has.
///
/// ```
/// use pinjam::postgres::{Error, Query};
///
/// async fn name_of(db: &impl Query, id: i32) -> Result<String, Error> {
///     let row = db.query_one("select name from users where id = $1", &[&id]).await?;
///     Ok(row.try_get(0)?)
/// }
/// ```
///
/// A call on a pool borrows a connection, runs, and returns it. Statements are prepared once on
/// each connection and cached.
///
/// # Errors
///
/// Each call can fail with the server's error, the pool's or the driver's: see [`ErrorKind`]. One
/// on a pool moves to another connection if the first died before anything ran. A statement that
/// may have run is never sent again.
///
/// # Cancel safety
///
/// Any future may be dropped, and its statement may or may not take effect. If the loan ends too,
/// as it does for a call on a pool, the statement is stopped on the server, unless it commits.
pub trait Query: Sync {
    /// Where the calls go. A type of your own gives that of the pool, loan or transaction in it.
    fn target(&self) -> Target<'_>;

    /// Runs one statement, and gives all its rows.
    #[track_caller]
    fn query(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Vec<Row>, Error>> + Send {
        self.target().run(move |held| async move {
            let mut rows = Vec::new();
            each_row(held, sql, params, |row| rows.push(row)).await?;
            Ok(rows)
        })
    }

    /// Runs one statement, and gives its only row. Any other number is [`ErrorKind::RowCount`].
    #[track_caller]
    fn query_one(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Row, Error>> + Send {
        self.target().run(move |held| async move {
            let none = || Error::new(ErrorKind::RowCount, "expected one row, but got none");
            at_most_one(held, sql, params).await?.ok_or_else(none)
        })
    }

    /// Runs one statement, and gives its row if it has one. More are [`ErrorKind::RowCount`].
    #[track_caller]
    fn query_opt(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Option<Row>, Error>> + Send {
        self.target()
            .run(move |held| at_most_one(held, sql, params))
    }

    /// Runs one statement, and gives the number of rows that it changed or found.
    #[track_caller]
    fn execute(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        self.target()
            .run(move |held| each_row(held, sql, params, drop))
    }

    /// Runs statements that are separated by semicolons and have no parameters.
    #[track_caller]
    fn batch_execute(&self, sql: &str) -> impl Future<Output = Result<(), Error>> + Send {
        self.target().run(move |held| async move {
            check_lasting(&held, sql)?;
            held.batch(sql).await?;
            check_committed(&held)
        })
    }

    /// Runs one statement, and gives its rows as they arrive.
    #[track_caller]
    fn query_stream<'a>(
        &'a self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Rows<'a>, Error>> + Send {
        self.target()
            .run(move |held| Rows::start(held, sql, params))
    }

    /// Starts a `COPY .. FROM STDIN`.
    #[track_caller]
    fn copy_in<'a>(&'a self, sql: &str) -> impl Future<Output = Result<CopyIn<'a>, Error>> + Send {
        self.target().run(move |held| CopyIn::start(held, sql))
    }

    /// Starts a `COPY .. TO STDOUT`.
    #[track_caller]
    fn copy_out<'a>(
        &'a self,
        sql: &str,
    ) -> impl Future<Output = Result<CopyOut<'a>, Error>> + Send {
        self.target().run(move |held| CopyOut::start(held, sql))
    }

    /// Asks the server how many connections it allows, and how many are in use.
    #[track_caller]
    fn server_limits(&self) -> impl Future<Output = Result<ServerLimits, Error>> + Send {
        self.target().run(|held| async move {
            let call = held.begin_call("")?;
            held.end(call, dial::server_limits(&held.client).await)
        })
    }

    /// The same calls for a thread, which needs no runtime.
    fn blocking(&self) -> Blocking<&Self> {
        Blocking(self)
    }
}

/// Reads a statement's reply to its end, since only then has it committed.
async fn each_row(
    held: Held<'_>,
    sql: &str,
    params: &Params<'_>,
    mut take: impl FnMut(Row),
) -> Result<u64, Error> {
    check_lasting(&held, sql)?;
    let (call, rows) = held.start(sql, params).await?;
    let mut rows = pin!(rows);
    let read = async {
        while let Some(row) = rows.try_next().await? {
            take(row);
        }
        Ok(())
    };
    let read = held.attend(call, pin!(read)).await;
    held.end(call, read)?;
    check_committed(&held)?;
    Ok(rows.rows_affected().unwrap_or(0))
}

async fn at_most_one(held: Held<'_>, sql: &str, params: &Params<'_>) -> Result<Option<Row>, Error> {
    let (mut last, mut count) = (None, 0_u64);
    each_row(held, sql, params, |row| {
        (last, count) = (Some(row), count + 1)
    })
    .await?;
    if count > 1 {
        let text = format!("expected one row, but got {count}");
        return Err(Error::new(ErrorKind::RowCount, text));
    }
    Ok(last)
}

impl<S> Query for S
where
    S: Source<Connector: Lend<Resource = Connection>> + Sync + ?Sized,
{
    #[inline]
    fn target(&self) -> Target<'_> {
        Target(Place::of(self))
    }
}

impl Query for Connection {
    fn target(&self) -> Target<'_> {
        Target(Place::given(self))
    }
}

impl Query for Transaction<'_> {
    fn target(&self) -> Target<'_> {
        Target(Place::given(self))
    }
}

/// The calls that only a pool has, as they keep the connection that they borrow.
pub trait PoolExt {
    /// Starts a transaction that owns its loan.
    ///
    /// # Errors
    ///
    /// If the pool gives no loan, or the server refuses.
    ///
    /// # Cancel safety
    ///
    /// The future may be dropped at any point, and leaves no transaction open.
    #[track_caller]
    fn begin(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send {
        self.begin_with(Modes::new())
    }

    /// Like [`begin`](Self::begin), with an [`Isolation`](crate::Isolation) or other modes.
    #[track_caller]
    fn begin_with(
        &self,
        modes: impl Into<Modes>,
    ) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send;

    /// Subscribes to channels, on a connection that leaves the pool for the purpose. The names are
    /// taken as they are, letter case included.
    ///
    /// # Errors
    ///
    /// If the pool gives no loan, a name is empty or over 63 bytes, the server is a standby, or a
    /// pooler in transaction mode is in the way.
    #[track_caller]
    fn listen(
        &self,
        channels: impl IntoIterator<Item: Into<String>>,
    ) -> impl Future<Output = Result<Listener, Error>> + Send;
}

impl<C: Lend<Resource = Connection>> PoolExt for Lender<C> {
    fn begin_with(
        &self,
        modes: impl Into<Modes>,
    ) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send {
        let (modes, asked) = (modes.into(), Instant::now());
        self.target().run(move |held| {
            Transaction::lent(held.into_loan().expect("a pool lends"), modes, asked)
        })
    }

    fn listen(
        &self,
        channels: impl IntoIterator<Item: Into<String>>,
    ) -> impl Future<Output = Result<Listener, Error>> + Send {
        Listener::start(
            self.clone(),
            Location::caller(),
            channels.into_iter().map(Into::into).collect(),
        )
    }
}
