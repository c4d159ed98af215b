//! Prepared statements, and when one can be executed before its `PREPARE` has been answered.
//!
//! An `EXECUTE` names its statement by an id, and does not say how many values it carries. To send
//! it in the same write as the `PREPARE`, we must know both in advance:
//!
//! - The number of parameters is remembered from an earlier `PREPARE` of the same text. It is never
//!   counted from the text, since a server that is sent the wrong number stores garbage.
//! - The id is predicted, and only where a wrong prediction cannot name another statement. The
//!   server then answers with an error, and nothing runs.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lru::LruCache;
use parking_lot::Mutex;

use crate::protocol::{LAST_PREPARED, Statement};
use crate::sql::{Outline, has_executable_comment};

/// Together these limit a pool's remembered texts to 8 MiB.
const REMEMBERED_TEXTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const LONGEST_REMEMBERED_TEXT: usize = 8 * 1024;

/// The number of parameters of each text that a pool has prepared lately.
pub(crate) struct ParameterCounts {
    counts: Mutex<LruCache<Box<str>, u16>>,
    is_enabled: AtomicBool,
}

impl ParameterCounts {
    pub fn new() -> Self {
        Self {
            counts: Mutex::new(LruCache::new(REMEMBERED_TEXTS)),
            is_enabled: AtomicBool::new(true),
        }
    }

    pub fn get(&self, sql: &str) -> Option<usize> {
        let count = self.counts.lock().get(sql).copied()?;
        self.is_enabled.load(Relaxed).then_some(count.into())
    }

    pub fn remember(&self, sql: &str, count: u16) {
        // Where a string ends depends on `sql_mode` if it has a backslash, and whether an executable
        // comment counts depends on the server's version.
        let is_ambiguous = sql.contains('\\') || has_executable_comment(sql);
        if sql.len() <= LONGEST_REMEMBERED_TEXT && !is_ambiguous {
            self.counts.lock().put(sql.into(), count);
        }
    }

    /// Stops all predictions, because a proxy numbers statements in its own way.
    pub fn disable(&self) {
        self.is_enabled.store(false, Relaxed);
    }
}

/// The id that the next statement to be prepared should get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Prediction {
    pub id: u32,
    /// If false, the server may have used up this id by preparing a statement again by itself.
    pub is_certain: bool,
}

/// One session's prepared statements.
pub(super) struct Statements {
    /// Whether the server understands [`LAST_PREPARED`].
    knows_last_prepared: bool,
    cache: LruCache<String, Statement>,
    /// The text of the `PREPARE` that is under way, if its statement is to be cached.
    preparing: Option<String>,
    /// The highest id that the server has given since the last reset.
    highest_id: Option<u32>,
    /// Whether the server can have given out no id since that one.
    is_highest_current: bool,
    /// Whether dynamic SQL may have prepared statements, whose ids we do not know.
    may_have_others: bool,
}

impl Statements {
    pub fn new(knows_last_prepared: bool, capacity: NonZeroUsize) -> Self {
        Self {
            knows_last_prepared,
            cache: LruCache::sparse(capacity),
            preparing: None,
            highest_id: None,
            is_highest_current: false,
            may_have_others: false,
        }
    }

    pub fn get(&mut self, sql: &str) -> Option<Statement> {
        self.cache.get(sql).copied()
    }

    pub fn predict(&self) -> Option<Prediction> {
        match self.highest_id {
            _ if self.may_have_others => None,
            // `LAST_PREPARED` is safe only while there is no statement. When a `PREPARE` fails for
            // `max_prepared_stmt_count`, it still means the one before, which would then be run.
            None => self.knows_last_prepared.then_some(Prediction {
                id: LAST_PREPARED,
                is_certain: true,
            }),
            Some(highest) => (highest < LAST_PREPARED - 1).then(|| Prediction {
                id: highest + 1,
                is_certain: self.is_highest_current,
            }),
        }
    }

    /// Whether the reset must end with a `PREPARE` for the next id to be predictable.
    pub fn needs_latest_id(&self) -> bool {
        !self.knows_last_prepared
    }

    /// Notes that `sql` is being prepared. Returns a statement to close, if the cache is full.
    pub fn on_prepare(&mut self, sql: &str) -> Option<u32> {
        self.is_highest_current = false;
        self.preparing = Some(sql.to_owned());
        let is_full = self.cache.len() == self.cache.cap().get();
        is_full
            .then(|| self.cache.pop_lru())
            .flatten()
            .map(|(_, evicted)| evicted.id)
    }

    /// Notes the reply to the borrower's `PREPARE`, unless a reset was sent behind it.
    pub fn on_prepared(&mut self, statement: Statement) {
        if let Some(sql) = self.preparing.take() {
            self.highest_id = self.highest_id.max(Some(statement.id));
            self.cache.put(sql, statement);
        }
    }

    /// Notes that the borrower's SQL is being run.
    pub fn on_run(&mut self, outline: Outline) {
        self.is_highest_current = false;
        self.may_have_others |= outline.is_opaque;
    }

    /// Empties the cache. Returns the statements to close.
    pub fn clear(&mut self) -> impl Iterator<Item = u32> {
        std::iter::from_fn(|| self.cache.pop_lru()).map(|(_, statement)| statement.id)
    }

    /// Notes that a reset, which closes every statement, is being sent.
    pub fn on_reset(&mut self) {
        self.cache.clear();
        (self.preparing, self.highest_id, self.may_have_others) = (None, None, false);
    }

    /// Notes the id of the statement that was prepared at the end of the reset.
    pub fn on_latest_id(&mut self, id: u32) {
        (self.highest_id, self.is_highest_current) = (Some(id), true);
    }
}
