//! The pool's health, which distinguishes a busy pool from an unreachable server.

use super::{IdleAction, Machine, Phase, ReplySender, Step, Tracked};
use crate::Health;

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Reports the pool's health, and starts a check or a connect to keep the next report current. A
    /// pool that is reported unready gets no callers, so nothing else would find that the server is back.
    pub fn probe(&mut self, step: &mut Step<R, W>) -> Health {
        let health = self.health();
        if self.phase == Phase::Open {
            self.started = true;
            self.is_probing = true;
            let is_due = |newest: &R| {
                self.classify_idle(newest.meta(), step.now.coarse, false) == IdleAction::Check
            };
            if self.jobs.due_back() == 0 && self.idle.back().is_some_and(is_due) {
                self.check_newest(step);
            }
        }
        health
    }

    /// A failed connect alone does not mean that the server is away. A server at its connection limit
    /// refuses new ones just when the pool is busiest, and goes on serving the old ones.
    pub(super) fn health(&self) -> Health {
        let nothing_works = self.live() == 0 || (self.last_was_dead && self.idle.is_empty());
        match self.phase {
            Phase::Closed => Health::Closed,
            Phase::Paused => Health::Paused,
            Phase::Open if self.backoff.last_error.is_some() && nothing_works => {
                Health::Unreachable
            }
            Phase::Open if self.backoff.last_error.is_some() => Health::Degraded,
            Phase::Open if self.queue.len() >= self.room() => Health::Busy,
            Phase::Open => Health::Ready,
        }
    }

    /// Whether only a connect can answer the latest [`probe`](Self::probe).
    pub(super) fn probe_needs_connect(&self) -> bool {
        self.is_probing && (self.live() == 0 || self.backoff.last_error.is_some())
    }
}
