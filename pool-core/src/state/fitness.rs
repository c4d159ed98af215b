//! A resource's ages, and the one judgement of them that the hot path and the machine share.

use crate::CloseReason;
use crate::config::Limits;
use crate::types::time::{COARSE_LAG, CoarseInstant, Nanos};

/// The facts that travel with a resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Metadata {
    pub id: u64,
    pub expires: CoarseInstant,
    /// When its last loan ended.
    pub idle_since: CoarseInstant,
    /// When it last proved to work, by a loan or by a check.
    pub verified_at: CoarseInstant,
    /// The pool's count of failure_epoch when it last became idle.
    pub failure_epoch: u64,
}

/// What may be done with an idle resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdleAction {
    Lend,
    Check,
    Retire(CloseReason),
}

impl Metadata {
    /// The meta of a resource that the machine has not seen yet.
    pub fn new(id: u64) -> Self {
        Self {
            id,
            expires: CoarseInstant::NEVER,
            idle_since: CoarseInstant::NEVER,
            verified_at: CoarseInstant::NEVER,
            failure_epoch: 0,
        }
    }

    #[inline]
    pub fn rest(&mut self, now: CoarseInstant) {
        self.idle_since = now;
        self.verified_at = now;
    }

    /// A loan shows that the resource works only if the connector would have noticed its death.
    #[inline]
    pub fn end_loan(&mut self, now: CoarseInstant, detects_broken: bool) {
        self.idle_since = now;
        if detects_broken {
            self.verified_at = now;
        }
    }
}

/// The limits on a resource's ages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AgeLimits {
    pub validate_after: Nanos,
    pub keepalive: Nanos,
    pub idle_timeout: Nanos,
    pub max_lifetime: Nanos,
}

impl AgeLimits {
    pub fn new(limits: &Limits) -> Self {
        let keepalive = Nanos::from(limits.keepalive);
        // Upkeep may be late, so a checkout makes up for a missed keepalive.
        let validate_after = keepalive.min(limits.validate_after.into());
        let idle_timeout = limits.idle_timeout.into();
        Self {
            validate_after,
            keepalive,
            idle_timeout,
            max_lifetime: limits.max_lifetime.into(),
        }
    }

    /// `spare` says whether the pool could lose the resource and still have `min_idle`.
    #[inline]
    pub fn classify(&self, meta: &Metadata, now: CoarseInstant, spare: bool) -> IdleAction {
        if now >= meta.expires {
            IdleAction::Retire(CloseReason::Expired)
        } else if spare && now.since(meta.idle_since) >= self.idle_timeout {
            IdleAction::Retire(CloseReason::Idle)
        } else if now.since(meta.verified_at) >= self.validate_after {
            IdleAction::Check
        } else {
            IdleAction::Lend
        }
    }

    /// A lifetime up to a fifth shorter than the limit, so that resources opened together do not
    /// expire together. It leaves room for the coarse clock's lag.
    pub fn draw_lifetime(&self, rng: &mut fastrand::Rng) -> Nanos {
        if self.max_lifetime == Nanos::NEVER {
            return Nanos::NEVER;
        }
        let fifth = self.max_lifetime.0 / 5;
        Nanos(self.max_lifetime.0 - rng.u64(COARSE_LAG.0.min(fifth)..=fifth))
    }
}
