//! The pool's hooks, and how a connection is opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use pool_core::adapter::WorkerPool;
use pool_core::blocking::Connector;
use pool_core::{ConfigError, Lend, Returned, Settings};
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior};

use crate::config::Mode;
use crate::session::{Checkpoints, WAL_SIZE_LIMIT, attach_scratch};
use crate::write_lock::WriteLock;
use crate::{Connection, Error, Session, Sqlite, pragma, url};

/// What the connections of one pool share.
pub(crate) struct Database {
    /// What SQLite is told to open.
    uri: PathBuf,
    mode: Mode,
    pub settings: Settings,
    pub write_lock: Arc<WriteLock>,
    pub workers: Arc<WorkerPool>,
    pub checkpoints: Arc<Checkpoints>,
    /// A database in memory vanishes with its last connection, so this one is never lent or closed.
    keep_alive: Mutex<Option<rusqlite::Connection>>,
}

impl Lend for Sqlite {
    type Resource = Connection;
    type Error = Error;

    const DETECTS_BROKEN: bool = true;
    const RESET_HOOK_WAITS: bool = true;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        let immutable = self.parameters.iter().any(|(key, _)| *key == "immutable");
        let read_only = settings.read_only || immutable;
        self.database = Some(Arc::new(Database {
            uri: self.uri()?,
            mode: if read_only { Mode::ReadOnly } else { self.mode },
            settings: settings.clone(),
            write_lock: Arc::new(WriteLock::new(settings)),
            workers: Arc::default(),
            checkpoints: Arc::default(),
            keep_alive: Mutex::default(),
        }));
        Ok(())
    }

    fn on_ready(&self, connection: &mut Connection) {
        if let Ok(database) = self.database() {
            connection
                .wait_until_idle()
                .take_baseline(&database.checkpoints);
        }
    }

    fn in_transaction(&self, connection: &Connection) -> bool {
        connection.peek(Session::is_in_transaction) == Some(true)
    }

    fn on_return(&self, connection: &mut Connection) -> Returned {
        connection.state.end_loan();
        (connection.idle_session()).map_or(Returned::NeedsReset, Session::on_return)
    }

    fn is_permanent(&self, error: &Error) -> bool {
        use ErrorCode::{CannotOpen, DatabaseCorrupt, NotADatabase, ReadOnly, Unknown};
        let code = error.code();
        matches!(
            code,
            Some(CannotOpen | DatabaseCorrupt | NotADatabase | ReadOnly | Unknown)
        )
    }

    fn address(&self, _: Option<&Connection>) -> Option<String> {
        Some(self.name().display().to_string())
    }
}

impl Connector for Sqlite {
    fn connect(&self) -> Result<Connection, Error> {
        let database = self.database()?;
        let opened = self.open(database);
        let session = opened.map_err(|error| Error::opening(self.name().into(), error))?;
        Ok(Connection::new(session, database, self.name()))
    }

    fn abort_work(&self, connection: &mut Connection) -> Result<(), Error> {
        Ok(connection.wait_until_idle().end_transaction()?)
    }

    fn reset(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.wait_until_idle().reset()
    }

    fn close(&self, mut connection: Connection) {
        connection.wait_until_idle();
    }
}

impl Sqlite {
    pub(crate) fn database(&self) -> Result<&Database, Error> {
        let unconfigured = || Error::other("`Sqlite` works only after its `Lend::configure`");
        self.database.as_deref().ok_or_else(unconfigured)
    }

    pub(crate) fn name(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new(":memory:"))
    }

    fn uri(&self) -> Result<PathBuf, ConfigError> {
        const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b'&');
        static IN_MEMORY: AtomicU64 = AtomicU64::new(0);

        let Some(path) = &self.path else {
            // The leading slash is what makes connections share it.
            let number = IN_MEMORY.fetch_add(1, Relaxed);
            return Ok(format!("file:/pinjam-{number}?vfs=memdb").into());
        };
        url::check_path(path)?;
        // Absolute, so that a change of directory cannot split the pool over two files.
        let path = std::path::absolute(path)
            .map_err(|why| ConfigError::new(format!("cannot use {path:?} for SQLite: {why}")))?;
        if self.parameters.is_empty() {
            return Ok(path);
        }
        let encode = |bytes| percent_encode(bytes, RESERVED);
        let parameters = self.parameters.iter();
        let query: Vec<_> = parameters
            .map(|(key, value)| format!("{key}={}", encode(value.as_bytes())))
            .collect();
        let path = encode(path.as_os_str().as_encoded_bytes());
        Ok(format!("file:{path}?{}", query.join("&")).into())
    }

    fn open(&self, database: &Database) -> rusqlite::Result<Session> {
        let access = match database.mode {
            Mode::ReadOnly => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Mode::ReadWrite => OpenFlags::SQLITE_OPEN_READ_WRITE,
            Mode::Create => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        };
        let flags = access | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let open = || rusqlite::Connection::open_with_flags(&database.uri, flags);

        let mut driver = open()?;
        if self.path.is_none()
            && let keep_alive @ None = &mut *database.keep_alive.lock()
        {
            *keep_alive = Some(open()?);
        }
        for (name, value) in &self.pragmas {
            pragma::set_checked(&driver, name, value)?;
        }
        let set_default = |name, value| {
            if self.pragmas.iter().any(|(given, _)| given == name) {
                return Ok(());
            }
            pragma::set(&driver, name, value)
        };
        set_default("foreign_keys", "on")?;
        if database.mode != Mode::ReadOnly {
            if self.path.is_some() {
                set_default("journal_mode", "wal")?;
                set_default("journal_size_limit", WAL_SIZE_LIMIT)?;
            }
            let query_only: bool =
                driver.pragma_query_value(None, "query_only", |row| row.get(0))?;
            if database.settings.reset && !query_only {
                attach_scratch(&driver)?;
            }
            // A deferred transaction that reads and then writes fails at once if another wrote.
            driver.set_transaction_behavior(TransactionBehavior::Immediate);
        }
        Session::new(driver, self, database)
    }
}
