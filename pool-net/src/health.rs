//! Which servers to try first.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a server that failed is tried after the others.
const PENALTY_DURATION: Duration = Duration::from_secs(30);

/// Why a server is tried after others, from the mildest reason to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Penalty {
    /// It stopped accepting writes. This is the only penalty that does not expire.
    Demoted,
    /// It is a standby where a primary is wanted, or the like.
    WrongKind,
    /// The connect failed.
    Down,
}

/// Orders servers by their recent failures. Every server is still tried before a connect fails.
pub(crate) struct Health<K> {
    penalties: Mutex<HashMap<K, (Penalty, Instant)>>,
    shuffle: bool,
}

impl<K: Clone + Eq + Hash> Health<K> {
    pub(crate) fn new(shuffle: bool) -> Self {
        Self {
            penalties: Mutex::default(),
            shuffle,
        }
    }

    pub(crate) fn penalize(&self, server: &K, penalty: Penalty) {
        self.penalties
            .lock()
            .insert(server.clone(), (penalty, Instant::now()));
    }

    /// Records a failover. That makes the failures of the other servers out of date, so they are
    /// forgotten.
    pub(crate) fn demote(&self, server: &K) {
        self.penalties
            .lock()
            .retain(|_, (penalty, _)| *penalty == Penalty::Demoted);
        self.penalize(server, Penalty::Demoted);
    }

    /// Records a successful connect. A demoted server stays demoted unless it accepts writes again.
    pub(crate) fn clear(&self, server: &K, writable: bool) {
        let mut penalties = self.penalties.lock();
        if writable || !matches!(penalties.get(server), Some((Penalty::Demoted, _))) {
            penalties.remove(server);
        }
    }

    pub(crate) fn failed_recently(&self, server: &K) -> bool {
        matches!(
            self.penalties.lock().get(server),
            Some((Penalty::WrongKind | Penalty::Down, _))
        )
    }

    /// Puts servers without a penalty first. Among equal penalties, the oldest comes first.
    pub(crate) fn order(&self, servers: Vec<K>) -> Vec<K> {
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
