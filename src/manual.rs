//! The pages of the manual, so that their examples run as doctests.

#[doc = include_str!("../README.md")]
mod readme {}
