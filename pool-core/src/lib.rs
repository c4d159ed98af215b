//! The engine of pinjam. Use it through the `pinjam` crate.
//!
//! Each folder is a layer, and imports only from those above it in this list. `tests/layers.rs`
//! checks that.
//!
//! | folder | holds |
//! | --- | --- |
//! | `config` | limits, and the rules that they obey |
//! | `types` | the connector traits, errors, events and stats |
//! | `observe` | the listeners for `tracing` and `metrics` |
//! | `state` | every rule of the pool, with no I/O and no clock |
//! | `runtime` | the lock, the thread cache, the timer and the jobs |
//! | `pool` | what a user holds: pools, builders, scopes and loans |
//! | `adapter` | what the database adapters share |
//! | `derive` | what the derive's output calls |

#![forbid(unsafe_code)]

pub mod adapter;
mod config;
#[doc(hidden)]
pub mod derive;
mod observe;
mod pool;
mod runtime;
mod state;
mod types;

pub use config::{Budget, ConfigError, Limits, PoolOption, TimeLimit};
pub use pool::builder::Builder;
pub use pool::lender::Lender;
pub use pool::loan::Loan;
#[cfg(feature = "tokio")]
pub use pool::pool_types::Pool;
pub use pool::scope::Scope;
pub use pool::writable::Writable;
pub use runtime::block_on;
#[cfg(feature = "tokio")]
pub use types::connector::Connector;
pub use types::connector::{BoxError, Lend, Returned, Settings};
pub use types::error::{Error, ErrorKind};
pub use types::event::{CheckoutFailure, CloseReason, Event, EventKind, Events};
pub use types::health::Health;
pub use types::session_values::SessionValues;
pub use types::stats::{Latency, Stats};

/// The pool for connectors made of plain functions. It needs no async runtime.
pub mod blocking {
    pub use crate::pool::pool_types::plain::Pool;
    pub use crate::types::connector::plain::Connector;
}
