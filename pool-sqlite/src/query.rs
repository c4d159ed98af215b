//! Statements on a pool, a loan or a transaction.

use std::panic::Location;
use std::pin::Pin;
use std::time::Instant;

use pool_core::adapter::IsPool;
use pool_core::{Lend, Lender, block_on};
use pool_sql::{Held, Source, Target, Transact};
use rusqlite::{Params, Row};

use crate::{Blocking, Connection, Error, ErrorKind, Modes, PoolExt, Session, Transaction};

/// Runs statements on a pool, a loan or a transaction. On a pool, each call borrows a connection
/// and returns it.
///
/// The calls run on a thread of the pool's, so they must own their parameters: pass a tuple, an
/// array or `params_from_iter`. [`blocking`](Self::blocking) has the same calls for a thread, where
/// they run in place and can borrow.
///
/// # Errors
///
/// Each call fails as those of [`Session`] do. On a pool it also fails if it gets no connection,
/// leaves a transaction open, or does nothing but change its connection.
///
/// # Cancel safety
///
/// Dropping a call interrupts its statement, and makes its later ones fail. Outside a transaction,
/// a statement that had already ended is kept. Inside one, a cancelled write rolls it all back.
pub trait Query: Transact<Resource = Connection> {
    /// Runs a closure on one connection.
    ///
    /// ```
    /// use pinjam::sqlite::{Error, Query};
    ///
    /// async fn withdraw(db: &impl Query, amount: i64) -> Result<i64, Error> {
    ///     db.run(move |conn| {
    ///         let tx = conn.transaction()?;
    ///         let had: i64 = tx.query_one("select balance from till", (), |row| row.get(0))?;
    ///         tx.execute("update till set balance = ?", [had - amount])?;
    ///         tx.commit()?;
    ///         Ok(had - amount)
    ///     })
    ///     .await
    /// }
    /// ```
    ///
    /// # Panics
    ///
    /// A panic in the closure goes on in the caller, and the connection is closed.
    #[track_caller]
    fn run<'a, T: Send + 'static>(
        &'a self,
        work: impl FnOnce(&mut Session) -> Result<T, Error> + Send + 'static,
    ) -> BoxFuture<'a, Result<T, Error>> {
        on_worker(Target::of(self), "", |session, _| work(session), |_| None)
    }

    /// Runs one statement, and gives the number of rows that it changed.
    #[track_caller]
    fn execute<'a>(
        &'a self,
        sql: &'a str,
        params: impl Params + Send + 'static,
    ) -> BoxFuture<'a, Result<u64, Error>> {
        let target = Target::of(self).writing();
        on_worker(target, sql, |it, sql| it.execute(sql, params), |&n| Some(n))
    }

    /// Runs one statement, and gives what `map` makes of each row.
    #[track_caller]
    fn query<'a, T: Send + 'static>(
        &'a self,
        sql: &'a str,
        params: impl Params + Send + 'static,
        map: impl FnMut(&Row<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> BoxFuture<'a, Result<Vec<T>, Error>> {
        let count = |rows: &Vec<T>| Some(rows.len() as u64);
        on_worker(
            Target::of(self),
            sql,
            |it, sql| it.query(sql, params, map),
            count,
        )
    }

    /// Runs one statement that must give exactly one row.
    #[track_caller]
    fn query_one<'a, T: Send + 'static>(
        &'a self,
        sql: &'a str,
        params: impl Params + Send + 'static,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> BoxFuture<'a, Result<T, Error>> {
        let work = |it: &mut Session, sql: &str| it.query_one(sql, params, map);
        on_worker(Target::of(self), sql, work, |_| Some(1))
    }

    /// Runs one statement that must give one row or none.
    #[track_caller]
    fn query_opt<'a, T: Send + 'static>(
        &'a self,
        sql: &'a str,
        params: impl Params + Send + 'static,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> BoxFuture<'a, Result<Option<T>, Error>> {
        let work = |it: &mut Session, sql: &str| it.query_opt(sql, params, map);
        on_worker(Target::of(self), sql, work, |row| {
            Some(row.is_some().into())
        })
    }

    /// Runs statements that are separated by semicolons, up to the first that fails.
    #[track_caller]
    fn batch_execute<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        let target = Target::of(self).writing();
        on_worker(target, sql, |it, sql| it.batch_execute(sql), |()| None)
    }

    /// The same calls, for a thread.
    fn blocking(&self) -> Blocking<&Self> {
        Blocking(self)
    }
}

impl<S: Source<Resource = Connection> + Send + Sync + ?Sized> Query for S {}

/// The calls of [`Query`], run on this thread. They can borrow their parameters.
#[allow(clippy::missing_errors_doc, reason = "they are those of `Query`")]
impl<Q: Query> Blocking<Q> {
    /// Runs a closure on one connection.
    ///
    /// # Panics
    ///
    /// If the closure calls the loan or transaction that runs it, as that call could never start.
    #[track_caller]
    pub fn run<T>(&self, work: impl FnOnce(&mut Session) -> Result<T, Error>) -> Result<T, Error> {
        in_place(Target::of(&self.0), "", work, |_| None)
    }

    /// Runs one statement, and gives the number of rows that it changed.
    #[track_caller]
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<u64, Error> {
        let target = Target::of(&self.0).writing();
        in_place(target, sql, |it| it.execute(sql, params), |&n| Some(n))
    }

    /// Runs one statement, and gives what `map` makes of each row.
    #[track_caller]
    pub fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let work = |it: &mut Session| it.query(sql, params, map);
        in_place(Target::of(&self.0), sql, work, |rows| {
            Some(rows.len() as u64)
        })
    }

    /// Runs one statement that must give exactly one row.
    #[track_caller]
    pub fn query_one<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let work = |it: &mut Session| it.query_one(sql, params, map);
        in_place(Target::of(&self.0), sql, work, |_| Some(1))
    }

    /// Runs one statement that must give one row or none.
    #[track_caller]
    pub fn query_opt<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        let work = |it: &mut Session| it.query_opt(sql, params, map);
        in_place(Target::of(&self.0), sql, work, |row| {
            Some(row.is_some().into())
        })
    }

    /// Runs statements that are separated by semicolons, up to the first that fails.
    #[track_caller]
    pub fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        let target = Target::of(&self.0).writing();
        in_place(target, sql, |it| it.batch_execute(sql), |()| None)
    }
}

