//! The one error type.

use std::{fmt, io};

use pool_core::adapter::OverBudget;
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::dial::DialError;

/// What a program can match on. For the server's own errors, go on to [`Error::code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The pool gave no loan. [`Error::as_pool_error`] says why.
    Pool,
    /// The server answered with an error.
    Server,
    /// The connection could not be made, or was lost. A statement under way may have run.
    Connection,
    /// The driver could not convert a value, or got a reply that does not fit the call.
    Driver,
    /// `query_one` or `query_opt` got another number of rows. The statement did run.
    RowCount,
    /// A call on a pool left a transaction open, which was rolled back.
    TransactionLeftOpen,
    /// The call cannot work here, and nothing was sent. The text gives the remedy.
    Refused,
}

/// Why a call failed: the server's error, the pool's, or the driver's.
///
/// ```
/// use pinjam::postgres::{Error, SqlState};
///
/// fn is_duplicate(error: &Error) -> bool {
///     error.code() == Some(&SqlState::UNIQUE_VIOLATION)
/// }
/// ```
pub struct Error {
    cause: Box<Cause>,
    /// Whether the connection died before the call could have any effect.
    pub(crate) never_ran: bool,
}

pub(crate) enum Cause {
    Pool(pool_core::Error),
    Driver(tokio_postgres::Error),
    /// The error with which the server ended the session while no request was in flight.
    Fatal(DbError),
    Dial(DialError),
    OverBudget(OverBudget),
    Cancel(io::Error),
    Other(ErrorKind, String),
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self::caused_by(Cause::Other(kind, text.into()))
    }

    pub(crate) fn caused_by(cause: Cause) -> Self {
        Self {
            cause: Box::new(cause),
            never_ran: false,
        }
    }

    /// What went wrong, for a program to match on.
    pub fn kind(&self) -> ErrorKind {
        match &*self.cause {
            Cause::Pool(_) => ErrorKind::Pool,
            Cause::Other(kind, _) => *kind,
            _ if self.as_db_error().is_some() => ErrorKind::Server,
            Cause::Driver(error) if !error.is_closed() => ErrorKind::Driver,
            Cause::Driver(_) | Cause::Fatal(_) | Cause::Dial(_) | Cause::Cancel(_) => {
                ErrorKind::Connection
            }
            Cause::OverBudget(_) => ErrorKind::Refused,
        }
    }

    /// The server's SQLSTATE code, also where it refused a connect.
    pub fn code(&self) -> Option<&SqlState> {
        self.as_db_error().map(DbError::code)
    }

    /// All that the server said, also where it refused a connect.
    pub fn as_db_error(&self) -> Option<&DbError> {
        match &*self.cause {
            Cause::Driver(error) => error.as_db_error(),
            Cause::Fatal(error) => Some(error),
            Cause::Dial(error) => error.as_db_error(),
            Cause::Pool(error) => {
                let connect = std::error::Error::source(error)?;
                connect.downcast_ref::<Self>()?.as_db_error()
            }
            _ => None,
        }
    }

    /// Why the pool gave no loan.
    pub fn as_pool_error(&self) -> Option<&pool_core::Error> {
        match &*self.cause {
            Cause::Pool(error) => Some(error),
            _ => None,
        }
    }

    /// Whether the session is gone, with or without a last word from the server.
    pub(crate) fn ends_session(&self) -> bool {
        let severity = self.as_db_error().and_then(DbError::parsed_severity);
        self.kind() == ErrorKind::Connection || severity == Some(Severity::Fatal)
    }

    pub(crate) fn is_permanent(&self) -> bool {
        matches!(&*self.cause, Cause::Dial(error) if error.is_permanent())
    }
}

impl From<pool_core::Error> for Error {
    fn from(error: pool_core::Error) -> Self {
        Self::caused_by(Cause::Pool(error))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::caused_by(Cause::Driver(error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.cause {
            // The driver's own text leaves out the cause, and for the server's is just "db error".
            Cause::Driver(error) => match (error.as_db_error(), std::error::Error::source(error)) {
                (Some(server), _) => write_server_error(f, server),
                (None, Some(cause)) => write!(f, "{error}: {cause}"),
                (None, None) => error.fmt(f),
            },
            Cause::Fatal(error) => write_server_error(f, error),
            Cause::Pool(error) => error.fmt(f),
            Cause::Dial(error) => error.fmt(f),
            Cause::OverBudget(error) => error.fmt(f),
            Cause::Cancel(error) => write!(f, "could not send a cancel request: {error}"),
            Cause::Other(_, text) => f.write_str(text),
        }
    }
}

fn write_server_error(f: &mut fmt::Formatter<'_>, error: &DbError) -> fmt::Result {
    write!(f, "{} (SQLSTATE {})", error.message(), error.code().code())
}

/// `unwrap` and `main` print this form, so it is the one to read.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &*self.cause {
            Cause::Pool(error) => error.source(),
            Cause::Driver(error) => error.source(),
            Cause::Fatal(error) => Some(error),
            Cause::Dial(error) => error.source(),
            Cause::OverBudget(_) | Cause::Cancel(_) | Cause::Other(..) => None,
        }
    }
}
