//! Time as plain numbers, so that the machine can run on a virtual clock.
//!
//! There are two timelines, and the types keep them apart because they may drift (one counts a
//! laptop's sleep and the other does not). Deadlines and waits are [`Exact`]. Ages are [`Coarse`],
//! which is several times cheaper to read.

use std::time::Duration;

use crate::TimeLimit;

/// The most by which the coarse clock lags, on the coarsest system.
pub(crate) const TICK: Span = Span::millis(16);

/// A length of time in nanoseconds. It saturates at [`Span::NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub u64);

impl Span {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        duration.as_nanos().try_into().map_or(Self::NEVER, Self)
    }
}

impl From<TimeLimit> for Span {
    fn from(limit: TimeLimit) -> Self {
        limit.duration().map_or(Self::NEVER, Self::from)
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

/// Nanoseconds since some start, on one of the two timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment<const COARSE: bool>(pub u64);

pub(crate) type Exact = Moment<false>;
pub(crate) type Coarse = Moment<true>;

impl<const COARSE: bool> Moment<COARSE> {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn after(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }

    #[inline]
    pub fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub exact: Exact,
    pub coarse: Coarse,
}

impl Now {
    /// An exact time by which the coarse clock will have reached `due`.
    pub fn exact_after(self, due: Coarse) -> Exact {
        if due == Coarse::NEVER {
            return Exact::NEVER;
        }
        self.exact.after(due.since(self.coarse)).after(TICK)
    }
}
