//! The same calls, for threads.
//!
//! No step needs a timer or a task, so the caller's thread drives the socket itself. The runtime
//! that opened the connection only tells it when a reply has come.

use mysql_async::Params;
use mysql_async::prelude::FromRow;
use pool_core::adapter::{IsPool, ServerLimits};
use pool_core::{Lend, block_on};

use crate::{Connection, Error, Modes, Outcome, PoolExt, Query, Transaction};

/// A pool, a loan or a transaction whose calls block. Each has the errors of its namesake in
/// [`Query`] or [`Transaction`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Blocking<Q>(pub(crate) Q);

/// What a [`Blocking`] wraps.
pub trait Calls {
    fn calls(&self) -> &(impl Query + ?Sized);
}

impl<Q: Query + ?Sized> Calls for &Q {
    fn calls(&self) -> &(impl Query + ?Sized) {
        *self
    }
}

impl Calls for Transaction<'_> {
    fn calls(&self) -> &(impl Query + ?Sized) {
        self
    }
}

macro_rules! blocking {
    ($($name:ident $(<$row:ident>)? -> $output:ty;)*) => {$(
        #[doc = concat!("The blocking form of [`Query::", stringify!($name), "`].")]
        #[track_caller]
        pub fn $name $(<$row: FromRow + Send + 'static>)? (
            &self,
            sql: &str,
            params: impl Into<Params>,
        ) -> Result<$output, Error> {
            block_on(self.0.calls().$name(sql, params))
        }
    )*};
}

impl<S: Calls> Blocking<S> {
    blocking! {
        run<T> -> Outcome<T>;
        query<T> -> Vec<T>;
        query_one<T> -> T;
        query_opt<T> -> Option<T>;
        execute -> u64;
        insert -> Option<u64>;
    }

    /// The blocking form of [`Query::batch_execute`].
    #[track_caller]
    pub fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        block_on(self.0.calls().batch_execute(sql))
    }

    /// The blocking form of [`Query::server_limits`].
    pub fn server_limits(&self) -> Result<ServerLimits, Error> {
        block_on(self.0.calls().server_limits())
    }
}

impl<P: IsPool<Lends: Lend<Resource = Connection>>> Blocking<&P> {
    /// The blocking form of [`PoolExt::begin`]. A loan has [`Connection::transaction_blocking`].
    #[track_caller]
    pub fn begin(self) -> Result<Blocking<Transaction<'static>>, Error> {
        self.begin_with(Modes::new())
    }

    /// The blocking form of [`PoolExt::begin_with`].
    #[track_caller]
    pub fn begin_with(
        self,
        modes: impl Into<Modes>,
    ) -> Result<Blocking<Transaction<'static>>, Error> {
        block_on(self.0.lender().begin_with(modes)).map(Blocking)
    }
}

impl Connection {
    /// The blocking form of [`transaction`](Self::transaction). The loan is out of reach meanwhile:
    ///
    /// ```compile_fail,E0502
    /// # use pool_mysql::{Error, MySql, Query};
    /// # fn example(db: pool_core::Pool<MySql>) -> Result<(), Error> {
    /// let mut conn = db.pinjam()?;
    /// let tx = conn.transaction_blocking()?;
    /// conn.blocking().execute("DELETE FROM items", ())?;
    /// tx.commit()
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`transaction`](Self::transaction).
    pub fn transaction_blocking(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        self.transaction_with_blocking(Modes::new())
    }

    /// The blocking form of [`transaction_with`](Self::transaction_with).
    ///
    /// # Errors
    ///
    /// Those of [`transaction`](Self::transaction).
    pub fn transaction_with_blocking(
        &mut self,
        modes: impl Into<Modes>,
    ) -> Result<Blocking<Transaction<'_>>, Error> {
        block_on(self.transaction_with(modes)).map(Blocking)
    }
}

impl<'a> Blocking<Transaction<'a>> {
    /// The transaction, for code that takes a [`Query`].
    pub fn get_ref(&self) -> &Transaction<'a> {
        &self.0
    }

    /// The blocking form of [`Transaction::savepoint`].
    pub fn savepoint(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        block_on(self.0.savepoint()).map(Blocking)
    }

    /// The blocking form of [`Transaction::commit`].
    pub fn commit(self) -> Result<(), Error> {
        block_on(self.0.commit())
    }

    /// The blocking form of [`Transaction::rollback`].
    pub fn rollback(self) -> Result<(), Error> {
        block_on(self.0.rollback())
    }
}
