//! PostgreSQL for pinjam, on tokio-postgres. Use it through the `postgres` feature of `pinjam`.
//!
//! [`Postgres`] is the connector, and [`Query`] adds queries to its pools, loans and transactions.
//! Each session is reset between borrowers, in the same round trip as the next one's first query.
//!
//! ```no_run
//! use pinjam::postgres::Postgres;
//! use pinjam::prelude::*;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let server: Postgres = "postgres://app@localhost/shop".parse()?;
//! let db = pinjam::Pool::builder(server).max_size(10).build()?;
//! let row = db.query_one("select $1::int + 1", &[&1]).await?;
//! assert_eq!(row.get::<_, i32>(0), 2);
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod batch;
mod blocking;
mod cache;
mod call;
mod cancel;
mod config;
mod connection;
mod connector;
mod dial;
mod driver;
mod driver_task;
mod error;
#[cfg(any(feature = "diesel", feature = "diesel-async", feature = "sqlx"))]
#[doc(hidden)]
pub mod libraries;
mod link;
mod listen;
mod notice;
mod query;
mod read;
mod reply;
mod reset;
mod scope;
mod sql;
mod statement;
mod stream;
mod tap;
mod transaction;

pub use batch::{Batch, BatchResult};
pub use cancel::CancelHandle;
pub use config::{Pooler, Postgres};
pub use connection::Connection;
pub use dial::DialError;
pub use listen::{Heard, Listener};
pub use pool_core::adapter::{OverBudget, Secret, ServerLimits};
pub use query::{Params, PostgresPool, Query};
pub use read::Read;
pub use scope::{ScopeExt, Scoped};
pub use stream::{CopyIn, CopyOut, Incoming, Rows};
#[doc(no_inline)]
pub use tokio_postgres::{self, Notification, Row, error::SqlState, types};

pool_sql::adapter!(Connection);

type Held<'a> = pool_sql::Held<'a, Connection>;
type Target<'p, 'a> = pool_sql::Target<'p, 'a, Connection>;
