//! SQLite's errors, as the error kinds that every SQL adapter has.

use std::fmt;
use std::path::PathBuf;

use rusqlite::{ErrorCode, ffi};

use crate::{Error, ErrorKind};

/// The driver's error. It has no source, because the driver prints its own.
#[derive(Debug)]
struct DriverError {
    /// The database, if the error came while it was being opened.
    opening: Option<PathBuf>,
    error: rusqlite::Error,
}

impl Error {
    /// SQLite's result code, for a statement or for the connect that the pool reports.
    ///
    /// ```
    /// use pinjam::sqlite::{Error, rusqlite::ErrorCode};
    ///
    /// fn breaks_a_constraint(error: &Error) -> bool {
    ///     error.code() == Some(ErrorCode::ConstraintViolation)
    /// }
    /// ```
    pub fn code(&self) -> Option<ErrorCode> {
        Some(result_code(self.as_driver_error()?)?.code)
    }

    /// The driver's error, which has SQLite's message and extended code.
    pub fn as_driver_error(&self) -> Option<&rusqlite::Error> {
        Some(&self.downcast_ref::<DriverError>()?.error)
    }

    pub(crate) fn refused(text: &'static str) -> Self {
        pool_sql::Error::new(ErrorKind::Refused, text).into()
    }

    pub(crate) fn opening(path: PathBuf, error: rusqlite::Error) -> Self {
        let opening = Some(path);
        pool_sql::Error::new(ErrorKind::Connection, DriverError { opening, error }).into()
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error as Driver;
        let code = result_code(&error);
        let kind = match error {
            Driver::QueryReturnedNoRows => return pool_sql::Error::no_rows().into(),
            Driver::QueryReturnedMoreThanOneRow => {
                return pool_sql::Error::too_many_rows(None).into();
            }
            Driver::FromSqlConversionFailure(..)
            | Driver::IntegralValueOutOfRange(..)
            | Driver::InvalidColumnIndex(_)
            | Driver::InvalidColumnName(_)
            | Driver::InvalidColumnType(..) => ErrorKind::Conversion,
            _ if code.is_some() => ErrorKind::Server,
            _ => ErrorKind::Driver,
        };
        let opening = None;
        let error = pool_sql::Error::new(kind, DriverError { opening, error });
        let Some(ffi::Error { extended_code, .. }) = code else {
            return error.into();
        };
        // A plain SQLITE_BUSY is no conflict: it comes after the whole `acquire_timeout` has passed.
        let is_conflict = i32::from(extended_code) == ffi::SQLITE_BUSY_SNAPSHOT;
        error
            .with_code(extended_code)
            .with_conflict(is_conflict)
            .into()
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.opening {
            write!(f, "could not open {path:?}: ")?;
        }
        self.error.fmt(f)
    }
}

impl std::error::Error for DriverError {}

fn result_code(error: &rusqlite::Error) -> Option<ffi::Error> {
    match error {
        rusqlite::Error::SqlInputError { error, .. } => Some(*error),
        other => other.sqlite_error().copied(),
    }
}

/// An error with one of SQLite's codes and a message of ours.
pub(crate) fn failure(code: std::ffi::c_int, message: impl Into<String>) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message.into()))
}
