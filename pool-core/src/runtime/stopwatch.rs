//! Measuring how long loans are held.
//!
//! Any hold of [`COARSE_LAG`] or more is measured, on the coarse clock. Of the shorter ones, each
//! resource times one in every such period exactly, and it counts for all those since the last.
//! Timing and recording every loan would make an uncontended one take 79 ns in place of 22.

use crate::types::time::{COARSE_LAG, CoarseInstant, Instant, Nanos};

#[derive(Default)]
pub(super) struct Stopwatch {
    started: Option<Instant>,
    next_sample: CoarseInstant,
    /// How many of the resource's loans are already in the stats.
    counted: u64,
}

impl Stopwatch {
    /// `always` times the loan exactly even if it is not a sample.
    #[inline]
    pub fn start(&mut self, now: CoarseInstant, always: bool) {
        if now >= self.next_sample || always {
            std::hint::cold_path();
            self.started = Some(Instant::now());
        }
    }

    /// Whether the loan that is ending was timed, or was long enough for the coarse clock to show.
    #[inline]
    pub fn has_reading(&self, lent_at: CoarseInstant, now: CoarseInstant) -> bool {
        self.started.is_some() || now.since(lent_at) >= COARSE_LAG
    }

    /// The hold of the loan that is ending, and how many loans it counts for in the stats. `loans`
    /// is how many the resource has had in all.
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
