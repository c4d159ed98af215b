//! A connection in the hands of one thread: its statements and its transactions.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use pool_core::Returned;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, CachedStatement, Params, Row, Rows, Statement, ToSql, TransactionState};

use crate::authorizer::Authorizer;
use crate::baseline::{self, Fingerprint};
use crate::connector::Database;
use crate::control::Control;
use crate::outcome::{Outcome, Status};
use crate::wal::{Checkpoints, Wal};
use crate::writers::Intent;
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
    authorizer: Authorizer,
    outcome: Outcome,
    /// The connection as `setup` left it.
    baseline: Option<Fingerprint>,
    wal: Option<Wal>,
    /// The user's `busy_timeout`, which takes the place of our busy handler.
    busy_timeout: Option<Duration>,
    /// Whether the pool replaces a connection that a borrower changed.
    resets: bool,
    /// How many of our transactions are open, one inside another, and what the outermost is for.
    depth: usize,
    intent: Intent,
    usage: Usage,
    /// Whether a closure panicked, or a statement was never finished.
    spoiled: bool,
}

/// What the current borrower has done.
#[derive(Default)]
struct Usage {
    /// Ran a statement that has no effect other than on the connection.
    setting: Cell<bool>,
    /// Ran any other statement, apart from transaction control.
    work: Cell<bool>,
    wrote: Cell<bool>,
    /// Had a statement of the driver's, and so may have run anything, or left it unfinished.
    raw_statement: Cell<bool>,
    /// Had the driver's connection.
    driver: Cell<bool>,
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
        while let Some(mut statement) = self.compile(|| batch.next())? {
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
        self.authorizer.set_changed(true);
        self.expose();
        &mut self.driver
    }
}

/// The driver's most used calls. They behave as they do through `Deref`, but here the pool can see
/// what they do, so it need not inspect the connection after the loan.
#[allow(clippy::missing_errors_doc, reason = "they are the driver's")]
impl Session {
    /// The driver's [`prepare`](rusqlite::Connection::prepare).
    pub fn prepare(&self, sql: &str) -> rusqlite::Result<Statement<'_>> {
        self.lend_statement();
        self.driver.prepare(sql)
    }

    /// The driver's [`prepare_cached`](rusqlite::Connection::prepare_cached).
    pub fn prepare_cached(&self, sql: &str) -> rusqlite::Result<CachedStatement<'_>> {
        self.lend_statement();
        self.driver.prepare_cached(sql)
    }

    /// The driver's [`query_row`](rusqlite::Connection::query_row).
    pub fn query_row<T, P: Params, F: FnOnce(&Row<'_>) -> rusqlite::Result<T>>(
        &self,
        sql: &str,
        params: P,
        map: F,
    ) -> rusqlite::Result<T> {
        self.prepare(sql)?.query_row(params, map)
    }

    /// The driver's [`execute_batch`](rusqlite::Connection::execute_batch).
    pub fn execute_batch(&self, sql: &str) -> rusqlite::Result<()> {
        let mut batch = Batch::new(&self.driver, sql);
        self.authorizer.start_statement();
        while let Some(mut statement) = batch.next()? {
            self.record(&statement);
            statement.raw_query().next()?;
            self.authorizer.start_statement();
        }
        Ok(())
    }

    /// The driver's [`pragma_update`](rusqlite::Connection::pragma_update).
    pub fn pragma_update<V: ToSql>(
        &self,
        schema: Option<&str>,
        name: &str,
        value: V,
    ) -> rusqlite::Result<()> {
        self.authorizer.start_statement();
        self.driver.pragma_update(schema, name, value)?;
        let usage = &self.usage;
        (if self.authorizer.saw_setting() {
            &usage.setting
        } else {
            &usage.work
        })
        .set(true);
        Ok(())
    }

    /// The id of the row that this borrower inserted last, or 0.
    pub fn last_insert_rowid(&self) -> i64 {
        self.driver.last_insert_rowid()
    }
}

