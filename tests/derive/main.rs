//! The derive and the rules for limits, as a user meets them.

#![cfg(all(feature = "derive", feature = "tokio"))]

mod environment;
#[allow(missing_docs)]
pub mod fake;
#[cfg(feature = "serde")]
mod files;
mod grammar;
mod hooks;
mod hot_path;
pub mod lints;
mod process;
mod rules;
mod runtimes;
