//! A connection in the hands of one thread, and the statements that it runs.
//!
//! `transaction` has its transactions, and `reset` what happens to it between borrowers.

mod authorizer;
mod baseline;
mod outcome;
mod reset;
mod transaction;
mod wal;

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{
    Batch, CachedStatement, Params, Row, Rows, Statement, ToSql, TransactionState, ffi,
};

use self::authorizer::Authorizer;
use self::baseline::Fingerprint;
pub(crate) use self::baseline::attach_scratch;
use self::outcome::Outcome;
pub use self::transaction::SessionTransaction;
use self::wal::Wal;
pub(crate) use self::wal::{Checkpoints, WAL_SIZE_LIMIT};
use crate::connector::Database;
use crate::control::{self, Call, Control};
use crate::error::failure;
use crate::{Error, Sqlite};

const CACHED_STATEMENTS: usize = 128;

const FOREIGN_KEYS_IGNORED: &str = "SQLite ignores `PRAGMA foreign_keys` in a transaction; run it on \
    a loan, before the transaction begins";

/// How many of SQLite's instructions run between two checks for a cancel.
const CANCEL_CHECK_INTERVAL: i32 = 1000;

/// What the closure of [`run`](crate::Query::run) is given: a connection whose calls block.
///
/// Its own methods cache their statements, and wait for the write lock before they write. For
/// everything else it derefs to the driver's connection.
///
/// # Errors
///
/// Each method that runs SQL fails if SQLite refuses, if it does not get the write lock within
/// `acquire_timeout`, if its transaction is already over, or if it writes in a read transaction.
pub struct Session {
    driver: rusqlite::Connection,
    pub(crate) control: Arc<Control>,
    authorizer: Authorizer,
    outcome: Outcome,
    /// The connection as `setup` left it.
    baseline: Option<Fingerprint>,
    wal: Option<Wal>,
    /// The user's `busy_timeout` pragma, which takes the place of our busy handler.
    busy_timeout: Option<Duration>,
    /// Whether the pool replaces a connection that a borrower changed.
    resets: bool,
    /// How many of our transactions are open, each inside the one before.
    depth: usize,
    /// Whether the outermost of them only reads.
    read_only: bool,
    usage: Usage,
    /// Whether the connection must be closed, as after a panic.
    is_broken: bool,
}

/// What the current borrower has done.
#[derive(Default)]
struct Usage {
    /// Ran a statement that has no effect other than on the connection.
    setting: Cell<bool>,
    /// Ran any other statement, apart from transaction control.
    work: Cell<bool>,
    wrote: Cell<bool>,
    /// Had a statement of the driver's, and so may have left it unfinished.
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
        // After a statement such as CREATE TABLE, `changes` still gives the previous count.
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

    /// Waits for the write lock, and begins a transaction. Inside another it is a savepoint.
    pub fn transaction(&mut self) -> Result<SessionTransaction<'_>, Error> {
        SessionTransaction::begin(self, false)
    }

    /// Begins a transaction that only reads, from one snapshot, beside any writer.
    pub fn read_transaction(&mut self) -> Result<SessionTransaction<'_>, Error> {
        SessionTransaction::begin(self, true)
    }

    /// The driver's connection, for a migration tool or to set a hook. The pool cannot see what is
    /// done with it, so it replaces the connection after this loan, unless this is `setup`.
    pub fn driver_mut(&mut self) -> &mut rusqlite::Connection {
        self.authorizer.set_changed(true);
        self.expose();
        &mut self.driver
    }
}

