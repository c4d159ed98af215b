//! Which database to open, and how.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::connector::Database;

/// The connector for SQLite. Its pools are [blocking ones](pool_core::blocking::Pool), which tasks
/// can use too.
///
/// By default a missing file is created, the journal is a write-ahead log, and foreign keys are
/// enforced.
///
/// ```
/// use pinjam::sqlite::Sqlite;
///
/// let parsed: Sqlite = "sqlite://data/app.db?mode=rw".parse()?;
/// let built = Sqlite::file("data/app.db").must_exist().pragma("synchronous", "normal");
/// # Ok::<(), pinjam::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Sqlite {
    /// `None` for a database in memory.
    pub(crate) path: Option<PathBuf>,
    pub(crate) mode: Mode,
    /// Parameters of SQLite's own URI.
    pub(crate) parameters: Vec<(&'static str, String)>,
    pub(crate) pragmas: Vec<(String, String)>,
    /// Set when a pool takes this connector.
    pub(crate) database: Option<Arc<Database>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    ReadOnly,
    ReadWrite,
    Create,
}

impl Sqlite {
    /// The database in a file. The path is taken as it is, never as a URL.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self {
            path: Some(path.into()),
            ..Self::memory()
        }
    }

    /// A database in memory, which all of one pool's connections share and which lasts as long as
    /// that pool.
    pub fn memory() -> Self {
        Self {
            path: None,
            mode: Mode::Create,
            parameters: Vec::new(),
            pragmas: Vec::new(),
            database: None,
        }
    }

    /// Makes a missing file an error, like `mode=rw` in a URL.
    #[must_use]
    pub fn must_exist(mut self) -> Self {
        self.mode = self.mode.min(Mode::ReadWrite);
        self
    }

    /// Sets a pragma on every connection. These run in the order given, before the defaults, and
    /// replace a default of the same name. The connect fails if SQLite does not know the name, or
    /// if the pragma does not read back as it was asked for.
    #[must_use]
    pub fn pragma(mut self, name: &str, value: impl ToString) -> Self {
        let name = name.trim().to_ascii_lowercase();
        self.pragmas.push((name, value.to_string()));
        self
    }
}

/// The pragmas' values are left out, as one may be an encryption key.
impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pragmas: Vec<_> = self.pragmas.iter().map(|(name, _)| name).collect();
        f.debug_struct("Sqlite")
            .field("path", &self.name())
            .field("mode", &self.mode)
            .field("parameters", &self.parameters)
            .field("pragmas", &pragmas)
            .finish()
    }
}

pool_core::deserialize_from_str!(Sqlite, "a SQLite URL or path");
