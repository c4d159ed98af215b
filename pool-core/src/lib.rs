//! The engine of pinjam. Use it through the `pinjam` crate.

#![forbid(unsafe_code)]

pub mod adapter;
mod builder;
mod clock;
mod config;
mod connector;
#[doc(hidden)]
pub mod derive;
mod diagnosis;
mod drive;
mod engine;
mod error;
mod event;
mod hooks;
mod lender;
mod loan;
mod machine;
mod observe;
mod park;
mod pool;
mod record;
mod runner;
mod scope;
mod session_values;
mod source;
mod stats;
mod sync;
mod writable;

pub use builder::Builder;
pub use config::{Budget, ConfigError, Limits, PoolOption, TimeLimit};
#[cfg(feature = "tokio")]
pub use connector::Connector;
pub use connector::{BoxError, Lend, Returned, Settings};
pub use error::{Error, ErrorKind};
pub use event::{CheckoutFailure, CloseReason, Event, EventKind, Events};
pub use lender::Lender;
pub use loan::Loan;
pub use park::block_on;
#[cfg(feature = "tokio")]
pub use pool::Pool;
pub use scope::Scope;
pub use session_values::SessionValues;
pub use source::{Origin, Source};
pub use stats::{Latency, Stats};
pub use writable::Writable;

/// The pool for connectors made of plain functions. It needs no async runtime.
pub mod blocking {
    pub use crate::connector::plain::Connector;
    pub use crate::pool::plain::Pool;
}
