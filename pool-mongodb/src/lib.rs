//! MongoDB for pinjam. Use it as `pinjam::mongodb`, behind the feature `mongodb`.
//!
//! The official driver pools its connections by itself, and never hands one out. So a pool of
//! [`MongoDb`] has one [`Client`](driver::Client), configured from the pool's limits, and lends up
//! to `max_size` [`Handle`]s to it. Callers wait in the pool's queue, which has a deadline and a
//! length, and not in the driver's, which has neither.

#![forbid(unsafe_code)]

mod budget;
mod client;
mod config;
mod connector;
mod events;
mod handle;
mod reachability;

pub use budget::ServerConnections;
pub use config::MongoDb;
pub use handle::Handle;
pub use mongodb::{self as driver, bson};

/// The driver's monitoring connections to each server: one for heartbeats, and one to time round trips.
const MONITORS: usize = 2;
