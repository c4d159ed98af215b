//! Measuring holds without reading the exact clock for each, which would cost more than a loan.
//!
//! One loan in each [`TICK`] is timed exactly. Any hold of a tick or more shows on the coarse clock.
//! The rest are short, and the next short one that is timed stands for them.

use crate::types::time::{Coarse, Exact, Moment, Span, TICK};

pub(super) struct Stopwatch {
    started: Option<Exact>,
    next_sample: Coarse,
    /// The resource's loans that the stats have heard of.
    counted: u64,
}

impl Stopwatch {
    pub fn new() -> Self {
        Self {
            started: None,
            next_sample: Moment(0),
            counted: 0,
        }
    }

    /// `always` times the loan exactly even if it is not a sample.
    #[inline]
    pub fn start(&mut self, now: Coarse, always: bool) {
        if now >= self.next_sample || always {
            std::hint::cold_path();
            self.started = Some(Exact::now());
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.started.is_some()
    }

    /// The hold of the latest of `loans`, and how many loans it stands for in the stats.
    pub fn read(&mut self, lent_at: Coarse, now: Coarse, loans: u64) -> (Span, u64) {
        let started = self.started.take();
        let held = started.map_or(now.since(lent_at), |at| Exact::now().since(at));
        let weight = if held >= TICK {
            1
        } else if lent_at >= self.next_sample {
            self.next_sample = now.after(TICK);
            loans - self.counted
        } else {
            0
        };
        self.counted += weight;
        (held, weight)
    }
}
