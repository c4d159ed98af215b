//! Learning how a transaction ended, and keeping the rest of its statements from committing.
//!
//! SQLite ends a transaction by itself after an interrupt or some errors, and so does a `COMMIT` in
//! the borrower's SQL. Every later statement would then commit alone. Those that go straight to the
//! driver pass none of our checks, so a commit hook turns their commits into rollbacks.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::control;

/// How a transaction ended before its guard did.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Committed,
    RolledBack,
}

pub(crate) struct Outcome {
    state: Arc<Mutex<State>>,
    /// Lives as long as our commit hook, which `setup` can replace.
    commit_hook: Weak<()>,
}

#[derive(Default)]
struct State {
    /// Whether one of our transactions is under way.
    is_watching: bool,
    ending: Option<Ending>,
    /// Whether the commit hook has refused a commit of a cancelled call.
    stopped_commit: bool,
}

impl State {
    /// Only the first ending counts, because what follows it is not part of the transaction.
    fn end(&mut self, ending: Ending) {
        if self.is_watching {
            self.ending.get_or_insert(ending);
        }
    }
}

impl Outcome {
    pub fn install(driver: &mut rusqlite::Connection) -> rusqlite::Result<Self> {
        let (state, is_installed) = (Arc::<Mutex<State>>::default(), Arc::new(()));
        let (on_commit, on_rollback) = (Arc::clone(&state), Arc::clone(&state));
        let commit_hook = Arc::downgrade(&is_installed);
        driver.commit_hook(Some(move || {
            let (_owned, mut state) = (&is_installed, on_commit.lock());
            let is_cancelled = control::is_cancelled();
            let veto = is_cancelled || state.ending.is_some();
            state.stopped_commit |= is_cancelled;
            state.end(if veto {
                Ending::RolledBack
            } else {
                Ending::Committed
            });
            veto
        }))?;
        driver.rollback_hook(Some(move || on_rollback.lock().end(Ending::RolledBack)))?;
        Ok(Self { state, commit_hook })
    }

    pub fn has_commit_hook(&self) -> bool {
        self.commit_hook.strong_count() > 0
    }

    /// Marks the start or the end of one of our transactions.
    pub fn watch(&self, is_watching: bool) {
        let mut state = self.state.lock();
        (state.is_watching, state.ending) = (is_watching, None);
    }

    /// Whether a cancel has stopped a commit since this was last asked.
    pub fn take_stopped_commit(&self) -> bool {
        std::mem::take(&mut self.state.lock().stopped_commit)
    }

    pub fn ending(&self) -> Option<Ending> {
        self.state.lock().ending
    }

    pub fn end(&self, ending: Ending) {
        self.state.lock().end(ending);
    }

    /// Corrects the record after a statement failed, since a commit can fail after its hook ran.
    pub fn after_error(&self, is_over: bool) {
        self.state.lock().ending = is_over.then_some(Ending::RolledBack);
    }
}
