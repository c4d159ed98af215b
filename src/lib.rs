//! A connection pool whose configuration the compiler checks.

#![forbid(unsafe_code)]

#[cfg(doctest)]
mod manual;

pub use pool_core::*;

/// The derive, and the traits that add each enabled database's methods to a pool.
pub mod prelude {}
