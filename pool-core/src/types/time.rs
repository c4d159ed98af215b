//! Time as plain numbers, so that the machine can run on a virtual clock.
//!
//! There are two clocks. Deadlines and waits use the exact [`Instant`]. The ages of resources use
//! [`CoarseInstant`], which is several times cheaper to read. The types keep them apart because they
//! may drift: one counts the time that a laptop sleeps, and the other does not.

use std::time::Duration;

use crate::TimeLimit;

/// The most by which the coarse clock lags, on the coarsest system.
pub(crate) const COARSE_LAG: Nanos = Nanos::millis(16);

/// A length of time in nanoseconds. It saturates at [`Nanos::NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(pub u64);

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        duration.as_nanos().try_into().map_or(Self::NEVER, Self)
    }
}

impl From<TimeLimit> for Nanos {
    fn from(limit: TimeLimit) -> Self {
        limit.duration().map_or(Self::NEVER, Self::from)
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

/// Nanoseconds since some start, on one of the two clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimePoint<const COARSE: bool>(pub u64);

pub(crate) type Instant = TimePoint<false>;
pub(crate) type CoarseInstant = TimePoint<true>;

impl<const COARSE: bool> TimePoint<COARSE> {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn after(self, nanos: Nanos) -> Self {
        Self(self.0.saturating_add(nanos.0))
    }

    #[inline]
    pub fn since(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub exact: Instant,
    pub coarse: CoarseInstant,
}

impl Now {
    /// An exact time by which the coarse clock will have reached `due`.
    pub fn exact_after(self, due: CoarseInstant) -> Instant {
        if due == CoarseInstant::NEVER {
            return Instant::NEVER;
        }
        self.exact.after(due.since(self.coarse)).after(COARSE_LAG)
    }
}
