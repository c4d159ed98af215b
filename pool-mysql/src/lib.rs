//! MySQL and MariaDB for pinjam.
//!
//! [`MySql`] is the connector, and [`Query`] runs statements on a pool, a loan or a transaction.
//! Parameters, rows and values are those of [`mysql_common`].

// From the bottom up: `protocol` turns requests into bytes and bytes into events, `client` puts it
// on a socket, `dial` logs in, `session` keeps the state of one session, and `connector`,
// `connection` and `query` join that to the pool and to the shared SQL layer.

#![forbid(unsafe_code)]

mod blocking;
mod client;
mod config;
mod connection;
mod connector;
mod dial;
mod error;
mod protocol;
mod query;
mod session;
mod sql;
mod target;

pub use config::{MySql, SslMode};
pub use connection::Connection;
#[doc(no_inline)]
pub use mysql_common::{
    self, params,
    params::Params,
    prelude::{FromRow, FromValue},
    row::Row,
    value::Value,
};
pub use pool_core::adapter::{Secret, ServerLimits};
pub use protocol::ServerError;
pub use query::{MySqlPool, Outcome, Query, Rows};

pool_sql::adapter!(Connection);
