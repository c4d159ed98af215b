//! The one error type.

use std::error::Error as StdError;
use std::fmt;
use std::path::{Path, PathBuf};

use pool_core::BoxError;
use rusqlite::ErrorCode;

/// What a program can match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The pool gave no loan, or no turn to write. [`Error::as_pool_error`] says why.
    Pool,
    /// SQLite refused, or the driver could not convert a value.
    Driver,
    /// `query_one` or `query_opt` got another number of rows. The statement did run.
    RowCount,
    /// A call on a pool left a transaction open, which was rolled back.
    TransactionLeftOpen,
    /// The transaction is already over, so the call did not run. SQLite rolls one back when a write
    /// is interrupted or the disk is full, and for `OR ROLLBACK`.
    RolledBack,
    /// A `COMMIT` in the SQL ended the transaction, so what it did until then is kept. The call did
    /// not run.
    TransactionEnded,
    /// The call cannot work here, and had no effect. The text gives the remedy.
    Refused,
    /// Anything else, such as an error from [`Error::other`].
    Other,
}

/// Why a call failed: SQLite's error, the pool's, or the driver's.
///
/// ```
/// use pinjam::sqlite::{Error, rusqlite::ErrorCode};
///
/// fn breaks_a_constraint(error: &Error) -> bool {
///     error.code() == Some(ErrorCode::ConstraintViolation)
/// }
/// ```
pub struct Error(Box<Cause>);

enum Cause {
    Pool(pool_core::Error),
    Driver(rusqlite::Error),
    Open(PathBuf, rusqlite::Error),
    Ours(ErrorKind, &'static str),
    Other(BoxError),
}

impl Error {
    /// Wraps any error, so that a closure can return it. It becomes the
    /// [source](StdError::source).
    pub fn other(error: impl Into<BoxError>) -> Self {
        Self(Box::new(Cause::Other(error.into())))
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, text: &'static str) -> Self {
        Self(Box::new(Cause::Ours(kind, text)))
    }

    pub(crate) fn opening(path: &Path, error: rusqlite::Error) -> Self {
        Self(Box::new(Cause::Open(path.to_owned(), error)))
    }

    /// What went wrong, for a program to match on.
    pub fn kind(&self) -> ErrorKind {
        use rusqlite::Error::{QueryReturnedMoreThanOneRow, QueryReturnedNoRows};
        match *self.0 {
            Cause::Pool(_) => ErrorKind::Pool,
            Cause::Driver(QueryReturnedNoRows | QueryReturnedMoreThanOneRow) => ErrorKind::RowCount,
            Cause::Driver(_) | Cause::Open(..) => ErrorKind::Driver,
            Cause::Ours(kind, _) => kind,
            Cause::Other(_) => ErrorKind::Other,
        }
    }

    /// SQLite's result code, for a statement or for the connect that the pool reports.
    pub fn code(&self) -> Option<ErrorCode> {
        match self.as_driver_error()? {
            rusqlite::Error::SqlInputError { error, .. } => Some(error.code),
            other => other.sqlite_error_code(),
        }
    }

    /// The driver's error, which has SQLite's message and extended code.
    pub fn as_driver_error(&self) -> Option<&rusqlite::Error> {
        match &*self.0 {
            Cause::Driver(error) | Cause::Open(_, error) => Some(error),
            _ => std::iter::successors(self.source(), |&error| error.source())
                .find_map(|error| error.downcast_ref::<Self>())?
                .as_driver_error(),
        }
    }

    /// The pool's error, if the call got no loan or no turn to write.
    pub fn as_pool_error(&self) -> Option<&pool_core::Error> {
        match &*self.0 {
            Cause::Pool(error) => Some(error),
            _ => None,
        }
    }
}

impl From<pool_core::Error> for Error {
    #[cold]
    fn from(error: pool_core::Error) -> Self {
        Self(Box::new(Cause::Pool(error)))
    }
}

impl From<rusqlite::Error> for Error {
    #[cold]
    fn from(error: rusqlite::Error) -> Self {
        Self(Box::new(Cause::Driver(error)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Cause::Pool(error) => error.fmt(f),
            Cause::Driver(error) => error.fmt(f),
            Cause::Open(path, error) => write!(f, "could not open {path:?}: {error}"),
            Cause::Ours(_, text) => f.write_str(text),
            Cause::Other(error) => error.fmt(f),
        }
    }
}

/// `unwrap` and `main` print this form, so it is the one to read.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &*self.0 {
            Cause::Pool(error) => error.source(),
            Cause::Other(error) => Some(&**error),
            _ => None,
        }
    }
}

/// A failure with one of SQLite's codes, in our words.
pub(crate) fn failure(code: std::ffi::c_int, message: impl Into<String>) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(code), Some(message.into()))
}