/// Statements.
impl Session {
    pub(crate) fn new(
        mut driver: rusqlite::Connection,
        database: &Database,
        keeps_busy_timeout: bool,
    ) -> rusqlite::Result<Self> {
        driver.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        let millis: u32 = driver.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
        let control = Control::install(&mut driver, Arc::clone(&database.writers))?;
        Ok(Self {
            authorizer: Authorizer::install(&mut driver, database.in_memory)?,
            outcome: Outcome::install(&mut driver, Arc::clone(&control))?,
            control,
            driver,
            baseline: None,
            wal: None,
            busy_timeout: keeps_busy_timeout.then(|| Duration::from_millis(millis.into())),
            resets: database.reset,
            depth: 0,
            intent: Intent::Read,
            usage: Usage::default(),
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
        let changes = self.driver.total_changes();
        let result = work(self);
        // The transaction must not be committed with only a part of a cancelled call's writes.
        if self.control.is_cancelled() && self.depth > 0 && self.driver.total_changes() != changes {
            let _ = self.driver.execute_batch("ROLLBACK");
            if self.outcome.get() == Status::Open {
                self.outcome.set(Status::RolledBack);
            }
        }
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
        let mut statement = self.compile(|| self.driver.prepare_cached(sql))?;
        self.step(&mut statement, run)
    }

    fn compile<T>(&self, prepare: impl FnOnce() -> rusqlite::Result<T>) -> Result<T, Error> {
        self.authorizer.start_statement();
        prepare().map_err(|error| self.explain(error))
    }

    fn explain(&self, error: rusqlite::Error) -> Error {
        if !self.authorizer.denied_file() {
            return error.into();
        }
        let text = "a database in memory would keep that file in memory too; for a real file, \
                    write its name as a literal URI with a VFS, such as \
                    'file:backup.db?vfs=unix' (`win32` on Windows)";
        Error::new(ErrorKind::Refused, text)
    }

    /// Notes the kind of a statement that has just been compiled.
    fn record(&self, statement: &Statement<'_>) {
        if self.authorizer.saw_setting() {
            self.usage.setting.set(true);
        } else if !statement.readonly() || statement.column_count() > 0 {
            self.usage.work.set(true);
        }
        if !statement.readonly() {
            self.usage.wrote.set(true);
        }
    }

    /// Forgets the statements of a `validate` hook, which would count as the borrower's.
    pub(crate) fn start_only_call(&mut self) {
        self.usage.setting.set(false);
        self.usage.work.set(false);
    }

    /// Whether all that this borrower did will be undone when it returns the connection.
    pub(crate) fn only_changed_connection(&self) -> bool {
        let usage = &self.usage;
        self.resets && usage.setting.get() && !usage.work.get()
    }

    fn lend_statement(&self) {
        self.usage.raw_statement.set(true);
        self.usage.work.set(true);
    }

    fn expose(&self) {
        self.lend_statement();
        self.usage.driver.set(true);
    }

    #[inline]
    fn step<T>(
        &self,
        statement: &mut Statement<'_>,
        run: impl FnOnce(&mut Statement<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        self.control.refuse_if_cancelled()?;
        self.refuse_if_ended()?;
        self.record(statement);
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
        if self.depth > 0 && result.is_err() {
            // The hooks cannot be relied on here, as a commit can fail after its hook has run.
            let is_over = self.driver.is_autocommit();
            self.outcome.set(if is_over {
                Status::RolledBack
            } else {
                Status::Open
            });
        }
        self.control.set_waited(Duration::ZERO);
        self.release_turn_if_done();
        result.map_err(|error| self.explain(error))
    }

    /// Otherwise the rest of a transaction would be committed one statement at a time.
    #[inline]
    pub(crate) fn refuse_if_ended(&self) -> Result<(), Error> {
        if self.depth == 0 {
            return Ok(());
        }
        self.refuse_if_committed()?;
        if !self.is_open() || self.control.has_abandoned() {
            let text = "the transaction was rolled back by an earlier statement, which said so, \
                        failed or was cancelled";
            return Err(Error::new(ErrorKind::RolledBack, text));
        }
        Ok(())
    }

    fn refuse_if_committed(&self) -> Result<(), Error> {
        let text = match self.outcome.get() {
            Status::Committed => {
                "a COMMIT in the SQL ended the transaction, so what it did until then is kept"
            }
            Status::Open if self.driver.is_autocommit() && !self.outcome.has_commit_hook() => {
                "a statement ended the transaction, so what it did until then may be kept"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::TransactionEnded, text))
    }

    fn is_open(&self) -> bool {
        self.outcome.get() == Status::Open && !self.driver.is_autocommit()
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
            self.outcome.set(Status::Open);
        }
        self.depth = level + 1;
        Ok(())
    }

    pub(crate) fn commit(&mut self, level: usize) -> Result<(), Error> {
        self.undo(level + 1)?;
        self.command(if level == 0 {
            "COMMIT"
        } else {
            "RELEASE pinjam"
        })?;
        self.set_depth(level);
        Ok(())
    }

    fn set_depth(&mut self, depth: usize) {
        self.depth = depth;
        if depth == 0 {
            self.outcome.set(Status::Idle);
        }
    }

    pub(crate) fn roll_back(&mut self, level: usize) -> Result<(), Error> {
        let nothing_is_kept = self.refuse_if_committed();
        self.undo(level).and(nothing_is_kept)
    }

    fn command(&self, sql: &str) -> Result<(), Error> {
        self.cached(sql, |statement| statement.execute(()).map(drop))
    }

    /// Undoes the transaction at `level`, if there is one, and those inside it. If that fails it
    /// stays due, so that nothing more runs in it.
    fn undo(&mut self, level: usize) -> Result<(), Error> {
        while self.depth > level {
            if self.is_open() || (self.depth == 1 && !self.driver.is_autocommit()) {
                let sql = match self.depth {
                    1 => "ROLLBACK",
                    _ => "ROLLBACK TO pinjam; RELEASE pinjam",
                };
                (self.driver.execute_batch(sql)).inspect_err(|_| self.control.abandon(level))?;
            }
            self.set_depth(self.depth - 1);
        }
        self.release_turn_if_done();
        Ok(())
    }

    #[inline]
    fn roll_back_abandoned(&mut self) -> Result<(), Error> {
        if !self.control.has_abandoned() {
            return Ok(());
        }
        self.undo(self.control.take_abandoned())
    }

    #[inline]
    pub(crate) fn is_left_in_transaction(&self) -> bool {
        !self.driver.is_autocommit() && !self.control.has_abandoned()
    }
}

/// Between borrowers.
impl Session {
    pub(crate) fn take_baseline(&mut self, checkpoints: &Arc<Checkpoints>) {
        let is_wal = |row: &Row<'_>| Ok(row.get::<_, String>(0)? == "wal");
        let is_wal = self.driver.pragma_query_value(None, "journal_mode", is_wal) == Ok(true);
        self.control.start_queueing(is_wal);
        self.wal = Wal::of(&self.driver, checkpoints).filter(|_| is_wal);
        // Only the commit hook stops a short statement of a cancelled call cheaply.
        if !self.outcome.has_commit_hook() {
            self.spoiled |= (self.control.check_for_cancel_every(1, &mut self.driver)).is_err();
        }
        self.spoiled |= self.driver.is_busy() || self.restore_busy_handler().is_err();
        // A borrower could run one of `setup`'s statements again without compiling it.
        self.driver.flush_prepared_statement_cache();
        if self.resets {
            // This fails only if `setup` has forbidden writes, and then no borrower inserts.
            let _ = baseline::reset_counters(&self.driver);
            self.baseline = Fingerprint::baseline(&self.driver).ok();
        }
        self.authorizer.set_changed(false);
        self.usage = Usage::default();
    }

    pub(crate) fn on_return(&mut self) -> Returned {
        self.control.set_waited(Duration::ZERO);
        let usage = std::mem::take(&mut self.usage);
        // Only a statement of the driver's can be forgotten half-way.
        self.spoiled |= usage.raw_statement.get() && self.driver.is_busy();
        self.spoiled |= self.resets && self.authorizer.saw_change();
        if usage.driver.get() && !self.spoiled {
            self.spoiled = self.restore_busy_handler().is_err() || self.differs_from_baseline();
        }
        if let Some(wal) = &self.wal
            && (usage.wrote.get() || usage.raw_statement.get())
        {
            wal.after_write();
        }

        if self.spoiled {
            Returned::Broken
        } else if self.depth > 0
            || self.control.has_turn()
            || !self.driver.is_autocommit()
            || self.wal.as_ref().is_some_and(Wal::needs_checkpoint)
        {
            Returned::NeedsReset
        } else {
            self.reset_counters()
                .map_or(Returned::Broken, |()| Returned::Clean)
        }
    }

    pub(crate) fn reset(&mut self) -> Result<(), Error> {
        self.end_transaction()?;
        // A cancelled call may have been running when the loan came back.
        if let Returned::Broken = self.on_return() {
            return Err(Error::other("a cancelled call changed its connection"));
        }
        if let Some(wal) = self.wal.as_mut().filter(|wal| wal.needs_checkpoint()) {
            // Outside a call our handler does not wait, so the checkpoint holds nobody up.
            Control::handle_busy(&mut self.driver)?;
            wal.checkpoint(&self.driver);
            self.restore_busy_handler()?;
        }
        Ok(self.reset_counters()?)
    }

    fn differs_from_baseline(&self) -> bool {
        self.resets
            && (self.baseline.is_none() || Fingerprint::of(&self.driver).ok() != self.baseline)
    }

    fn reset_counters(&self) -> rusqlite::Result<()> {
        if self.resets {
            baseline::reset_counters(&self.driver)
        } else {
            Ok(())
        }
    }

    fn restore_busy_handler(&mut self) -> rusqlite::Result<()> {
        match self.busy_timeout {
            Some(timeout) => self.driver.busy_timeout(timeout),
            None => Control::handle_busy(&mut self.driver),
        }
    }

    pub(crate) fn end_transaction(&mut self) -> rusqlite::Result<()> {
        if !self.driver.is_autocommit() {
            self.driver.execute_batch("ROLLBACK")?;
        }
        self.set_depth(0);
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
        self.expose();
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
    /// If SQLite refuses, or the transaction is already over. Nothing is then kept, unless the
    /// error is [`TransactionEnded`](ErrorKind::TransactionEnded).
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
        let _ = self.session.undo(self.level);
    }
}
