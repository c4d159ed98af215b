//! The calls of this crate for a thread.

use std::ops::Deref;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use pool_core::adapter::{IsPool, ServerLimits};
use pool_core::{Lend, block_on};
use tokio_postgres::Row;

use crate::{Connection, CopyIn, CopyOut, Error, Modes, Params, PoolExt, Query, Rows, Transaction};

/// A pool, loan, transaction, stream or COPY whose calls block the thread. They need no runtime.
///
/// Each call has the errors of its async form. A blocking stream is an [`Iterator`].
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
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Blocking<T>(pub(crate) T);

impl<T: Deref<Target: Query>> Blocking<T> {
    /// See [`Query::query`].
    #[track_caller]
    pub fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, Error> {
        block_on(self.0.query(sql, params))
    }

    /// See [`Query::query_one`].
    #[track_caller]
    pub fn query_one(&self, sql: &str, params: &Params<'_>) -> Result<Row, Error> {
        block_on(self.0.query_one(sql, params))
    }

    /// See [`Query::query_opt`].
    #[track_caller]
    pub fn query_opt(&self, sql: &str, params: &Params<'_>) -> Result<Option<Row>, Error> {
        block_on(self.0.query_opt(sql, params))
    }

    /// See [`Query::execute`].
    #[track_caller]
    pub fn execute(&self, sql: &str, params: &Params<'_>) -> Result<u64, Error> {
        block_on(self.0.execute(sql, params))
    }

    /// See [`Query::batch_execute`].
    #[track_caller]
    pub fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        block_on(self.0.batch_execute(sql))
    }

    /// See [`Query::server_limits`].
    #[track_caller]
    pub fn server_limits(&self) -> Result<ServerLimits, Error> {
        block_on(self.0.server_limits())
    }
}

impl<P: IsPool<Lends: Lend<Resource = Connection>>> Blocking<&P> {
    /// See [`PoolExt::begin`]. A loan has [`Connection::transaction_blocking`].
    #[track_caller]
    pub fn begin(self) -> Result<Blocking<Transaction<'static>>, Error> {
        self.begin_with(Modes::new())
    }

    /// See [`PoolExt::begin_with`].
    #[track_caller]
    pub fn begin_with(
        self,
        modes: impl Into<Modes>,
    ) -> Result<Blocking<Transaction<'static>>, Error> {
        block_on(self.0.lender().begin_with(modes)).map(Blocking)
    }
}

impl Connection {
    /// [`transaction`](Self::transaction) for a thread. Until it ends, the loan cannot be used.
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
    ///
    /// # Errors
    ///
    /// If one is already open, or the connection is lost.
    pub fn transaction_blocking(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        self.transaction_with_blocking(Modes::new())
    }

    /// [`transaction_with`](Self::transaction_with) for a thread.
    ///
    /// # Errors
    ///
    /// Also if the server refuses the modes.
    pub fn transaction_with_blocking(
        &mut self,
        modes: impl Into<Modes>,
    ) -> Result<Blocking<Transaction<'_>>, Error> {
        block_on(self.transaction_with(modes)).map(Blocking)
    }
}

impl<'a, Q: Query + ?Sized> Blocking<&'a Q> {
    /// See [`Query::query_stream`].
    #[track_caller]
    pub fn query_stream(self, sql: &str, params: &Params<'_>) -> Result<Blocking<Rows<'a>>, Error> {
        block_on(self.0.query_stream(sql, params)).map(Blocking)
    }

    /// See [`Query::copy_in`].
    #[track_caller]
    pub fn copy_in(self, sql: &str) -> Result<Blocking<CopyIn<'a>>, Error> {
        block_on(self.0.copy_in(sql)).map(Blocking)
    }

    /// See [`Query::copy_out`].
    #[track_caller]
    pub fn copy_out(self, sql: &str) -> Result<Blocking<CopyOut<'a>>, Error> {
        block_on(self.0.copy_out(sql)).map(Blocking)
    }
}

impl<'a> Blocking<Transaction<'a>> {
    /// The transaction itself, for code that takes any [`Query`].
    pub fn get_ref(&self) -> &Transaction<'a> {
        &self.0
    }

    /// See [`Query::query_stream`].
    pub fn query_stream(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<Blocking<Rows<'_>>, Error> {
        self.0.blocking().query_stream(sql, params)
    }

    /// See [`Query::copy_in`].
    pub fn copy_in(&self, sql: &str) -> Result<Blocking<CopyIn<'_>>, Error> {
        self.0.blocking().copy_in(sql)
    }

    /// See [`Query::copy_out`].
    pub fn copy_out(&self, sql: &str) -> Result<Blocking<CopyOut<'_>>, Error> {
        self.0.blocking().copy_out(sql)
    }

    /// See [`Transaction::savepoint`].
    pub fn savepoint(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        block_on(self.0.savepoint()).map(Blocking)
    }

    /// See [`Transaction::commit`].
    pub fn commit(self) -> Result<(), Error> {
        block_on(self.0.commit())
    }

    /// See [`Transaction::rollback`].
    pub fn rollback(self) -> Result<(), Error> {
        block_on(self.0.rollback())
    }
}

impl Blocking<CopyIn<'_>> {
    /// See [`CopyIn::send`].
    pub fn send(&mut self, data: impl Into<Bytes>) -> Result<(), Error> {
        block_on(self.0.send(data))
    }

    /// See [`CopyIn::finish`].
    pub fn finish(self) -> Result<u64, Error> {
        block_on(self.0.finish())
    }
}

impl<S: Stream + Unpin> Iterator for Blocking<S> {
    type Item = S::Item;

    fn next(&mut self) -> Option<S::Item> {
        block_on(self.0.next())
    }
}
