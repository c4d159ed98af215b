//! One backoff for the whole pool, so that a crowd of waiters is not a crowd of connects.

use crate::types::error::Cause;
use crate::types::time::{Exact, Moment, Span};

const FIRST_DELAY: Span = Span::millis(50);
const LONGEST_DELAY: Span = Span::millis(800);

pub(super) struct Backoff {
    delay: Span,
    pub retry_at: Exact,
    /// The latest connect's error and its time, unless that connect succeeded.
    pub last_error: Option<(Cause, Exact)>,
}

impl Backoff {
    pub fn new() -> Self {
        Self {
            delay: FIRST_DELAY,
            retry_at: Moment(0),
            last_error: None,
        }
    }

    pub fn lengthen(&mut self, now: Exact, rng: &mut fastrand::Rng) {
        self.retry_at = now.after(Span(rng.u64(self.delay.0 / 2..=self.delay.0)));
        self.delay = Span(self.delay.0 * 2).min(LONGEST_DELAY);
    }
}
