//! The engine of pinjam. Use it through the `pinjam` crate.

#![forbid(unsafe_code)]

pub mod adapter;
mod config;
mod connector;
mod error;
mod event;

pub use config::{Budget, ConfigError, Limits, TimeLimit};
#[cfg(feature = "tokio")]
pub use connector::Connector;
pub use connector::{BoxError, Lend, Returned, Settings};
pub use error::ErrorKind;
pub use event::{CheckoutFailure, CloseReason, Event, EventKind, Events};
