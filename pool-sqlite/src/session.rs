//! A connection in the hands of one thread: its statements and its transactions.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use pool_core::Returned;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, Params, Row, Rows, Statement, TransactionState};

use crate::control::Control;
use crate::watch::Watch;
use crate::writers::{Intent, Writers};
use crate::{Error, ErrorKind, Site};

const CACHED_STATEMENTS: usize = 128;

/// What the closure of [`run`](crate::Query::run) gets: a connection, with calls that block.
///
/// Its own methods cache their statements, and queue before they write. It derefs to the driver's
/// connection for all else.
///
/// # Errors
///
/// Each method that runs SQL fails if SQLite refuses, if the turn to write does not come within
/// `acquire_timeout`, if its transaction is already over, or if it writes in a read transaction.
pub struct Session {
    driver: rusqlite::Connection,
    pub(crate) control: Arc<Control>,
    watch: Watch,
    /// Whether the pool replaces a connection that a borrower changed.
    resets: bool,
    /// How many of our transactions are open, one inside another, and what the outermost is for.
    depth: usize,
    intent: Intent,
    /// Whether this borrower has had the driver's connection.
    exposed: Cell<bool>,
    /// Whether a closure panicked, or a statement was never finished.
    spoiled: bool,
}

#[allow(clippy::missing_errors_doc, reason = "the type's page has them")]
impl Session {
    /// Runs one statement, and gives the number of rows that it changed.
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<u64, Error> {
        let before = self.driver.total_changes();
        self.cached(sql, |statement| drain(statement.query(params)?))?;
        // After any other kind of statement, `changes` still tells of the last one that had some.
        let changed = self.driver.total_changes() != before;
        Ok(if changed { self.driver.changes() } else { 0 })
    }

    /// Runs one statement, and gives what `map` makes of each row.
    pub fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        self.cached(sql, |statement| statement.query_map(params, map)?.collect())
    }

    /// Runs one statement that must give exactly one row.
    pub fn query_one<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        self.cached(sql, |statement| statement.query_one(params, map))
    }

    /// Runs one statement that must give one row or none.
    pub fn query_opt<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        self.cached(sql, |statement| {
            rusqlite::OptionalExtension::optional(statement.query_one(params, map))
        })
    }

    /// Runs statements that are separated by semicolons, up to the first that fails.
    pub fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        let mut batch = Batch::new(&self.driver, sql);
        while let Some(mut statement) = batch.next()? {
            self.step(&mut statement, |statement| drain(statement.query(())?))?;
        }
        Ok(())
    }

    /// Waits for the turn to write, and begins a transaction. Inside another it is a savepoint.
    pub fn transaction(&mut self) -> Result<SessionTransaction<'_>, Error> {
        self.guarded(Intent::Write)
    }

    /// Begins a transaction that only reads, from one snapshot, beside any writer.
    pub fn read_transaction(&mut self) -> Result<SessionTransaction<'_>, Error> {
        self.guarded(Intent::Read)
    }

    /// The driver's connection, for a migration tool or to set a hook. The pool cannot see what is
    /// done with it, so it replaces the connection after this loan, unless this is `setup`.
    pub fn driver_mut(&mut self) -> &mut rusqlite::Connection {
        self.watch.mark();
        self.exposed.set(true);
        &mut self.driver
    }
}

