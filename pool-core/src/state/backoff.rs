//! One backoff for the whole pool, so that many waiters do not cause many connects to a failing server.

use crate::types::error::Cause;
use crate::types::time::{Instant, Nanos};

const FIRST_DELAY: Nanos = Nanos::millis(50);
const DOUBLINGS: u32 = 4;

#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
    pub retry_at: Instant,
    /// The latest connect's error and its time, unless that connect succeeded.
    pub last_error: Option<(Cause, Instant)>,
}

impl Backoff {
    pub fn lengthen(&mut self, now: Instant, rng: &mut fastrand::Rng) {
        let delay = FIRST_DELAY.0 << self.failures.min(DOUBLINGS);
        self.retry_at = now.after(Nanos(rng.u64(delay / 2..=delay)));
        self.failures = self.failures.saturating_add(1);
    }
}
