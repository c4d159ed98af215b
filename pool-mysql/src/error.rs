//! MySQL's part of [`Error`].

use std::fmt;

use mysql_async::{IoError, Row, ServerError};
use pool_core::BoxError;
use pool_core::adapter::OverBudget;

use crate::dial::DialError;
use crate::{Error, ErrorKind};

#[derive(Debug)]
enum Cause {
    Driver(mysql_async::Error),
    Connect(Vec<(String, DialError)>),
    Provider(BoxError),
    Fault(Fault),
}

/// Why a connection is not fit for more work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Unusable,
    Abandoned,
    CannotReset,
    NotRestored,
    OutOfStep,
    ReadOnlyChanged,
}

impl Error {
    /// The server's error number, such as 1062 for a duplicate key or 1045 for a wrong password.
    pub fn code(&self) -> Option<u16> {
        self.as_db_error().map(|error| error.code)
    }

    /// The server's number, SQLSTATE and message, if it refused the statement or the login.
    pub fn as_db_error(&self) -> Option<&ServerError> {
        self.downcast_ref::<Cause>()?.as_db_error()
    }

    pub(crate) fn connect(failures: Vec<(String, DialError)>) -> Self {
        Cause::Connect(failures).into()
    }

    pub(crate) fn provider(error: BoxError) -> Self {
        Cause::Provider(error).into()
    }

    pub(crate) fn parameters(wanted: usize, given: usize) -> Self {
        let text = format!("the statement takes {wanted} parameters, but got {given}");
        Self::plain(ErrorKind::Driver, text)
    }

    /// The values are left out, as they may be anybody's secrets.
    pub(crate) fn conversion<T>(row: &Row) -> Self {
        let describe = |(index, column): (usize, &mysql_async::Column)| {
            let (name, kind) = (column.name_str(), format!("{:?}", column.column_type()));
            match row.as_ref(index) {
                Some(mysql_async::Value::NULL) => format!("`{name}` NULL"),
                _ => format!("`{name}` {}", kind.trim_start_matches("MYSQL_TYPE_")),
            }
        };
        let columns: Vec<String> = row.columns_ref().iter().enumerate().map(describe).collect();
        let (columns, wanted) = (columns.join(", "), std::any::type_name::<T>());
        let text = format!("a row of ({columns}) cannot be read as `{wanted}`");
        Self::plain(ErrorKind::Conversion, text)
    }

    pub(crate) fn already_in_transaction() -> Self {
        let text = "a transaction is already open, and another would commit it: use `savepoint`";
        Self::plain(ErrorKind::Refused, text)
    }

    /// Marks an error that came before the statement was sent.
    pub(crate) fn unsent(self) -> Self {
        let never_ran = self.is_disconnect();
        Self(self.0.with_never_ran(never_ran))
    }

    /// One host's verdict on the login is enough, as the others are its copies.
    pub(crate) fn is_permanent(&self) -> bool {
        matches!(self.downcast_ref(), Some(Cause::Connect(all)) if all.iter().any(|(_, error)| error.is_permanent()))
    }

    pub(crate) fn is_disconnect(&self) -> bool {
        // A shutdown, a killed session on MariaDB and on MySQL, and `wait_timeout`.
        self.kind() == ErrorKind::Connection
            || matches!(self.code(), Some(1053 | 1927 | 3169 | 4031))
    }

    /// Whether the server as a whole refuses writes. A read-only transaction has another code.
    pub(crate) fn is_demotion(&self) -> bool {
        match (self.downcast_ref(), self.as_db_error()) {
            (Some(Cause::Fault(fault)), _) => *fault == Fault::ReadOnlyChanged,
            // 1290 is for any option that forbids a statement, and names it in every language.
            (
                _,
                Some(ServerError {
                    code: 1290,
                    message,
                    ..
                }),
            ) => message.contains("read-only"),
            _ => self.code() == Some(1836),
        }
    }

    /// Whether this, where it ended a transaction, did so by rolling it back.
    pub(crate) fn is_rollback(&self) -> bool {
        // A changed snapshot, a failed commit, a lock timeout and a full lock table.
        let is_listed = |code| matches!(code, 1020 | 1180 | 1205 | 1206);
        (self.as_db_error())
            .is_some_and(|error| error.state.starts_with("40") || is_listed(error.code))
    }

    fn plain(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self(pool_sql::Error::new(kind, text.into()))
    }
}

impl Cause {
    fn as_db_error(&self) -> Option<&ServerError> {
        match self {
            Cause::Driver(mysql_async::Error::Server(error)) => Some(error),
            Cause::Connect(failures) => failures.iter().find_map(|(_, error)| match error {
                DialError::Driver(mysql_async::Error::Server(error)) => Some(error),
                _ => None,
            }),
            _ => None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cause::Driver(error) => Plainly(error).fmt(f),
            Cause::Connect(failures) => {
                let each = failures.iter().map(|(host, why)| format!("{host}: {why}"));
                f.write_str(&each.collect::<Vec<String>>().join("; "))
            }
            Cause::Provider(error) => write!(f, "the password provider failed: {error}"),
            Cause::Fault(fault) => f.write_str(match fault {
                Fault::Unusable => "an earlier call broke this connection, or left it halfway",
                Fault::Abandoned => "the borrower left a query running",
                Fault::CannotReset => "the server is too old to reset a session",
                Fault::NotRestored => "the session's user, role or database cannot be restored",
                Fault::OutOfStep => "the replies are out of step with the requests",
                Fault::ReadOnlyChanged => "the server's `read_only` has changed",
            }),
        }
    }
}

impl std::error::Error for Cause {}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        let kind = match &cause {
            Cause::Driver(mysql_async::Error::Server(_)) => ErrorKind::Server,
            Cause::Driver(mysql_async::Error::Io(_)) => ErrorKind::Connection,
            Cause::Driver(_) => ErrorKind::Driver,
            Cause::Connect(_) | Cause::Provider(_) | Cause::Fault(_) => ErrorKind::Connection,
        };
        let code = cause.as_db_error().map(|error| error.code);
        let error = pool_sql::Error::new(kind, cause);
        Self(match code {
            Some(code) => error.with_code(code),
            None => error,
        })
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        Cause::Driver(error).into()
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Cause::Fault(fault).into()
    }
}

impl From<OverBudget> for Error {
    fn from(error: OverBudget) -> Self {
        let text = format!("{error} (a MySQL pool counts one more than its size, for `KILL`)");
        Self::plain(ErrorKind::Refused, text)
    }
}

/// The driver's error without the layers that repeat it.
pub(crate) struct Plainly<'a>(pub &'a mysql_async::Error);

impl<'a> Plainly<'a> {
    fn innermost(&self) -> &'a (dyn std::error::Error + 'static) {
        match self.0 {
            mysql_async::Error::Server(error) => error,
            mysql_async::Error::Driver(error) => error,
            mysql_async::Error::Io(IoError::Io(error)) => error,
            other => other,
        }
    }
}

impl fmt::Display for Plainly<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.innermost(), f)
    }
}
