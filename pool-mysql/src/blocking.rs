//! The same calls, for threads.
//!
//! No step needs a timer or a task, so the caller's thread drives the socket itself. The runtime
//! that opened the connection only tells it when a reply has come.

use pool_core::adapter::ServerLimits;
use pool_core::block_on;

use crate::{Blocking, Error, FromRow, Outcome, Params, Query, Rows};

macro_rules! blocking {
    ($($name:ident $(<$row:ident>)? -> $output:ty;)*) => {$(
        #[doc = concat!("The blocking form of [`Query::", stringify!($name), "`].")]
        #[track_caller]
        pub fn $name $(<$row: FromRow + Send + 'static>)? (
            &self,
            sql: &str,
            params: impl Into<Params>,
        ) -> Result<$output, Error> {
            block_on(self.0.$name(sql, params))
        }
    )*};
}

impl<Q: Query> Blocking<Q> {
    blocking! {
        run<T> -> Outcome<T>;
        query<T> -> Vec<T>;
        query_one<T> -> T;
        query_opt<T> -> Option<T>;
        execute -> u64;
        insert -> Option<u64>;
    }

    /// The blocking form of [`Query::execute_many`].
    #[track_caller]
    pub fn execute_many(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item: Into<Params>>,
    ) -> Result<u64, Error> {
        block_on(self.0.execute_many(sql, sets))
    }

    /// The blocking form of [`Query::batch_execute`].
    #[track_caller]
    pub fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        block_on(self.0.batch_execute(sql))
    }

    /// The blocking form of [`Query::server_limits`].
    pub fn server_limits(&self) -> Result<ServerLimits, Error> {
        block_on(self.0.server_limits())
    }
}

impl<'a, Q: Query + ?Sized> Blocking<&'a Q> {
    /// The blocking form of [`Query::query_stream`], which gives an iterator.
    #[track_caller]
    pub fn query_stream<T: FromRow + Send + 'static>(
        self,
        sql: &str,
        params: impl Into<Params>,
    ) -> Result<Blocking<Rows<'a, T>>, Error> {
        block_on(self.0.query_stream(sql, params)).map(Blocking)
    }
}