/// The driver's most used calls. Here the pool can see what they do, so it need not inspect the
/// connection after the loan. Unlike those through `Deref`, they fail on a `foreign_keys` pragma
/// that has no effect, and `query_row` and `execute_batch` report a commit that fails.
#[allow(clippy::missing_errors_doc, reason = "they are the driver's")]
impl Session {
    /// The driver's [`prepare`](rusqlite::Connection::prepare).
    pub fn prepare(&self, sql: &str) -> rusqlite::Result<Statement<'_>> {
        self.raw_statement(|| self.driver.prepare(sql))
            .inspect(|it| self.record(it))
    }

    /// The driver's [`prepare_cached`](rusqlite::Connection::prepare_cached).
    pub fn prepare_cached(&self, sql: &str) -> rusqlite::Result<CachedStatement<'_>> {
        self.raw_statement(|| self.driver.prepare_cached(sql))
            .inspect(|it| self.record(it))
    }

    /// The driver's [`query_row`](rusqlite::Connection::query_row).
    pub fn query_row<T, P: Params, F: FnOnce(&Row<'_>) -> rusqlite::Result<T>>(
        &self,
        sql: &str,
        params: P,
        map: F,
    ) -> rusqlite::Result<T> {
        first_row(&mut self.prepare(sql)?, params, map)?.ok_or(rusqlite::Error::QueryReturnedNoRows)
    }

    /// The driver's [`execute_batch`](rusqlite::Connection::execute_batch).
    pub fn execute_batch(&self, sql: &str) -> rusqlite::Result<()> {
        let mut batch = Batch::new(&self.driver, sql);
        self.authorizer.start_statement();
        while let Some(mut statement) = batch.next()? {
            self.record(&statement);
            first_row(&mut statement, (), |_| Ok(()))?;
            self.check_foreign_keys()?;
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
        self.check_foreign_keys()?;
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

impl Session {
    pub(crate) fn new(
        mut driver: rusqlite::Connection,
        config: &Sqlite,
        database: &Database,
    ) -> rusqlite::Result<Self> {
        let mut busy_timeout = None;
        if config
            .pragmas
            .iter()
            .any(|(name, _)| name == "busy_timeout")
        {
            let millis: u32 = driver.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
            busy_timeout = Some(Duration::from_millis(millis.into()));
        }
        driver.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        driver.progress_handler(CANCEL_CHECK_INTERVAL, Some(control::is_cancelled))?;
        let write_lock = Arc::clone(&database.write_lock);
        let mut session = Self {
            control: Arc::new(Control::new(driver.get_interrupt_handle(), write_lock)),
            authorizer: Authorizer::install(&mut driver, config.path.is_none())?,
            outcome: Outcome::install(&mut driver)?,
            driver,
            baseline: None,
            wal: None,
            busy_timeout,
            resets: database.settings.reset,
            depth: 0,
            read_only: false,
            usage: Usage::default(),
            is_broken: false,
        };
        session.set_busy_handler(busy_timeout)?;
        Ok(session)
    }

    /// Every call on a connection goes through here.
    pub(crate) fn call<T>(
        &mut self,
        call: Call,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // If `work` panics, the flag stays set.
        let was_broken = std::mem::replace(&mut self.is_broken, true);
        let (changes, wrote_earlier) = (self.driver.total_changes(), self.usage.wrote.take());
        let (result, is_cancelled) =
            control::with_current(Some(call), || (work(self), control::is_cancelled()));
        self.is_broken = was_broken;
        let wrote = self.usage.wrote.get() || self.driver.total_changes() != changes;
        self.usage.wrote.set(wrote || wrote_earlier);
        // A transaction must not be committed with only a part of a cancelled call's writes.
        match (self.depth > 0 && wrote, is_cancelled) {
            (true, true) => self.abort(),
            (true, false) => self.control.note_write(),
            (false, _) => {}
        }
        self.release_write_lock_if_done();
        // If a statement is dropped before its last row, the driver ignores the failure of its commit.
        if is_cancelled && self.outcome.take_stopped_commit() {
            return result.and(Err(control::cancelled()));
        }
        result
    }

    /// Runs the user's part of a call, and refuses it if it would have no effect.
    pub(crate) fn run_checked<T>(
        &mut self,
        is_on_pool: bool,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.check_transaction()?;
        self.usage.setting.set(false);
        self.usage.work.set(false);
        let output = work(self)?;
        if is_on_pool && self.resets && self.usage.setting.get() && !self.usage.work.get() {
            return Err(Error::refused(
                "the call only changes its connection, and each call on a pool has its own, so the \
                 change would be lost; make it on a loan, in the same `run` or script as the \
                 statements that need it, or for every connection with `Sqlite::pragma` or `setup`",
            ));
        }
        Ok(output)
    }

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

    /// Runs one compiled statement, with the write lock if it needs that.
    fn step<T>(
        &self,
        statement: &mut Statement<'_>,
        run: impl FnOnce(&mut Statement<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        control::refuse_if_cancelled()?;
        self.check_transaction()?;
        self.record(statement);
        let locked = if statement.readonly() {
            Ok(())
        } else {
            self.prepare_to_write()
        };
        let result = locked.and_then(|()| run(statement).map_err(|error| self.explain(error)));
        // An error of the driver's own, such as a wrong number of rows, can follow a commit.
        if self.depth > 0 && result.as_ref().is_err_and(|error| error.code().is_some()) {
            self.outcome.after_error(self.driver.is_autocommit());
        }
        self.control.set_wait(None);
        self.release_write_lock_if_done();
        let output = result?;
        (self.check_foreign_keys()).map_err(|_| Error::refused(FOREIGN_KEYS_IGNORED))?;
        Ok(output)
    }

    /// Fails if the latest statement was a `foreign_keys` pragma that SQLite ignored. A script that
    /// went on to rebuild a table would delete the rows that refer to it.
    fn check_foreign_keys(&self) -> rusqlite::Result<()> {
        match self.authorizer.foreign_keys() {
            Some(asked)
                if self.is_in_transaction()
                    && asked != self.driver.db_config(SQLITE_DBCONFIG_ENABLE_FKEY)? =>
            {
                Err(failure(ffi::SQLITE_ERROR, FOREIGN_KEYS_IGNORED))
            }
            _ => Ok(()),
        }
    }

    fn prepare_to_write(&self) -> Result<(), Error> {
        if self.depth > 0 && self.read_only {
            return Err(Error::refused(
                "a read transaction cannot write; use `begin` or `transaction`",
            ));
        }
        // A connection that got SQLite's own lock through the driver must not queue, because the
        // holder of the write lock is waiting for it.
        if self.control.has_write_lock()
            || self.driver.transaction_state(None::<&str>)? == TransactionState::Write
        {
            return Ok(());
        }
        self.control.take_write_lock()
    }

    fn release_write_lock_if_done(&self) {
        if self.driver.is_autocommit() {
            self.control.release_write_lock();
        }
    }

    fn explain(&self, error: rusqlite::Error) -> Error {
        if !self.authorizer.denied_file() {
            return error.into();
        }
        Error::refused(
            "a database in memory would keep that file in memory too; for a real file, write its \
             name as a URI with a VFS, such as 'file:backup.db?vfs=unix' (`win32` on Windows)",
        )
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

    /// Compiles a statement that the borrower runs by itself.
    fn raw_statement<T>(
        &self,
        prepare: impl FnOnce() -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        self.usage.raw_statement.set(true);
        self.authorizer.start_statement();
        let statement = prepare()?;
        self.check_foreign_keys()?;
        Ok(statement)
    }

    /// With the driver's connection, the borrower can run anything unseen.
    fn expose(&self) {
        self.usage.raw_statement.set(true);
        self.usage.work.set(true);
        self.usage.driver.set(true);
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

/// Runs a statement up to its first row. One that writes is run to its end, as that is when SQLite
/// commits it and reports a failure.
fn first_row<T>(
    statement: &mut Statement<'_>,
    params: impl Params,
    map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Option<T>> {
    let (writes, mut rows) = (!statement.readonly(), statement.query(params)?);
    let first = rows.next()?.map(map).transpose();
    if writes {
        drain(rows)?;
    }
    first
}

fn drain(mut rows: Rows<'_>) -> rusqlite::Result<()> {
    while rows.next()?.is_some() {}
    Ok(())
}