/// Statements.
impl Session {
    pub(crate) fn new(
        mut driver: rusqlite::Connection,
        writers: Arc<Writers>,
        resets: bool,
    ) -> rusqlite::Result<Self> {
        driver.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Self {
            control: Control::install(&mut driver, writers)?,
            watch: Watch::install(&mut driver)?,
            driver,
            resets,
            depth: 0,
            intent: Intent::Read,
            exposed: Cell::new(false),
            spoiled: false,
        })
    }

    /// Every call on a connection goes through here.
    #[inline]
    pub(crate) fn call<T>(
        &mut self,
        site: Site,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _entered = self.control.enter(site);
        self.roll_back_abandoned()?;
        let spoiled = std::mem::replace(&mut self.spoiled, true);
        let result = work(self);
        self.spoiled = spoiled;
        self.release_turn_if_done();
        result
    }

    #[inline]
    fn cached<T>(
        &self,
        sql: &str,
        run: impl FnOnce(&mut Statement<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let mut statement = self.driver.prepare_cached(sql)?;
        self.step(&mut statement, run)
    }

    #[inline]
    fn step<T>(
        &self,
        statement: &mut Statement<'_>,
        run: impl FnOnce(&mut Statement<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        self.control.refuse_if_cancelled()?;
        self.refuse_if_rolled_back()?;
        if !statement.readonly() {
            if self.depth > 0 && self.intent == Intent::Read {
                let text = "a read transaction cannot write; use `begin` or `transaction`";
                return Err(Error::new(ErrorKind::Refused, text));
            }
            // One who got SQLite's lock through the driver is what the turn's holder waits for.
            if !self.control.has_turn()
                && self.driver.transaction_state(None::<&str>)? != TransactionState::Write
            {
                self.control.take_turn()?;
            }
        }
        let result = run(statement);
        self.control.set_waited(Duration::ZERO);
        self.release_turn_if_done();
        Ok(result?)
    }

    /// Otherwise the rest of a transaction would be committed one statement at a time.
    #[inline]
    pub(crate) fn refuse_if_rolled_back(&self) -> Result<(), Error> {
        if self.depth > 0 && (self.driver.is_autocommit() || self.control.has_abandoned()) {
            let text =
                "the transaction is over: an earlier statement ended it, failed or was cancelled";
            return Err(Error::new(ErrorKind::RolledBack, text));
        }
        Ok(())
    }

    #[inline]
    fn release_turn_if_done(&self) {
        if self.control.has_turn() && self.driver.is_autocommit() {
            self.control.release_turn();
        }
    }
}

/// Transactions. Level 0 is SQLite's transaction, and those above it are savepoints.
impl Session {
    fn guarded(&mut self, intent: Intent) -> Result<SessionTransaction<'_>, Error> {
        let level = self.depth;
        self.begin(level, intent)?;
        Ok(SessionTransaction {
            session: self,
            level,
        })
    }

    /// A savepoint has the intent of its transaction, whatever is given here.
    pub(crate) fn begin(&mut self, level: usize, intent: Intent) -> Result<(), Error> {
        if self.depth != level {
            let text = "a transaction is already open on this connection; use `savepoint`";
            return Err(Error::new(ErrorKind::Refused, text));
        }
        self.command(match (level, intent) {
            (0, Intent::Read) => "BEGIN",
            (0, Intent::Write) => "BEGIN IMMEDIATE",
            _ => "SAVEPOINT pinjam",
        })?;
        if level == 0 {
            self.intent = intent;
        }
        self.depth = level + 1;
        Ok(())
    }

    pub(crate) fn commit(&mut self, level: usize) -> Result<(), Error> {
        self.roll_back(level + 1)?;
        self.command(if level == 0 {
            "COMMIT"
        } else {
            "RELEASE pinjam"
        })?;
        self.depth = level;
        Ok(())
    }

    fn command(&self, sql: &str) -> Result<(), Error> {
        self.cached(sql, |statement| statement.execute(()).map(drop))
    }

    /// Undoes the transaction at `level`, if there is one, and those inside it. If that fails it
    /// stays due, so that nothing more runs in it.
    pub(crate) fn roll_back(&mut self, level: usize) -> Result<(), Error> {
        while self.depth > level {
            if !self.driver.is_autocommit() {
                let sql = match self.depth {
                    1 => "ROLLBACK",
                    _ => "ROLLBACK TO pinjam; RELEASE pinjam",
                };
                (self.driver.execute_batch(sql)).inspect_err(|_| self.control.abandon(level))?;
            }
            self.depth -= 1;
        }
        self.release_turn_if_done();
        Ok(())
    }

    #[inline]
    fn roll_back_abandoned(&mut self) -> Result<(), Error> {
        if !self.control.has_abandoned() {
            return Ok(());
        }
        self.roll_back(self.control.take_abandoned())
    }

    #[inline]
    pub(crate) fn is_left_in_transaction(&self) -> bool {
        !self.driver.is_autocommit() && !self.control.has_abandoned()
    }
}

/// Between borrowers.
impl Session {
    pub(crate) fn take_baseline(&mut self) {
        let is_wal = |row: &Row<'_>| Ok(row.get::<_, String>(0)? == "wal");
        let is_wal = self.driver.pragma_query_value(None, "journal_mode", is_wal);
        self.control.start_queueing(is_wal.unwrap_or(false));
        self.watch.take_baseline(&self.driver);
        self.undo_exposure();
    }

    #[inline]
    pub(crate) fn on_return(&mut self) -> Returned {
        self.control.set_waited(Duration::ZERO);
        if self.exposed.get() {
            self.undo_exposure();
        }
        if self.spoiled || (self.resets && self.watch.saw_change()) {
            Returned::Broken
        } else if self.depth > 0 || self.control.has_turn() || !self.driver.is_autocommit() {
            Returned::NeedsReset
        } else {
            Returned::Clean
        }
    }

    /// Only with the driver's connection can one forget a statement or set a busy timeout.
    fn undo_exposure(&mut self) {
        self.exposed.set(false);
        self.spoiled |= self.driver.is_busy() || Control::handle_busy(&mut self.driver).is_err();
    }

    pub(crate) fn reset(&mut self) -> Result<(), Error> {
        self.end_transaction()?;
        match self.on_return() {
            Returned::Clean => Ok(()),
            _ => Err(Error::other("a cancelled call changed its connection")),
        }
    }

    fn end_transaction(&mut self) -> rusqlite::Result<()> {
        if !self.driver.is_autocommit() {
            self.driver.execute_batch("ROLLBACK")?;
        }
        self.depth = 0;
        self.control.take_abandoned();
        self.control.release_turn();
        Ok(())
    }
}

/// SQLite will not close a connection that has a forgotten statement, so closing is not enough.
impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.end_transaction();
        self.control.release_turn();
    }
}

impl Deref for Session {
    type Target = rusqlite::Connection;

    fn deref(&self) -> &rusqlite::Connection {
        self.exposed.set(true);
        &self.driver
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.driver).finish()
    }
}

fn drain(mut rows: Rows<'_>) -> rusqlite::Result<()> {
    while rows.next()?.is_some() {}
    Ok(())
}

/// A transaction inside one closure. It derefs to its [`Session`], and rolls back when dropped.
#[derive(Debug)]
#[must_use = "a transaction rolls back when it is dropped"]
pub struct SessionTransaction<'a> {
    session: &'a mut Session,
    level: usize,
}

impl SessionTransaction<'_> {
    /// Keeps what the transaction did.
    ///
    /// # Errors
    ///
    /// If SQLite refuses, or has already rolled it back. Nothing is then kept.
    pub fn commit(self) -> Result<(), Error> {
        self.session.commit(self.level)
    }

    /// Undoes what the transaction did.
    ///
    /// # Errors
    ///
    /// If SQLite refuses.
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
        let _ = self.session.roll_back(self.level);
    }
}
