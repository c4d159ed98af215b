//! The adapter against real servers.

mod budget;
mod config;
mod derived;
mod events;
mod faults;
mod limits;
mod replica_set;
mod support;
mod usage;
