//! The same calls, for threads.
//!
//! No step needs a timer or a task, so the caller's thread drives the socket itself. The runtime
//! that opened the connection only tells it when a reply has come.

use mysql_async::Params;
use mysql_async::prelude::FromRow;
use pool_core::adapter::ServerLimits;
use pool_core::block_on;

use crate::{Blocking, Error, Outcome, Query};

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
