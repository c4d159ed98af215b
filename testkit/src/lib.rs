//! Throw-away database servers and a fault proxy, for tests and benchmarks on Unix.
//!
//! Everything listens on loopback only, blocks rather than awaits, and panics with the server's
//! own words when something goes wrong. Nothing outlives the process that started it.

#![forbid(unsafe_code)]

mod certificates;
mod port;
mod program;
mod proxy;
mod scratch;
mod server;

pub mod mongodb;
pub mod mysql;
pub mod postgres;
pub mod redis;

pub use certificates::{Authority, Identity};
pub use port::ClosedPort;
pub use program::{find_program, run};
pub use proxy::{Arrivals, Proxy};
pub use scratch::Scratch;
pub use server::{Launch, Server};

use std::time::{Duration, Instant};

/// Long enough for anything on a heavily loaded machine.
const TEST_TIMEOUT: Duration = Duration::from_secs(90);

/// Blocks until `condition` holds.
///
/// # Panics
///
/// If it still does not after a minute and a half.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < TEST_TIMEOUT,
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}
