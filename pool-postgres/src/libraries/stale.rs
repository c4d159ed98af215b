//! Recovering from a stale statement, which neither diesel does by itself.
//!
//! After a migration changes a result's type, a cached statement fails for as long as its connection
//! lives. The first such error therefore retires every connection that the pool had at that time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use diesel::connection::{Instrumentation, InstrumentationEvent, get_default_instrumentation};
use diesel::result::Error;

/// Watches one connection's errors, and passes all events on to the program's default
/// instrumentation.
pub(super) struct StaleWatch {
    pool_generation: Arc<AtomicU64>,
    generation: u64,
    inner: Option<Box<dyn Instrumentation>>,
}

impl StaleWatch {
    pub fn new(pool_generation: &Arc<AtomicU64>) -> Self {
        Self {
            generation: pool_generation.load(Relaxed),
            pool_generation: Arc::clone(pool_generation),
            inner: get_default_instrumentation(),
        }
    }

    /// Whether the connection may hold stale statements.
    pub fn is_stale(&self) -> bool {
        self.generation != self.pool_generation.load(Relaxed)
    }
}

impl Instrumentation for StaleWatch {
    fn on_connection_event(&mut self, event: InstrumentationEvent<'_>) {
        if let InstrumentationEvent::FinishQuery {
            error: Some(Error::DatabaseError(_, error)),
            ..
        } = &event
            && error
                .sqlstate()
                .is_some_and(|code| is_stale(&code.to_string()))
        {
            self.pool_generation.fetch_max(self.generation + 1, Relaxed);
        }
        self.inner.on_connection_event(event);
    }
}

/// The codes of a changed result type, and of a statement that the session no longer has.
fn is_stale(code: &str) -> bool {
    matches!(code, "0A000" | "26000")
}
