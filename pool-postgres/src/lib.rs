//! PostgreSQL for pinjam. Use it through the `postgres` feature of the `pinjam` crate.

#![forbid(unsafe_code)]

mod config;
mod dial;

pub use config::{Pooler, Postgres};
pub use dial::DialError;
pub use pool_core::adapter::{Isolation, OverBudget, Secret, ServerLimits};
