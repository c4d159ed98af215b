//! The layer that pinjam's SQL adapters share. Use it as `pinjam::sql`.
//!
//! A program that only runs queries needs none of this, since each database's module has all the
//! names. An adapter for another database needs three things besides its connector:
//!
//! 1. Its connection implements [`Session`].
//! 2. [`adapter!`] declares the names that every adapter has, such as `Error` and `Transaction`.
//! 3. Its `Query` trait has the database's own statement methods, each of which is one call of
//!    [`Target::run`].
//!
//! The layer then borrows and returns connections, nests and retries transactions, traces
//! statements, and refuses the calls that would silently lose their effect.
//! `docs/adapters.md` has a whole adapter.

#![forbid(unsafe_code)]

mod adapter;
mod call;
mod error;
mod modes;
mod movable;
mod observe;
mod retry;
mod session;
mod state;
mod stream;
mod target;
mod tokens;
mod transaction;

pub use call::{Call, Held};
pub use error::{Error, ErrorKind};
pub use modes::{Isolation, Modes};
pub use pool_core::adapter::{AnyLoan, AnyPool, Origin, Source};
pub use retry::Transact;
pub use session::{Command, Request, Session, Status, Step};
pub use state::State;
pub use stream::Incoming;
pub use target::Target;
pub use tokens::{Dialect, Tokens};
pub use transaction::{Nest, PoolExt, Transaction};

/// What the output of [`adapter!`] refers to.
#[doc(hidden)]
pub mod __private {
    pub use futures_util::{Stream, StreamExt};
    pub use pool_core::adapter::IsPool;
    pub use pool_core::{BoxError, Error as PoolError, Lend, block_on};
}
