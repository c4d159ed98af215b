//! Which servers to try first.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a failure is held against a server.
const MEMORY: Duration = Duration::from_secs(30);

/// What is held against a server, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    /// It stopped taking writes. This alone does not lapse.
    Demoted,
    /// It is a standby where a primary is wanted, or the like.
    WrongKind,
    /// It gave no session.
    Down,
}

/// Marks only move a server to the back: each is still tried before a connect fails.
pub(super) struct Health<K> {
    marks: Mutex<HashMap<K, (Mark, Instant)>>,
    shuffle: bool,
}

impl<K: Clone + Eq + Hash> Health<K> {
    pub(super) fn new(shuffle: bool) -> Self {
        Self {
            marks: Mutex::default(),
            shuffle,
        }
    }

    pub(super) fn mark(&self, server: &K, mark: Mark) {
        self.marks
            .lock()
            .insert(server.clone(), (mark, Instant::now()));
    }

    /// After a failover, what was known of the other servers is out of date.
    pub(super) fn demote(&self, server: &K) {
        self.marks
            .lock()
            .retain(|_, (mark, _)| *mark == Mark::Demoted);
        self.mark(server, Mark::Demoted);
    }

    /// Notes that a server gave a session. A demotion stands unless that session takes writes.
    pub(super) fn clear(&self, server: &K, writable: bool) {
        let mut marks = self.marks.lock();
        if writable || !matches!(marks.get(server), Some((Mark::Demoted, _))) {
            marks.remove(server);
        }
    }

    pub(super) fn failed_lately(&self, server: &K) -> bool {
        matches!(
            self.marks.lock().get(server),
            Some((Mark::WrongKind | Mark::Down, _))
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
        let mut marks = self.marks.lock();
        marks.retain(|_, (mark, since)| *mark == Mark::Demoted || now - *since < MEMORY);
        servers.sort_by_key(|server| marks.get(server).copied());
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
        health.mark(&'a', Mark::Down);
        health.mark(&'b', Mark::WrongKind);
        health.mark(&'c', Mark::Demoted);
        assert_eq!(order(Duration::ZERO), ['d', 'c', 'b', 'a']);

        health.clear(&'c', false);
        assert_eq!(order(MEMORY), ['a', 'b', 'd', 'c']);
        health.clear(&'c', true);
        assert_eq!(order(MEMORY), ['a', 'b', 'c', 'd']);
    }
}
