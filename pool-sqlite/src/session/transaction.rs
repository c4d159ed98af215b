//! A session's transactions. Level 0 is SQLite's transaction, and the levels above are savepoints.

use std::ops::{Deref, DerefMut};

use pool_sql::{Command, Status, Step};

use super::Session;
use super::outcome::Ending;
use crate::{Error, control};

impl Session {
    /// Whether a transaction is open. Inside one of ours, says whether that one still is.
    pub(crate) fn status(&self) -> Status {
        match self.outcome.ending() {
            Some(Ending::Committed) => Status::Idle,
            Some(Ending::RolledBack) => Status::RolledBack,
            None if self.is_in_transaction() => Status::Open,
            // The commit hook would have seen a commit. If `setup` replaced it, nobody knows.
            None if self.depth > 0 && self.outcome.has_commit_hook() => Status::RolledBack,
            None => Status::Idle,
        }
    }

    pub(crate) fn is_in_transaction(&self) -> bool {
        !self.driver.is_autocommit()
    }

    /// Fails if our transaction is over, as SQLite would commit each further statement separately.
    pub(super) fn check_transaction(&self) -> Result<(), Error> {
        if self.depth > 0 {
            self.status().check()?;
        }
        Ok(())
    }

    /// Carries out a command of a [`Transaction`](crate::Transaction).
    pub(crate) fn obey(&mut self, command: Command) -> Result<(), Error> {
        // No earlier call is still awaited, so a write whose result is unread must have been dropped,
        // too late for a cancel to reach it.
        let has_dropped_write = self.control.take_unread_writes();
        if has_dropped_write && command.step != Step::Rollback {
            self.abort();
        }
        let level = command.depth - 1;
        match command.step {
            Step::Begin(modes) => self.begin(level, modes.read_only),
            Step::Commit => self.commit(level),
            Step::Rollback => self.roll_back(level),
        }
    }

    /// A savepoint ignores `read_only`, and can write if its transaction can.
    fn begin(&mut self, level: usize, read_only: bool) -> Result<(), Error> {
        if self.depth != level {
            return Err(Error::refused(
                "a transaction is already open on this connection; use `savepoint`",
            ));
        }
        if level == 0 {
            self.command(if read_only {
                "BEGIN"
            } else {
                "BEGIN IMMEDIATE"
            })?;
            self.read_only = read_only;
            self.outcome.watch(true);
        } else {
            self.command("SAVEPOINT pinjam")?;
        }
        self.depth = level + 1;
        Ok(())
    }

    /// If the commit fails, the transaction is rolled back.
    fn commit(&mut self, level: usize) -> Result<(), Error> {
        // A savepoint that is still open was leaked, and must not be kept.
        self.undo(level + 1)?;
        let committed = self.command(if level == 0 {
            "COMMIT"
        } else {
            "RELEASE pinjam"
        });
        match committed {
            Ok(()) => self.set_depth(level),
            Err(_) => _ = self.undo(level),
        }
        committed
    }

    /// Fails if the transaction had ended before, unless that has the same result as a rollback.
    fn roll_back(&mut self, level: usize) -> Result<(), Error> {
        let status = if self.depth > level {
            self.status()
        } else {
            Status::Open
        };
        self.undo(level)?;
        if (level, status) != (0, Status::RolledBack) {
            status.check()?;
        }
        Ok(())
    }

    /// Rolls back the transaction at `level`, if there is one, and those inside it.
    fn undo(&mut self, level: usize) -> Result<(), Error> {
        while self.depth > level {
            if self.depth == 1 {
                self.end_transaction()?;
            } else {
                if self.status() == Status::Open {
                    let undone = self.uninterrupted("ROLLBACK TO pinjam; RELEASE pinjam");
                    undone.inspect_err(|_| self.abort())?;
                }
                self.depth -= 1;
            }
        }
        Ok(())
    }

    /// Rolls back the whole transaction, and has each later call in it fail.
    pub(super) fn abort(&self) {
        self.outcome.end(Ending::RolledBack);
        // If this fails, the commit hook still keeps the transaction from being committed.
        let _ = self.uninterrupted("ROLLBACK");
    }

    /// Rolls back any transaction, also one that was begun in the borrower's SQL.
    pub(crate) fn end_transaction(&mut self) -> rusqlite::Result<()> {
        if self.is_in_transaction() {
            (self.uninterrupted("ROLLBACK")).inspect_err(|_| self.abort())?;
        }
        self.set_depth(0);
        self.control.release_write_lock();
        Ok(())
    }

    fn set_depth(&mut self, depth: usize) {
        self.depth = depth;
        if depth == 0 {
            self.outcome.watch(false);
            self.control.take_unread_writes();
        }
    }

    fn command(&self, sql: &str) -> Result<(), Error> {
        self.cached(sql, |statement| statement.execute(()).map(drop))
    }

    /// Runs a rollback even in a cancelled call. A cancel sends one interrupt, which may hit the
    /// first attempt.
    fn uninterrupted(&self, sql: &str) -> rusqlite::Result<()> {
        let attempt = || self.driver.execute_batch(sql);
        control::with_current(None, || attempt().or_else(|_| attempt()))
    }
}

/// A transaction inside one closure. It derefs to its [`Session`], and rolls back when dropped.
#[derive(Debug)]
#[must_use = "a transaction rolls back when it is dropped"]
pub struct SessionTransaction<'a> {
    session: &'a mut Session,
    level: usize,
}

impl<'a> SessionTransaction<'a> {
    pub(super) fn begin(session: &'a mut Session, read_only: bool) -> Result<Self, Error> {
        let level = session.depth;
        session.begin(level, read_only)?;
        Ok(Self { session, level })
    }

    /// Keeps what the transaction did.
    ///
    /// # Errors
    ///
    /// If SQLite refuses, or the transaction is already over. Nothing is then kept, unless the
    /// error is [`TransactionEnded`](crate::ErrorKind::TransactionEnded).
    pub fn commit(self) -> Result<(), Error> {
        self.session.commit(self.level)
    }

    /// Undoes what the transaction did.
    ///
    /// # Errors
    ///
    /// If SQLite refuses, or a `COMMIT` in the SQL has ended the transaction.
    pub fn rollback(self) -> Result<(), Error> {
        self.session.roll_back(self.level)
    }
}

impl Deref for SessionTransaction<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session
    }
}

impl DerefMut for SessionTransaction<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        self.session
    }
}

impl Drop for SessionTransaction<'_> {
    fn drop(&mut self) {
        let _ = self.session.undo(self.level);
    }
}
