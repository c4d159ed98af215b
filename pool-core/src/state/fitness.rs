//! Whether a resource may be lent.
//!
//! These rules need no access to the machine, so the thread cache applies the very same ones
//! without taking the lock.

use crate::CloseReason;
use crate::config::Limits;
use crate::types::time::{COARSE_LAG, CoarseInstant, Nanos};

/// The facts that travel with a resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Metadata {
    pub id: u64,
    pub(super) expires: CoarseInstant,
    /// When its last loan ended.
    pub(super) idle_since: CoarseInstant,
    /// When it was last seen to work.
    pub(super) verified_at: CoarseInstant,
    /// `try_acquire` lent it although a check was due, so the check follows its return.
    pub(super) skipped_check: bool,
    /// The pool's failure epoch when it last became idle.
    pub(super) failure_epoch: u64,
}

impl Metadata {
    /// The machine fills in the times when it learns that the connect has succeeded.
    pub fn new(id: u64) -> Self {
        Self {
            id,
            expires: CoarseInstant::NEVER,
            idle_since: CoarseInstant::NEVER,
            verified_at: CoarseInstant::NEVER,
            skipped_check: false,
            failure_epoch: 0,
        }
    }

    #[inline]
    pub fn is_expired(&self, now: CoarseInstant) -> bool {
        now >= self.expires
    }

    #[inline]
    pub(super) fn mark_verified(&mut self, now: CoarseInstant) {
        self.verified_at = now;
        self.skipped_check = false;
    }
}

/// What to do with an idle resource that a caller wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdleAction {
    Lend,
    Check,
    Retire(CloseReason),
}

/// The limits on a resource's ages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AgeLimits {
    pub(super) validate_after: Nanos,
    pub(super) keepalive: Nanos,
    pub(super) idle_timeout: Nanos,
    pub(super) max_lifetime: Nanos,
    /// The longest that a lent resource may go without a sweep. It may be idle in the thread cache.
    pub(super) sweep_period: Nanos,
    /// Whether a loan or a reset shows that a resource works. Otherwise only a check does.
    pub(super) use_verifies: bool,
}

impl AgeLimits {
    pub fn new(limits: &Limits, use_verifies: bool) -> Self {
        let (keepalive, idle_timeout) = (Nanos::from(limits.keepalive), limits.idle_timeout.into());
        Self {
            // The timer may be late, so a checkout makes up for a missed keepalive.
            validate_after: keepalive.min(limits.validate_after.into()),
            keepalive,
            idle_timeout,
            max_lifetime: limits.max_lifetime.into(),
            sweep_period: keepalive
                .min(idle_timeout)
                .min(limits.leak_threshold.into()),
            use_verifies,
        }
    }

    /// `spare` says whether the pool could lose the resource and still have `min_idle`.
    #[inline]
    pub(super) fn classify(&self, meta: &Metadata, now: CoarseInstant, spare: bool) -> IdleAction {
        if meta.is_expired(now) {
            IdleAction::Retire(CloseReason::Expired)
        } else if spare && now.since(meta.idle_since) >= self.idle_timeout {
            IdleAction::Retire(CloseReason::Idle)
        } else if meta.skipped_check || now.since(meta.verified_at) >= self.validate_after {
            IdleAction::Check
        } else {
            IdleAction::Lend
        }
    }

    /// Whether a resource is fit to lend as it is, whatever the state of the pool. If not, only the
    /// machine can say what becomes of it.
    #[inline]
    pub fn is_fresh(&self, meta: &Metadata, now: CoarseInstant) -> bool {
        self.classify(meta, now, true) == IdleAction::Lend
    }

    /// [`is_fresh`](Self::is_fresh) at the time of the last return, which spares reading the clock.
    #[inline]
    pub fn was_fresh_at_return(&self, meta: &Metadata) -> bool {
        self.is_fresh(meta, meta.idle_since)
    }

    /// Records the end of a loan.
    #[inline]
    pub fn mark_returned(&self, meta: &mut Metadata, now: CoarseInstant) {
        meta.idle_since = now;
        if self.use_verifies {
            meta.mark_verified(now);
        }
    }

    /// Starts the life of a new resource. Its lifetime is up to a fifth shorter than the limit, so
    /// that resources opened together do not expire together, and short enough to allow for the
    /// coarse clock's lag.
    pub(super) fn mark_opened(
        &self,
        meta: &mut Metadata,
        now: CoarseInstant,
        rng: &mut fastrand::Rng,
    ) {
        meta.idle_since = now;
        meta.mark_verified(now);
        if self.max_lifetime != Nanos::NEVER {
            let fifth = self.max_lifetime.0 / 5;
            let jitter = rng.u64(COARSE_LAG.0.min(fifth)..=fifth);
            meta.expires = now.after(Nanos(self.max_lifetime.0 - jitter));
        }
    }
}

/// The lowest id that may be lent and returned through the thread cache. It is one number so that
/// the cache can read it atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gate(pub u64);

impl Gate {
    /// Every checkout and return must go to the machine.
    pub const CLOSED: Self = Self(u64::MAX - 1);

    /// Closed too, and every resource is in use, so `try_acquire` can fail without locking. Without
    /// this, its refusals take twice as long as r2d2's (22 ns against 10).
    pub const EXHAUSTED: Self = Self(u64::MAX);

    #[inline]
    pub fn is_open(self) -> bool {
        self.0 < Self::CLOSED.0
    }

    #[inline]
    pub fn admits(self, id: u64) -> bool {
        id >= self.0
    }
}
