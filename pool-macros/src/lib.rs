//! `#[derive(Pool)]`. Use it through the `pinjam` crate.

#![forbid(unsafe_code)]
