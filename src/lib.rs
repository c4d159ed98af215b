//! A connection pool whose configuration the compiler checks.

#![forbid(unsafe_code)]

#[cfg(doctest)]
mod manual;

pub use pool_core::*;
#[cfg(feature = "mongodb")]
#[doc(inline)]
pub use pool_mongodb as mongodb;
#[cfg(feature = "postgres")]
pub use pool_postgres as postgres;

/// The derive, and the traits that add each enabled database's methods to a pool.
pub mod prelude {}
