//! Learning how a transaction ended, and keeping the rest of its statements from committing.
//!
//! SQLite ends a transaction by itself after an interrupt or some errors, and so does a `COMMIT` in
//! the borrower's SQL. Every later statement would then commit alone. Those that go straight to the
//! driver pass none of our checks, so a commit hook turns their commits into rollbacks.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::control::Control;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    /// No transaction of ours is under way.
    Idle,
    Open,
    Committed,
    RolledBack,
}

pub(crate) struct Outcome {
    status: Arc<Mutex<Status>>,
    /// Lives as long as our commit hook, which `setup` can replace.
    commit_hook: Weak<Arc<Mutex<Status>>>,
}

impl Outcome {
    pub fn install(
        driver: &mut rusqlite::Connection,
        control: Arc<Control>,
    ) -> rusqlite::Result<Self> {
        let status = Arc::new(Mutex::new(Status::Idle));
        let (on_commit, on_rollback) = (Arc::new(Arc::clone(&status)), Arc::clone(&status));
        let commit_hook = Arc::downgrade(&on_commit);
        driver.commit_hook(Some(move || {
            let mut status = on_commit.lock();
            let veto = control.is_cancelled() || !matches!(*status, Status::Idle | Status::Open);
            if !veto && *status == Status::Open {
                *status = Status::Committed;
            }
            veto
        }))?;
        driver.rollback_hook(Some(move || {
            let mut status = on_rollback.lock();
            if *status == Status::Open {
                *status = Status::RolledBack;
            }
        }))?;
        Ok(Self {
            status,
            commit_hook,
        })
    }

    pub fn has_commit_hook(&self) -> bool {
        self.commit_hook.strong_count() > 0
    }

    pub fn get(&self) -> Status {
        *self.status.lock()
    }

    pub fn set(&self, status: Status) {
        *self.status.lock() = status;
    }
}
