//! The manual's page on sqlx and diesel, so that its examples compile as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/sqlx-and-diesel.md")]
mod manual {}
