//! One backoff for the whole pool, so that many waiters do not cause many connects to a failing server.

use crate::types::error::Cause;
use crate::types::time::{Instant, Nanos, TimePoint};

const FIRST_DELAY: Nanos = Nanos::millis(50);
const LONGEST_DELAY: Nanos = Nanos::millis(800);

pub(super) struct Backoff {
    delay: Nanos,
    pub retry_at: Instant,
    /// The latest connect's error and its time, unless that connect succeeded.
    pub last_error: Option<(Cause, Instant)>,
}

impl Backoff {
    pub fn new() -> Self {
        Self {
            delay: FIRST_DELAY,
            retry_at: TimePoint(0),
            last_error: None,
        }
    }

    pub fn lengthen(&mut self, now: Instant, rng: &mut fastrand::Rng) {
        self.retry_at = now.after(Nanos(rng.u64(self.delay.0 / 2..=self.delay.0)));
        self.delay = Nanos(self.delay.0 * 2).min(LONGEST_DELAY);
    }
}
