//! A connection pool whose configuration the compiler checks.
//!
//! `#[derive(Pool)]` on a struct makes a typed pool. Threads borrow with
//! [`pinjam`](Lender::pinjam), tasks with [`acquire`](Lender::acquire), and either with
//! [`try_acquire`](Lender::try_acquire). A [`Loan`] goes back when it is dropped, and is cleaned
//! before anyone else gets it.
//!
//! ```
//! # #[cfg(feature = "derive")] {
//! use pinjam::Pool;
//!
//! #[derive(Pool)]
//! #[pool(blocking, max_size = 4, acquire_timeout = "5s")]
//! #[pool(resource = Vec<u8>, connect = Self::allocate, reset = Vec::clear)]
//! struct BufferConfig {
//!     capacity: usize,
//! }
//!
//! impl BufferConfig {
//!     fn allocate(&self) -> std::io::Result<Vec<u8>> {
//!         Ok(Vec::with_capacity(self.capacity))
//!     }
//! }
//!
//! let buffers = BufferPool::new(BufferConfig { capacity: 4096 })?;
//! buffers.pinjam()?.extend(b"a secret");
//! assert!(buffers.pinjam()?.is_empty());
//! # }
//! # Ok::<(), pinjam::BoxError>(())
//! ```
//!
//! Every pool derefs to [`Lender`], which has its methods. Without the derive, use a [`Builder`] and
//! a connector: see [`Lend`]. The manual is the `docs` folder of this package.
//!
//! # Features
//!
//! | feature | gives |
//! | --- | --- |
//! | `derive` (default) | `#[derive(Pool)]` |
//! | `tokio` (default) | `Pool` and `Connector`, for async connectors. [`blocking`] needs no runtime. |
//! | `postgres`, `mysql`, `mongodb`, `sqlite` | the module of that name |
//! | `sqlite-bundled` | `sqlite`, with SQLite built in |
//! | `postgres-chrono`, `postgres-json`, `postgres-time`, `postgres-uuid`, `mysql-chrono`, `mysql-time` | the driver's conversions for that crate |
//! | `mysql-ed25519`, `mysql-parsec` | MariaDB's login methods of those names |
//! | `sqlx`, `diesel`, `diesel-async` | the module of that name, with a PostgreSQL connector that lends that library's connections |
//! | `r2d2`, `bb8` | the module of that name, which runs those pools' managers |
//! | `serde` | `Deserialize` for [`TimeLimit`] and the connectors |
//! | `tracing` | logs under the target `pinjam`, and a span for each statement |
//! | `metrics` | OpenTelemetry's metrics for connection pools and statements |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(doctest)]
mod manual;

#[cfg(feature = "bb8")]
#[doc(inline)]
pub use pool_bridges::bb8;
#[cfg(feature = "r2d2")]
#[doc(inline)]
pub use pool_bridges::r2d2;
#[doc(inline)]
pub use pool_core::adapter;
#[doc(hidden)]
pub use pool_core::derive;
pub use pool_core::{
    BoxError, Budget, Builder, CheckoutFailure, CloseReason, ConfigError, Error, ErrorKind, Event,
    EventKind, Events, Health, Latency, Lend, Lender, Limits, Loan, PoolOption, Returned, Scope,
    SessionValues, Settings, Stats, TimeLimit, Writable, block_on, blocking,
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
#[doc(inline)]
pub use pool_postgres as postgres;
#[cfg(feature = "diesel")]
#[doc(inline)]
pub use pool_postgres::libraries::diesel;
#[cfg(feature = "diesel-async")]
#[doc(inline)]
pub use pool_postgres::libraries::diesel_async;
#[cfg(feature = "sqlx")]
#[doc(inline)]
pub use pool_postgres::libraries::sqlx;
#[doc(inline)]
pub use pool_sql as sql;
#[cfg(feature = "sqlite")]
#[doc(inline)]
pub use pool_sqlite as sqlite;

/// The derive, and the traits that add each enabled database's methods to a pool.
pub mod prelude {
    #[cfg(any(feature = "derive", feature = "tokio"))]
    pub use crate::Pool;
    #[cfg(feature = "sqlx")]
    pub use crate::sqlx::PoolExt as _;
    #[cfg(feature = "mysql")]
    pub use pool_mysql::{MySqlPool as _, Query as _};
    #[cfg(feature = "postgres")]
    pub use pool_postgres::{PostgresPool as _, Query as _, ScopeExt as _};
    pub use pool_sql::{PoolExt as _, Transact as _};
    #[cfg(feature = "sqlite")]
    pub use pool_sqlite::{Query as _, SqlitePool as _};
}
