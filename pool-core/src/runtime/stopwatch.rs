//! Measuring holds without reading the exact clock for each, which would cost more than a loan.
//!
//! One loan in each [`COARSE_LAG`] is timed exactly. Any hold of a tick or more shows on the coarse clock.
//! The rest are short, and the next short one that is timed stands for them.

use crate::types::time::{COARSE_LAG, CoarseInstant, Instant, Nanos, TimePoint};

pub(super) struct Stopwatch {
    started: Option<Instant>,
    next_sample: CoarseInstant,
    /// The resource's loans that the stats have heard of.
    counted: u64,
}

impl Stopwatch {
    pub fn new() -> Self {
        Self {
            started: None,
            next_sample: TimePoint(0),
            counted: 0,
        }
    }

    /// `always` times the loan exactly even if it is not a sample.
    #[inline]
    pub fn start(&mut self, now: CoarseInstant, always: bool) {
        if now >= self.next_sample || always {
            std::hint::cold_path();
            self.started = Some(Instant::now());
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.started.is_some()
    }

    /// The hold of the latest of `loans`, and how many loans it stands for in the stats.
    pub fn read(&mut self, lent_at: CoarseInstant, now: CoarseInstant, loans: u64) -> (Nanos, u64) {
        let started = self.started.take();
        let held = started.map_or(now.since(lent_at), |at| Instant::now().since(at));
        let weight = if held >= COARSE_LAG {
            1
        } else if lent_at >= self.next_sample {
            self.next_sample = now.after(COARSE_LAG);
            loans - self.counted
        } else {
            0
        };
        self.counted += weight;
        (held, weight)
    }
}
