//! SQLite for the pinjam connection pool. Use it as `pinjam::sqlite`.
//!
//! [`Sqlite`] is the connector, and [`Query`] adds statements to its pools, loans and transactions.
//!
//! ```
//! use pinjam::prelude::*;
//! use pinjam::sqlite::Sqlite;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let db = pinjam::blocking::Pool::builder(Sqlite::memory()).build()?;
//! db.batch_execute("create table notes (body text)").await?;
//! db.blocking().execute("insert into notes values (?)", ["from a thread"])?;
//! let notes: Vec<String> = db.query("select body from notes", (), |row| row.get(0)).await?;
//! assert_eq!(notes, ["from a thread"]);
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod config;
mod connection;
mod connector;
mod control;
mod error;
mod pragma;
mod query;
mod queue;
mod session;
mod spin;
mod url;
mod write_lock;

pub use config::Sqlite;
pub use connection::Connection;
pub use query::{Query, SqlitePool};
pub use rusqlite;
pub use session::{Session, SessionTransaction};

pool_sql::adapter!(Connection);

/// Where a user's code made a call.
type Site = &'static std::panic::Location<'static>;
