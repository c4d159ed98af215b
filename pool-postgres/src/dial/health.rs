//! Which servers to try first.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a failure is held against a server.
const PENALTY_DURATION: Duration = Duration::from_secs(30);

/// What is held against a server, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Penalty {
    /// It stopped taking writes. This alone does not lapse.
    Demoted,
    /// It is a standby where a primary is wanted, or the like.
    WrongKind,
    /// It gave no session.
    Down,
}

/// Marks only move a server to the back: each is still tried before a connect fails.
pub(super) struct Health<K> {
    penalties: Mutex<HashMap<K, (Penalty, Instant)>>,
    shuffle: bool,
}

impl<K: Clone + Eq + Hash> Health<K> {
    pub(super) fn new(shuffle: bool) -> Self {
        Self {
            penalties: Mutex::default(),
            shuffle,
        }
    }

    pub(super) fn penalize(&self, server: &K, penalty: Penalty) {
        self.penalties
            .lock()
            .insert(server.clone(), (penalty, Instant::now()));
    }

    /// After a failover, what was known of the other servers is out of date.
    pub(super) fn demote(&self, server: &K) {
        self.penalties
            .lock()
            .retain(|_, (penalty, _)| *penalty == Penalty::Demoted);
        self.penalize(server, Penalty::Demoted);
    }

    /// Notes that a server gave a session. A demotion stands unless that session takes writes.
    pub(super) fn clear(&self, server: &K, writable: bool) {
        let mut penalties = self.penalties.lock();
        if writable || !matches!(penalties.get(server), Some((Penalty::Demoted, _))) {
            penalties.remove(server);
        }
    }

    pub(super) fn failed_recently(&self, server: &K) -> bool {
        matches!(
            self.penalties.lock().get(server),
            Some((Penalty::WrongKind | Penalty::Down, _))
        )
    }

    /// Those without a mark come first, and among equals the one that was marked longest ago.
    pub(super) fn order(&self, servers: Vec<K>) -> Vec<K> {
        self.order_at(servers, Instant::now())
    }

    fn order_at(&self, mut servers: Vec<K>, now: Instant) -> Vec<K> {
        if self.shuffle {
            fastrand::shuffle(&mut servers);
        }
        let mut penalties = self.penalties.lock();
        penalties.retain(|_, (penalty, since)| {
            *penalty == Penalty::Demoted || now - *since < PENALTY_DURATION
        });
        servers.sort_by_key(|server| penalties.get(server).copied());
        servers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_lapse_but_a_demotion_lasts_until_the_server_takes_writes() {
        let health = Health::new(false);
        let order = |after| health.order_at(vec!['a', 'b', 'c', 'd'], Instant::now() + after);
        health.penalize(&'a', Penalty::Down);
        health.penalize(&'b', Penalty::WrongKind);
        health.penalize(&'c', Penalty::Demoted);
        assert_eq!(order(Duration::ZERO), ['d', 'c', 'b', 'a']);

        health.clear(&'c', false);
        assert_eq!(order(PENALTY_DURATION), ['a', 'b', 'd', 'c']);
        health.clear(&'c', true);
        assert_eq!(order(PENALTY_DURATION), ['a', 'b', 'c', 'd']);
    }
}
