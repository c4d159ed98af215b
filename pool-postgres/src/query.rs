//! The traits that add PostgreSQL's calls to pools, loans and transactions.

use std::panic::Location;
use std::pin::pin;

use pool_core::adapter::ServerLimits;
use pool_core::{Lend, Lender};
use pool_sql::{Source, Transact};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::reply::{self, Shape};
use crate::{
    Batch, Blocking, Connection, CopyIn, CopyOut, Error, Listener, Read, Rows, Target, dial, stream,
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
/// Each call can fail with the server's error, the pool's or the driver's: see
/// [`ErrorKind`](crate::ErrorKind). One
/// on a pool moves to another connection if the first died before anything ran. A statement that
/// may have run is never sent again.
///
/// # Cancel safety
///
/// Any future may be dropped, and its statement may or may not take effect. If the loan ends too,
/// as it does for a call on a pool, the statement is stopped on the server, unless it commits.
pub trait Query: Transact<Resource = Connection> {
    /// Runs one statement, and gives all its rows.
    #[track_caller]
    fn query(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Vec<Row>, Error>> + Send {
        run(Target::of(self), sql, params, &reply::ALL_ROWS)
    }

    /// Runs one statement, and gives its only row. Any other number of rows is an error.
    #[track_caller]
    fn query_one(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Row, Error>> + Send {
        run(Target::of(self), sql, params, &reply::ONE_ROW)
    }

    /// Runs one statement, and gives its row if it has one. More rows are an error.
    #[track_caller]
    fn query_opt(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Option<Row>, Error>> + Send {
        run(Target::of(self), sql, params, &reply::OPTIONAL_ROW)
    }

    /// Runs one statement, and gives the number of rows that it changed or found.
    #[track_caller]
    fn execute(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        run(Target::of(self), sql, params, &reply::ROW_COUNT)
    }

    /// Starts a [`Batch`]: statements with parameters that run as one transaction, in one round trip.
    #[track_caller]
    fn batch(&self) -> Batch<'_> {
        Batch::new(Target::of(self))
    }

    /// Runs statements that are separated by semicolons and have no parameters.
    #[track_caller]
    fn batch_execute(&self, sql: &str) -> impl Future<Output = Result<(), Error>> + Send {
        Target::of(self).writing().run(sql, move |held| async move {
            held.run_script(sql).await?;
            Ok(((), None))
        })
    }

    /// Runs one statement, and gives its rows as they arrive.
    #[track_caller]
    fn query_stream<'a>(
        &'a self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Rows<'a>, Error>> + Send {
        stream::rows(Target::of(self), sql, params)
    }

    /// Starts a `COPY .. FROM STDIN`.
    #[track_caller]
    fn copy_in<'a>(&'a self, sql: &str) -> impl Future<Output = Result<CopyIn<'a>, Error>> + Send {
        stream::copy_in(Target::of(self), sql)
    }

    /// Starts a `COPY .. TO STDOUT`.
    #[track_caller]
    fn copy_out<'a>(
        &'a self,
        sql: &str,
    ) -> impl Future<Output = Result<CopyOut<'a>, Error>> + Send {
        stream::copy_out(Target::of(self), sql)
    }

    /// Asks the server how many connections it allows, and how many are in use.
    #[track_caller]
    fn server_limits(&self) -> impl Future<Output = Result<ServerLimits, Error>> + Send {
        Target::of(self).run("", |held| async move {
            let call = held.begin_call("")?;
            let request = pin!(dial::server_limits(&held.client));
            let limits = held.end(call, held.poll_inline(call, request).await)?;
            Ok((limits, None))
        })
    }

    /// The same calls for a thread, which needs no runtime.
    ///
    /// ```no_run
    /// # use pinjam::{postgres::*, prelude::*};
    /// # fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
    /// let tx = db.blocking().begin()?;
    /// tx.execute("delete from sessions where user_id = $1", &[&7])?;
    /// tx.commit()?;
    ///
    /// for row in db.blocking().query_stream("select name from users", &[])? {
    ///     println!("{}", row?.get::<_, &str>(0));
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// While a loan has a transaction open, the loan itself cannot be used:
    ///
    /// ```compile_fail,E0502
    /// # use pinjam::{postgres::*, prelude::*};
    /// # fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
    /// let mut conn = db.pinjam()?;
    /// let tx = conn.transaction_blocking()?;
    /// conn.blocking().execute("delete from sessions", &[])?;
    /// tx.commit()
    /// # }
    /// ```
    fn blocking(&self) -> Blocking<&Self> {
        Blocking(self)
    }
}

impl<S: Source<Resource = Connection> + Send + Sync + ?Sized> Query for S {}

fn run<T>(
    target: Target<'_, '_>,
    sql: &str,
    params: &Params<'_>,
    shape: &Shape<T>,
) -> impl Future<Output = Result<T, Error>> {
    (target.writing()).run(sql, move |held| async move {
        held.run(sql, params, shape).await
    })
}

/// The calls that only a PostgreSQL pool has, because they keep the connection that they borrow.
pub trait PostgresPool {
    /// Queries that have no effect. The pool may retry them, and let them share a connection.
    fn read(&self) -> Read<'_>;

    /// Like [`Query::query_stream`], but the stream owns its loan and borrows nothing. So it can be
    /// the body of an HTTP response.
    #[track_caller]
    fn query_stream_owned(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Rows<'static>, Error>> + Send;

    /// Like [`Query::copy_out`], but the stream owns its loan and borrows nothing.
    #[track_caller]
    fn copy_out_owned(
        &self,
        sql: &str,
    ) -> impl Future<Output = Result<CopyOut<'static>, Error>> + Send;

    /// Like [`Query::copy_in`], but the COPY owns its loan and borrows nothing.
    #[track_caller]
    fn copy_in_owned(
        &self,
        sql: &str,
    ) -> impl Future<Output = Result<CopyIn<'static>, Error>> + Send;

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

impl<C: Lend<Resource = Connection>> PostgresPool for Lender<C> {
    fn read(&self) -> Read<'_> {
        Read(self)
    }

    fn query_stream_owned(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Rows<'static>, Error>> + Send {
        stream::rows(Target::pool(self), sql, params)
    }

    fn copy_out_owned(
        &self,
        sql: &str,
    ) -> impl Future<Output = Result<CopyOut<'static>, Error>> + Send {
        stream::copy_out(Target::pool(self), sql)
    }

    fn copy_in_owned(
        &self,
        sql: &str,
    ) -> impl Future<Output = Result<CopyIn<'static>, Error>> + Send {
        stream::copy_in(Target::pool(self), sql)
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
