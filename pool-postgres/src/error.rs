//! PostgreSQL's part of [`Error`].

use std::error::Error as StdError;
use std::{fmt, io};

use pool_core::BoxError;
use pool_core::adapter::OverBudget;
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::dial::DialError;
use crate::{Error, ErrorKind};

/// The errors after which a transaction is worth running again.
const CONFLICTS: [SqlState; 2] = [
    SqlState::T_R_SERIALIZATION_FAILURE,
    SqlState::T_R_DEADLOCK_DETECTED,
];

#[derive(Debug)]
pub(crate) enum Cause {
    Driver(tokio_postgres::Error),
    /// The error with which the server ended the session while no request was in flight.
    Fatal(Box<DbError>),
    Dial(DialError),
    OverBudget(OverBudget),
    Cancel(io::Error),
}

impl Error {
    /// The server's SQLSTATE code, also where it refused a connect.
    ///
    /// ```
    /// use pinjam::postgres::{Error, SqlState};
    ///
    /// fn is_duplicate(error: &Error) -> bool {
    ///     error.code() == Some(&SqlState::UNIQUE_VIOLATION)
    /// }
    /// ```
    pub fn code(&self) -> Option<&SqlState> {
        self.as_db_error().map(DbError::code)
    }

    /// All that the server said, also where it refused a connect. The error's own text leaves out
    /// the `DETAIL`, which may quote a row.
    pub fn as_db_error(&self) -> Option<&DbError> {
        self.downcast_ref::<Cause>()?.as_db_error()
    }

    /// Which statement of a [`Batch`](crate::Batch) failed, counting from 0. It is `None` if the
    /// commit failed, or the connection.
    pub fn statement_index(&self) -> Option<usize> {
        self.0.statement_index()
    }

    pub(crate) fn in_statement(self, index: usize) -> Self {
        Self(self.0.with_statement_index(index))
    }

    pub(crate) fn new(kind: ErrorKind, cause: impl Into<BoxError>) -> Self {
        Self(pool_sql::Error::new(kind, cause))
    }

    pub(crate) fn caused_by(cause: Cause) -> Self {
        let code = cause.as_db_error().map(|said| said.code().clone());
        let error = pool_sql::Error::new(cause.kind(), cause);
        Self(match code {
            Some(code) => (error.with_code(code.code())).with_conflict(CONFLICTS.contains(&code)),
            None => error,
        })
    }

    /// Says whether the connection died before the call could have any effect.
    pub(crate) fn with_never_ran(self, never_ran: bool) -> Self {
        Self(self.0.with_never_ran(never_ran))
    }

    pub(crate) fn is_permanent(&self) -> bool {
        matches!(self.downcast_ref(), Some(Cause::Dial(error)) if error.is_permanent())
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::caused_by(Cause::Driver(error))
    }
}

impl Cause {
    fn kind(&self) -> ErrorKind {
        let severity = self.as_db_error().and_then(DbError::parsed_severity);
        match self {
            _ if matches!(severity, Some(Severity::Fatal | Severity::Panic)) => {
                ErrorKind::Connection
            }
            _ if self.as_db_error().is_some() => ErrorKind::Server,
            Self::Driver(error) if is_conversion(error) => ErrorKind::Conversion,
            Self::Driver(error) if !error.is_closed() => ErrorKind::Driver,
            Self::Driver(_) | Self::Fatal(_) | Self::Dial(_) | Self::Cancel(_) => {
                ErrorKind::Connection
            }
            Self::OverBudget(_) => ErrorKind::Refused,
        }
    }

    fn as_db_error(&self) -> Option<&DbError> {
        match self {
            Self::Driver(error) => error.as_db_error(),
            Self::Fatal(error) => Some(error),
            Self::Dial(error) => error.as_db_error(),
            Self::OverBudget(_) | Self::Cancel(_) => None,
        }
    }
}

/// Whether a row could not be read as asked. The driver shows the kind of an error only in its text.
fn is_conversion(error: &tokio_postgres::Error) -> bool {
    let text = error.to_string();
    text.starts_with("error deserializing column") || text.starts_with("invalid column")
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // The driver's own text leaves out the cause, and for the server's is just "db error".
            Self::Driver(error) => match (error.as_db_error(), error.source()) {
                (Some(error), _) => write_server_error(f, error),
                (None, Some(cause)) => write!(f, "{error}: {cause}"),
                (None, None) => error.fmt(f),
            },
            Self::Fatal(error) => write_server_error(f, error),
            Self::Dial(error) => error.fmt(f),
            Self::OverBudget(error) => error.fmt(f),
            Self::Cancel(error) => write!(f, "could not send a cancel request: {error}"),
        }
    }
}

fn write_server_error(f: &mut fmt::Formatter<'_>, error: &DbError) -> fmt::Result {
    write!(f, "{} (SQLSTATE {})", error.message(), error.code().code())
}

/// The source is the first error that the text does not already show.
impl StdError for Cause {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Driver(error) => error.source()?.source(),
            Self::Dial(error) => error.source(),
            Self::Fatal(_) | Self::OverBudget(_) | Self::Cancel(_) => None,
        }
    }
}