/// The call that only a SQLite pool has.
pub trait SqlitePool {
    /// Starts a transaction that only reads, from one snapshot, beside any writer. This is short
    /// for [`begin_with`](PoolExt::begin_with) and [`Modes::read_only`], and has the same errors.
    #[track_caller]
    fn begin_read(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send;
}

impl<C: Lend<Resource = Connection>> SqlitePool for Lender<C> {
    fn begin_read(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send {
        self.begin_with(Modes::new().read_only())
    }
}

#[allow(clippy::missing_errors_doc, reason = "they are those of `begin`")]
impl<P: IsPool<Lends: Lend<Resource = Connection>>> Blocking<&P> {
    /// The blocking form of [`SqlitePool::begin_read`].
    #[track_caller]
    pub fn begin_read(self) -> Result<Blocking<Transaction<'static>>, Error> {
        self.begin_with(Modes::new().read_only())
    }
}

#[allow(clippy::missing_errors_doc, reason = "they are those of `transaction`")]
impl Connection {
    /// Like [`SqlitePool::begin_read`], but the transaction borrows this loan.
    #[track_caller]
    pub fn read_transaction(
        &mut self,
    ) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send {
        self.transaction_with(Modes::new().read_only())
    }

    /// The blocking form of [`read_transaction`](Self::read_transaction). As with any transaction,
    /// the loan cannot be used until it ends:
    ///
    /// ```compile_fail,E0502
    /// # use pinjam::sqlite::{Error, Query, Sqlite};
    /// # fn example(db: pinjam::blocking::Pool<Sqlite>) -> Result<(), Error> {
    /// let mut conn = db.pinjam()?;
    /// let tx = conn.read_transaction_blocking()?;
    /// conn.blocking().execute("delete from notes", ())?;
    /// tx.commit()
    /// # }
    /// ```
    #[track_caller]
    pub fn read_transaction_blocking(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        self.transaction_with_blocking(Modes::new().read_only())
    }
}

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Gives the number of rows in a call's result, for its trace.
type CountRows<T> = fn(&T) -> Option<u64>;

/// The layer repeats a call only after a lost connection, and SQLite has none to lose.
const RUNS_ONCE: &str = "a SQLite call is never repeated";

/// The box hides the types of the parameters. With a `&'static str` among them in view, the compiler
/// cannot prove that the caller's future is `Send`.
#[track_caller]
fn on_worker<'a, T: Send + 'static>(
    target: Target<'a, 'a, Connection>,
    sql: &'a str,
    work: impl FnOnce(&mut Session, &str) -> Result<T, Error> + Send + 'static,
    count: CountRows<T>,
) -> BoxFuture<'a, Result<T, Error>> {
    let (site, mut work) = (Location::caller(), Some(work));
    Box::pin(target.run(sql, move |held: Held<'_, Connection>| {
        let (work, sql, on_pool) = (
            work.take().expect(RUNS_ONCE),
            sql.to_owned(),
            held.is_loan(),
        );
        async move {
            let job = move |it: &mut Session| it.run_checked(on_pool, |it| work(it, &sql));
            let pending = held.call_on_worker(site, true, job).map_err(Error::other)?;
            let value = pending.finish().await?;
            let rows = count(&value);
            Ok((value, rows))
        }
    }))
}

#[track_caller]
fn in_place<T>(
    target: Target<'_, '_, Connection>,
    sql: &str,
    work: impl FnOnce(&mut Session) -> Result<T, Error>,
    count: CountRows<T>,
) -> Result<T, Error> {
    let (site, mut work) = (Location::caller(), Some(work));
    block_on(target.blocking().run(sql, |held| {
        let work = work.take().expect(RUNS_ONCE);
        async move {
            let (on_pool, deadline) = (held.is_loan(), held.deadline());
            let result = held.call_in_place(site, deadline, |it| it.run_checked(on_pool, work));
            let is_late = || deadline.is_some_and(|deadline| deadline <= Instant::now());
            let value = result.map_err(|error| match error.kind() {
                // SQLite reports the deadline as an interrupt, a busy database or a vetoed commit.
                ErrorKind::Server if is_late() => pool_sql::Error::timed_out().into(),
                _ => error,
            })?;
            let rows = count(&value);
            Ok((value, rows))
        }
    }))
}
