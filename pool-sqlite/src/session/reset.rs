//! What happens to a session between borrowers.

use std::sync::Arc;
use std::time::Duration;

use pool_core::Returned;
use rusqlite::Row;

use super::baseline::{self, Fingerprint};
use super::wal::{Checkpoints, Wal};
use super::{Session, Usage};
use crate::{Error, control};

impl Session {
    /// Accepts the connection as it is after `setup`, which is how every borrower should find it.
    pub(crate) fn take_baseline(&mut self, checkpoints: &Arc<Checkpoints>) {
        let is_wal = |row: &Row<'_>| Ok(row.get::<_, String>(0)? == "wal");
        let is_wal = self.driver.pragma_query_value(None, "journal_mode", is_wal) == Ok(true);
        let _ = self.control.is_wal.set(is_wal);
        self.wal = Wal::of(&self.driver, checkpoints).filter(|_| is_wal);
        // Our commit hook is what keeps a cancelled call's short statements from committing. If
        // `setup` replaced it, the check for a cancel has to run at every instruction.
        if !self.outcome.has_commit_hook() {
            self.is_broken |=
                (self.driver.progress_handler(1, Some(control::is_cancelled))).is_err();
        }
        self.is_broken |=
            self.driver.is_busy() || self.set_busy_handler(self.busy_timeout).is_err();
        // Otherwise a borrower could run one of `setup`'s statements without the authorizer's notice.
        self.driver.flush_prepared_statement_cache();
        // This fails only if `setup` has forbidden writes, and then no borrower inserts either.
        let _ = self.reset_counters();
        if self.resets {
            self.baseline = Fingerprint::baseline(&self.driver).ok();
        }
        self.authorizer.set_changed(false);
        self.usage = Usage::default();
    }

    pub(crate) fn on_return(&mut self) -> Returned {
        self.control.set_wait(None);
        let usage = std::mem::take(&mut self.usage);
        // A forgotten statement would pin the next borrower to its snapshot.
        self.is_broken |= usage.raw_statement.get() && self.driver.is_busy();
        self.is_broken |= self.resets && self.authorizer.saw_change();
        if usage.driver.get() && !self.is_broken {
            self.is_broken =
                self.set_busy_handler(self.busy_timeout).is_err() || self.has_changed();
        }
        if let Some(wal) = &self.wal
            && (usage.wrote.get() || usage.raw_statement.get())
        {
            wal.after_write();
        }

        let needs_checkpoint = self.wal.as_ref().is_some_and(Wal::needs_checkpoint);
        if self.is_broken {
            Returned::Broken
        } else if self.depth > 0 || self.is_in_transaction() || needs_checkpoint {
            Returned::NeedsReset
        } else {
            (self.reset_counters()).map_or(Returned::Broken, |()| Returned::Clean)
        }
    }

    pub(crate) fn reset(&mut self) -> Result<(), Error> {
        self.end_transaction()?;
        // A cancelled call may still have been running when the loan came back.
        if let Returned::Broken = self.on_return() {
            return Err(Error::other("a cancelled call changed its connection"));
        }
        if self.wal.as_ref().is_some_and(Wal::needs_checkpoint) {
            // Our handler does not wait outside a call, so the checkpoint holds nobody up.
            self.set_busy_handler(None)?;
            self.wal
                .iter_mut()
                .for_each(|wal| wal.checkpoint(&self.driver));
            self.set_busy_handler(self.busy_timeout)?;
        }
        Ok(self.reset_counters()?)
    }

    /// Installs SQLite's own handler with this timeout, or ours if there is none.
    pub(super) fn set_busy_handler(&mut self, timeout: Option<Duration>) -> rusqlite::Result<()> {
        match timeout {
            Some(timeout) => self.driver.busy_timeout(timeout),
            None => self
                .driver
                .busy_handler(Some(control::on_busy as fn(_) -> _)),
        }
    }

    fn has_changed(&self) -> bool {
        self.resets
            && (self.baseline.is_none() || Fingerprint::of(&self.driver).ok() != self.baseline)
    }

    fn reset_counters(&self) -> rusqlite::Result<()> {
        if self.resets {
            baseline::reset_counters(&self.driver)?;
        }
        Ok(())
    }
}

/// SQLite does not close a connection that has a forgotten statement, so its locks are released here.
impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.end_transaction();
        self.control.release_write_lock();
    }
}
