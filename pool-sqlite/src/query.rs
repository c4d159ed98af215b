//! Statements on a pool, a loan or a transaction, for tasks.

use std::panic::Location;

use pool_core::{Lend, Lender, Origin, Source};
use rusqlite::{Params, Row};

use crate::writers::{Intent, Lease};
use crate::{Blocking, Connection, Error, ErrorKind, Session, Sqlite};

/// Statements on a pool (borrow, run, return), a loan or a transaction.
///
/// They run on a thread of the pool's, so they own their parameters: pass a tuple, an array or
/// `params_from_iter`. From a thread, [`blocking`](Self::blocking) has the same calls, which run in
/// place and can borrow.
///
/// # Errors
///
/// Each call fails as [`Session`]'s do. On a pool it also fails if it gets no connection, or leaves
/// a transaction open.
///
/// # Cancel safety
///
/// Dropping a call interrupts its statement, and its later ones fail. A statement that had ended
/// stands. Interrupting a write rolls back the whole transaction that it is in.
pub trait Query: Sync {
    /// The connector of the pool.
    type Connector: Lend<Resource = Connection> + AsRef<Sqlite>;

    /// Where the calls get their connection.
    fn target(&self) -> Target<'_, Self::Connector>;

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
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        self.target().run(Intent::Read, work)
    }

    /// Runs one statement, and gives the number of rows that it changed.
    #[track_caller]
    fn execute(
        &self,
        sql: &str,
        params: impl Params + Send + 'static,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        let sql = sql.to_owned();
        (self.target()).run(Intent::Write, move |it| it.execute(&sql, params))
    }

    /// Runs one statement, and gives what `map` makes of each row.
    #[track_caller]
    fn query<T: Send + 'static>(
        &self,
        sql: &str,
        params: impl Params + Send + 'static,
        map: impl FnMut(&Row<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<Vec<T>, Error>> + Send {
        let sql = sql.to_owned();
        self.run(move |it| it.query(&sql, params, map))
    }

    /// Runs one statement that must give exactly one row.
    #[track_caller]
    fn query_one<T: Send + 'static>(
        &self,
        sql: &str,
        params: impl Params + Send + 'static,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let sql = sql.to_owned();
        self.run(move |it| it.query_one(&sql, params, map))
    }

    /// Runs one statement that must give one row or none.
    #[track_caller]
    fn query_opt<T: Send + 'static>(
        &self,
        sql: &str,
        params: impl Params + Send + 'static,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<Option<T>, Error>> + Send {
        let sql = sql.to_owned();
        self.run(move |it| it.query_opt(&sql, params, map))
    }

    /// Runs statements that are separated by semicolons, up to the first that fails.
    #[track_caller]
    fn batch_execute(&self, sql: &str) -> impl Future<Output = Result<(), Error>> + Send {
        let sql = sql.to_owned();
        (self.target()).run(Intent::Write, move |it| it.batch_execute(&sql))
    }

    /// The same calls, for a thread.
    fn blocking(&self) -> Blocking<&Self> {
        Blocking(self)
    }
}

/// Where a [`Query`] gets its connection.
#[derive(Debug)]
pub enum Target<'a, C: Lend> {
    /// Borrow from here, and return when done.
    Pool(&'a Lender<C>),
    /// Use this.
    Connection(&'a Connection),
}

impl<S> Query for S
where
    S: Source<Connector: Lend<Resource = Connection> + AsRef<Sqlite>> + Sync + ?Sized,
{
    type Connector = S::Connector;

    #[inline]
    fn target(&self) -> Target<'_, S::Connector> {
        match self.origin() {
            Origin::Pool(pool) => Target::Pool(pool),
            Origin::Loan(loan) => Target::Connection(loan),
        }
    }
}

impl Query for Connection {
    type Connector = Sqlite;

    fn target(&self) -> Target<'_, Sqlite> {
        Target::Connection(self)
    }
}

impl<C: Lend<Resource = Connection> + AsRef<Sqlite>> Target<'_, C> {
    #[track_caller]
    fn run<T: Send + 'static>(
        self,
        intent: Intent,
        work: impl FnOnce(&mut Session) -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let site = Location::caller();
        async move {
            match self {
                Self::Pool(pool) => {
                    let lease = Lease::take(pool, intent, site).await?;
                    lease.call(site, |it| one_shot(it, work)).await
                }
                Self::Connection(conn) => conn.call(site, |it| continued(it, work)).await,
            }
        }
    }

    #[track_caller]
    #[inline]
    pub(crate) fn run_blocking<T>(
        self,
        intent: Intent,
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let site = Location::caller();
        match self {
            Self::Pool(pool) => {
                Lease::take_blocking(pool, intent)?.call_blocking(site, |it| one_shot(it, work))
            }
            Self::Connection(conn) => conn.call_blocking(site, |it| continued(it, work)),
        }
    }
}

/// Runs the only call of a loan.
#[inline]
fn one_shot<T>(
    session: &mut Session,
    work: impl FnOnce(&mut Session) -> Result<T, Error>,
) -> Result<T, Error> {
    session.start_only_call();
    let output = work(session)?;
    if session.is_left_in_transaction() {
        let text = "the call left a transaction open, which was rolled back; \
                    each call on a pool has its own loan, so use `begin`";
        return Err(Error::new(ErrorKind::TransactionLeftOpen, text));
    }
    if session.only_changed_connection() {
        let text = "the call only changes its connection, and each call on a pool has its own, so \
                    the change would be lost; make it on a loan, in the same `run` or script as \
                    the statements that need it, or for every connection with `Sqlite::pragma` or \
                    `setup`";
        return Err(Error::new(ErrorKind::Refused, text));
    }
    Ok(output)
}

/// Runs a call that follows others, one of which may have lost the transaction that it is part of.
#[inline]
fn continued<T>(
    session: &mut Session,
    work: impl FnOnce(&mut Session) -> Result<T, Error>,
) -> Result<T, Error> {
    session.refuse_if_ended()?;
    work(session)
}
