//! A resource's ages, and the one judgement of them that the hot path and the machine share.

use crate::CloseReason;
use crate::config::Limits;
use crate::types::time::{Coarse, Span, TICK};

/// The facts that travel with a resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Life {
    pub id: u64,
    pub expires: Coarse,
    /// When its last loan ended.
    pub idle_since: Coarse,
    /// When it last proved to work, by a loan or by a check.
    pub trusted_since: Coarse,
    /// The pool's count of deaths when it last became idle.
    pub deaths_seen: u64,
}

/// What may be done with an idle resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Lend,
    Check,
    Retire(CloseReason),
}

impl Life {
    /// The life of a resource that the machine has not seen yet.
    pub fn new(id: u64) -> Self {
        Self {
            id,
            expires: Coarse::NEVER,
            idle_since: Coarse::NEVER,
            trusted_since: Coarse::NEVER,
            deaths_seen: 0,
        }
    }

    #[inline]
    pub fn rest(&mut self, now: Coarse) {
        self.idle_since = now;
        self.trusted_since = now;
    }

    /// A loan shows that the resource works only if the connector would have noticed its death.
    #[inline]
    pub fn end_loan(&mut self, now: Coarse, detects_broken: bool) {
        self.idle_since = now;
        if detects_broken {
            self.trusted_since = now;
        }
    }
}

/// The limits on a resource's ages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ages {
    pub validate_after: Span,
    pub keepalive: Span,
    pub idle_timeout: Span,
    pub max_lifetime: Span,
}

impl Ages {
    pub fn new(limits: &Limits) -> Self {
        let keepalive = Span::from(limits.keepalive);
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
    pub fn judge(&self, life: &Life, now: Coarse, spare: bool) -> Verdict {
        if now >= life.expires {
            Verdict::Retire(CloseReason::Expired)
        } else if spare && now.since(life.idle_since) >= self.idle_timeout {
            Verdict::Retire(CloseReason::Idle)
        } else if now.since(life.trusted_since) >= self.validate_after {
            Verdict::Check
        } else {
            Verdict::Lend
        }
    }

    /// A lifetime up to a fifth shorter than the limit, so that resources opened together do not
    /// expire together. It leaves room for the coarse clock's lag.
    pub fn draw_lifetime(&self, rng: &mut fastrand::Rng) -> Span {
        if self.max_lifetime == Span::NEVER {
            return Span::NEVER;
        }
        let fifth = self.max_lifetime.0 / 5;
        Span(self.max_lifetime.0 - rng.u64(TICK.0.min(fifth)..=fifth))
    }
}
