//! The same calls, for threads.
//!
//! No step needs a timer or a task, so the caller's thread drives the socket itself. The runtime
//! that opened the connection only tells it when a reply has come.

use std::panic::Location;

use mysql_async::Params;
use mysql_async::prelude::FromRow;
use pool_core::adapter::ServerLimits;
use pool_core::block_on;

use crate::{Error, Modes, Outcome, Query, Transaction};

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

impl<'a, Q: Query + ?Sized> Blocking<&'a Q> {
    /// Begins a transaction. On a pool, it keeps a loan until it ends.
    #[doc(alias = "transaction")]
    #[track_caller]
    pub fn begin(self) -> Result<Blocking<Transaction<'a>>, Error> {
        self.begin_with(Modes::new())
    }

    /// Like [`begin`](Self::begin), with an isolation level or read-only.
    #[track_caller]
    pub fn begin_with(self, modes: impl Into<Modes>) -> Result<Blocking<Transaction<'a>>, Error> {
        let held = block_on(self.0.target().begin(Location::caller(), modes.into()))?;
        Ok(Blocking(Transaction::begun(held)))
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
