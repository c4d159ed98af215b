//! A connection pool whose configuration the compiler checks.

#![forbid(unsafe_code)]

#[cfg(doctest)]
mod manual;

#[cfg(feature = "bb8")]
#[doc(inline)]
pub use pool_bridges::bb8;
#[cfg(feature = "r2d2")]
#[doc(inline)]
pub use pool_bridges::r2d2;
#[doc(hidden)]
pub use pool_core::derive;
pub use pool_core::{
    BoxError, Budget, Builder, CheckoutFailure, CloseReason, ConfigError, Error, ErrorKind, Event,
    EventKind, Events, Latency, Lend, Lender, Limits, Loan, Origin, PoolOption, Returned, Settings,
    Source, Stats, TimeLimit, Writable, block_on, blocking,
};
#[cfg(feature = "tokio")]
pub use pool_core::{Connector, Pool};
#[cfg(feature = "derive")]
pub use pool_macros::Pool;
#[cfg(feature = "mongodb")]
#[doc(inline)]
pub use pool_mongodb as mongodb;
#[cfg(feature = "mysql")]
#[doc(inline)]
pub use pool_mysql as mysql;
#[cfg(feature = "postgres")]
pub use pool_postgres as postgres;
#[cfg(feature = "sqlite")]
#[doc(inline)]
pub use pool_sqlite as sqlite;

/// The derive, and the traits that add each enabled database's methods to a pool.
pub mod prelude {
    #[cfg(any(feature = "derive", feature = "tokio"))]
    pub use crate::Pool;
    #[cfg(feature = "mysql")]
    pub use pool_mysql::{PoolExt as _, Query as _};
    #[cfg(feature = "postgres")]
    pub use pool_postgres::{PoolExt as _, Query as _};
    #[cfg(feature = "sqlite")]
    pub use pool_sqlite::{PoolExt as _, Query as _};
}
