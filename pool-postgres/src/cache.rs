//! Prepared statements by their text, and the word that one has gone stale.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lru::LruCache;
use parking_lot::Mutex;
use tokio_postgres::Statement;

use crate::sql;

/// Longer SQL is mostly generated for one use, and would hold much memory on both sides.
const LONGEST_SQL: usize = 64 * 1024;
/// A connection that has missed more evictions than this forgets all its statements.
const EVICTIONS_KEPT: usize = 64;

/// The latest statements that any connection of a pool found stale.
#[derive(Default)]
pub(crate) struct Evictions {
    /// How many there have been. It changes only under the lock.
    count: AtomicUsize,
    latest: Mutex<VecDeque<Box<str>>>,
}

impl Evictions {
    pub fn announce(&self, sql: &str) {
        let mut latest = self.latest.lock();
        latest.truncate(EVICTIONS_KEPT - 1);
        latest.push_front(sql.into());
        self.count.fetch_add(1, Relaxed);
    }
}

/// One connection's statements. Dropping one closes it on the server.
pub(crate) struct Cache {
    statements: LruCache<Box<str>, Statement>,
    evictions_seen: usize,
}

impl Cache {
    pub fn new(capacity: NonZeroUsize, evictions: &Evictions) -> Self {
        Self {
            statements: LruCache::sparse(capacity),
            evictions_seen: evictions.count.load(Relaxed),
        }
    }

    /// Drops what the pool has evicted since the last call, and says whether there was any.
    pub fn catch_up(&mut self, evictions: &Evictions) -> bool {
        if evictions.count.load(Relaxed) == self.evictions_seen {
            return false;
        }
        let latest = evictions.latest.lock();
        let missed = evictions.count.load(Relaxed) - self.evictions_seen;
        self.evictions_seen += missed;
        if missed > latest.len() {
            self.statements.clear();
        }
        for sql in latest.iter().take(missed) {
            self.statements.pop(sql);
        }
        true
    }

    pub fn get(&mut self, sql: &str) -> Option<Statement> {
        self.statements.get(sql).cloned()
    }

    pub fn remove(&mut self, sql: &str) {
        self.statements.pop(sql);
    }

    pub fn clear(&mut self) {
        self.statements.clear();
    }

    pub fn offer(&mut self, sql: &str, statement: &Statement) {
        if sql.len() <= LONGEST_SQL && !sql::names_a_moment(sql) {
            self.statements.put(sql.into(), statement.clone());
        }
    }
}
