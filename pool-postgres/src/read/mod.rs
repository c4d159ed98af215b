//! Reads: statements that have no effect, and so can be sent twice and can share a connection.
//!
//! A read asks the pool for a loan like any other call. While it waits, it is also listed in the
//! pool's [`Queue`] of reads. A read that gets a loan invites the listed reads to use that loan too,
//! and they leave the pool's queue. Together they form a *group*, whose requests go out in one write.
//! The tap runs each in a read-only transaction of its own.
//!
//! A group takes no more members once it has formed, and its loan goes back to the pool when the
//! last member has left. So reads take their turns like other callers, and never starve them.

mod group;
mod queue;

use std::fmt;

use parking_lot::Mutex;
use pool_core::adapter::{AnyPool, IsPool};
use pool_core::{Lend, block_on};
use pool_sql::{Dialect, Request, Tokens};
use tokio_postgres::Row;

use crate::reply::{self, Shape};
use crate::{Blocking, Connection, Error, ErrorKind, Held, Params, Postgres, Target, sql};
use group::Member;
pub(crate) use queue::Queue;

/// Queries that have no effect, from [`read`](crate::PostgresPool::read).
///
/// Each runs in a read-only transaction of its own, which is rolled back. The server therefore
/// refuses a write, and a `pg_notify` is lost. In return the pool retries a read whose connection
/// dies, and sends reads that would have to queue down one connection together.
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let row = db.read().query_one("select name from users where id = $1", &[&7]).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Those of [`Query`](crate::Query). A write fails with SQLSTATE 25006. A statement that a rollback
/// could not undo, such as `COMMIT` or `PREPARE`, is [refused](ErrorKind::Refused).
///
/// # Cancel safety
///
/// Any future may be dropped. Its statement is stopped once no other read is using its connection.
#[derive(Clone, Copy)]
#[must_use = "this does nothing until a query is made"]
pub struct Read<'a>(pub(crate) &'a dyn AnyPool<Connection>);

impl Read<'_> {
    /// Runs one statement, and gives all its rows.
    #[track_caller]
    pub fn query(
        self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Vec<Row>, Error>> + Send {
        self.run(sql, params, &reply::ALL_ROWS)
    }

    /// Runs one statement, and gives its only row. Any other number of rows is an error.
    #[track_caller]
    pub fn query_one(
        self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Row, Error>> + Send {
        self.run(sql, params, &reply::ONE_ROW)
    }

    /// Runs one statement, and gives its row if it has one. More rows are an error.
    #[track_caller]
    pub fn query_opt(
        self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<Option<Row>, Error>> + Send {
        self.run(sql, params, &reply::OPTIONAL_ROW)
    }

    /// Runs one statement, and gives the number of rows that it found.
    #[track_caller]
    pub fn execute(
        self,
        sql: &str,
        params: &Params<'_>,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        self.run(sql, params, &reply::ROW_COUNT)
    }

    /// The same calls for a thread, which needs no runtime.
    pub fn blocking(self) -> Blocking<Self> {
        Blocking(self)
    }

    #[track_caller]
    fn run<T: Send>(
        self,
        sql: &str,
        params: &Params<'_>,
        shape: &Shape<T>,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let target = Target::pool(self.0);
        async move {
            check(sql)?;
            let member = &Mutex::new(None);
            // Only the first attempt is shared. It may have failed because of another member.
            let mut queue = self.queue();
            let borrow = |_, request: Request| {
                let queue = queue.take();
                async move {
                    let loan;
                    (loan, *member.lock()) = queue::borrow(self.0, request.site, queue).await?;
                    Ok(loan)
                }
            };
            let work = |held: Held<'static>| {
                let member = member.lock().take();
                async move { attempt(&held, member, sql, params, shape).await }
            };
            target.run_with(sql, borrow, work).await
        }
    }

    fn queue(&self) -> Option<&Queue> {
        let connector = self.0.connector().downcast_ref::<Postgres>()?;
        Some(&connector.shared().ok()?.reads)
    }
}

/// Makes one attempt. Its error asks for another if the read stalled or its connection died.
async fn attempt<T>(
    connection: &Connection,
    member: Option<Member>,
    sql: &str,
    params: &Params<'_>,
    shape: &Shape<T>,
) -> Result<(T, Option<u64>), Error> {
    let start = std::pin::pin!(connection.start(sql, params));
    let started = match &member {
        Some(member) => member.unless_stalled(start).await,
        None => Some(start.await),
    };
    let result = match started {
        Some(Ok((call, rows))) => connection.read_reply(call, rows, shape).await,
        Some(Err(error)) => Err(error),
        None => {
            let error = Error::new(ErrorKind::Connection, "the read was stuck behind another");
            return Err(error.with_never_ran(true));
        }
    };
    if let Some(member) = member {
        member.finish();
    }
    result.map_err(|error| match error.kind() {
        ErrorKind::Connection => error.with_never_ran(true),
        _ => error,
    })
}

/// Refuses SQL that would reach past its own transaction, or that is pointless inside it.
fn check(sql: &str) -> Result<(), Error> {
    #[rustfmt::skip]
    const REFUSED: [&str; 13] = [
        "abort", "begin", "commit", "copy", "deallocate", "discard", "end", "load", "prepare",
        "release", "rollback", "savepoint", "start",
    ];
    let first = Tokens::new(sql, Dialect::Postgres).find(|token| token != b";");
    let is_first = |word: &&str| first.is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()));
    let refusal = match REFUSED.into_iter().find(is_first) {
        Some(word) => Some(format!(
            "{} cannot be a read, which runs in a transaction of its own and may share its \
             session; make the call without `read`",
            word.to_uppercase()
        )),
        None => sql::refusal_on_pool(sql),
    };
    refusal.map_or(Ok(()), |text| Err(Error::new(ErrorKind::Refused, text)))
}

impl fmt::Debug for Read<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Read").field(&self.0.label()).finish()
    }
}

impl<'a, P: IsPool<Lends: Lend<Resource = Connection>>> Blocking<&'a P> {
    /// The blocking form of [`read`](crate::PostgresPool::read).
    pub fn read(self) -> Blocking<Read<'a>> {
        Blocking(Read(self.0.lender()))
    }
}

impl Blocking<Read<'_>> {
    /// See [`Read::query`].
    #[track_caller]
    pub fn query(self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, Error> {
        block_on(self.0.query(sql, params))
    }

    /// See [`Read::query_one`].
    #[track_caller]
    pub fn query_one(self, sql: &str, params: &Params<'_>) -> Result<Row, Error> {
        block_on(self.0.query_one(sql, params))
    }

    /// See [`Read::query_opt`].
    #[track_caller]
    pub fn query_opt(self, sql: &str, params: &Params<'_>) -> Result<Option<Row>, Error> {
        block_on(self.0.query_opt(sql, params))
    }

    /// See [`Read::execute`].
    #[track_caller]
    pub fn execute(self, sql: &str, params: &Params<'_>) -> Result<u64, Error> {
        block_on(self.0.execute(sql, params))
    }
}
