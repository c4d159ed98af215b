//! MySQL and MariaDB for pinjam, on [`mysql_async`].
//!
//! [`MySql`] is the connector, and [`Query`] runs statements on a pool, a loan or a transaction.

#![forbid(unsafe_code)]

mod blocking;
mod config;
mod connection;
mod connector;
mod dial;
mod error;
mod query;
mod session;
mod target;
mod transaction;

pub use config::{MySql, SslMode};
pub use connection::Connection;
#[doc(no_inline)]
pub use mysql_async::prelude::{FromRow, params};
#[doc(no_inline)]
pub use mysql_async::{self, Params, Row, Value};
pub use pool_core::adapter::{Secret, ServerLimits};
pub use query::{Outcome, Query};
pub use transaction::TransactionExt;

pool_sql::adapter!(Connection);
