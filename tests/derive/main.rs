//! The derive and the rules for limits, as a user meets them.

#![cfg(all(feature = "derive", feature = "tokio"))]

mod fake;
mod grammar;
mod hooks;
