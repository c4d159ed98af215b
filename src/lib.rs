//! A connection pool whose configuration the compiler checks.

#![forbid(unsafe_code)]

pub use pool_core::*;
