//! Recovering from a stale statement, which neither diesel does by itself.
//!
//! After a migration changes a result's type, a cached statement fails for as long as its connection
//! lives. The first such error therefore retires every connection that the pool had at that time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use diesel::connection::{Instrumentation, InstrumentationEvent, get_default_instrumentation};
use diesel::result::Error;

const CHANGED_RESULT_TYPE: &str = "0A000";
const UNKNOWN_STATEMENT: &str = "26000";

/// Watches one connection's errors, and passes all events on to the program's default
/// instrumentation.
pub(super) struct StaleWatch {
    pool_generation: Arc<AtomicU64>,
    generation: u64,
    has_failed: bool,
    inner: Option<Box<dyn Instrumentation>>,
}

impl StaleWatch {
    pub fn new(pool_generation: &Arc<AtomicU64>) -> Self {
        Self {
            generation: pool_generation.load(Relaxed),
            pool_generation: Arc::clone(pool_generation),
            has_failed: false,
            inner: get_default_instrumentation(),
        }
    }

    /// Whether the connection may hold stale statements.
    pub fn is_stale(&self) -> bool {
        self.has_failed || self.generation != self.pool_generation.load(Relaxed)
    }
}

impl Instrumentation for StaleWatch {
    fn on_connection_event(&mut self, event: InstrumentationEvent<'_>) {
        if let InstrumentationEvent::FinishQuery {
            error: Some(Error::DatabaseError(_, error)),
            ..
        } = &event
            && let Some(code) = error.sqlstate()
            && matches!(&*code.to_string(), CHANGED_RESULT_TYPE | UNKNOWN_STATEMENT)
        {
            // Any unsupported feature has the first code too, and must not empty the whole pool.
            // Where the server's messages are not English, each connection therefore fails once.
            if error.message().starts_with("cached plan") {
                self.pool_generation.fetch_max(self.generation + 1, Relaxed);
            }
            self.has_failed = true;
        }
        self.inner.on_connection_event(event);
    }
}
