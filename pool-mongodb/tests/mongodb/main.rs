//! The adapter against real servers.

mod budget;
mod config;
mod events;
mod faults;
mod limits;
mod support;
mod usage;
