//! The order in which a pool's writers get the database.
//!
//! SQLite takes one writer at a time and leaves the others to poll, which starves some of them. So
//! a connection takes the pool's *write lock*, a fair semaphore, before it writes. A caller who
//! has no connection yet first waits in the *writer queue*, which lets one through at a time, so
//! that waiting writers leave the connections to readers.
//!
//! The order is always writer queue, connection, write lock, so these waits cannot form a cycle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pool_core::adapter::{Permit, Semaphore, Timer};
use pool_core::{CheckoutFailure, ErrorKind, EventKind, Events, Settings};

use crate::Site;

pub(crate) struct WriteLock {
    pub writer_queue: Arc<Semaphore>,
    lock: Arc<Semaphore>,
    acquire_timeout: Duration,
    timer: Timer,
    events: Events,
}

/// All the waits of one statement, which share one timeout.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    start: Instant,
    timeout: Duration,
}

impl Wait {
    /// The same wait, cut short at `deadline`.
    pub fn until(mut self, deadline: Instant) -> Self {
        self.timeout = self.timeout.min(deadline.duration_since(self.start));
        self
    }

    pub fn time_left(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }
}

impl WriteLock {
    pub fn new(settings: &Settings) -> Self {
        Self {
            writer_queue: Semaphore::new("the writer queue", 1),
            lock: Semaphore::new("the write lock", 1),
            acquire_timeout: (settings.limits.acquire_timeout.duration()).unwrap_or(Duration::MAX),
            timer: Timer::default(),
            events: settings.events.clone(),
        }
    }

    /// Starts a wait that lasts for `acquire_timeout`, or for `limit` if that is shorter.
    pub fn start_wait(&self, limit: Option<Duration>) -> Wait {
        Wait {
            start: Instant::now(),
            timeout: self.acquire_timeout.min(limit.unwrap_or(Duration::MAX)),
        }
    }

    /// Waits for the lock. A failure is reported to listeners as a failed checkout.
    pub async fn acquire(&self, wait: Wait, site: Site) -> Result<Permit, pool_core::Error> {
        let (permit, _) = (self.lock.request(site, usize::MAX)).expect("the queue has no limit");
        let (kind, text) = match self.timer.timeout(wait.time_left(), permit.granted()).await {
            Ok(Some(())) => return Ok(permit),
            Ok(None) => {
                let (waited, lock) = (wait.start.elapsed().as_millis(), self.lock.describe());
                let text = format!("timed out after {waited}ms at {site}, waiting for {lock}");
                (ErrorKind::TimedOut, text)
            }
            Err(why) => (
                ErrorKind::NoThread,
                format!("could not start a timer thread: {why}"),
            ),
        };
        let (reason, duration) = (CheckoutFailure::Error(kind), wait.start.elapsed());
        self.events.emit(None, EventKind::CheckoutStarted { site });
        self.events.emit(
            None,
            EventKind::CheckoutFailed {
                reason,
                site,
                duration,
            },
        );
        Err(pool_core::Error::custom(self.events.label(), kind, text))
    }
}
