//! The types that every layer shares. Nothing here takes a decision, reads a clock or starts work.

pub(crate) mod connector;
pub(crate) mod diagnosis;
pub(crate) mod drive;
pub(crate) mod driver_pool;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod health;
pub(crate) mod record;
pub(crate) mod session_values;
pub(crate) mod stats;
pub(crate) mod time;
