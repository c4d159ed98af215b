//! The one error type.

use std::error::Error as _;
use std::fmt;

use mysql_async::{IoError, Row, ServerError};
use pool_core::BoxError;
use pool_core::adapter::{CallError, OverBudget};

use crate::dial::DialError;

/// What a program can match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The pool gave no loan. [`Error::as_pool_error`] says why.
    Pool,
    /// The server refused a statement. [`Error::code`] says why.
    Server,
    /// A connection could not be opened, or is lost. A statement that was under way may have run.
    Connection,
    /// The parameters do not fit the statement, or the driver failed in some other way.
    Driver,
    /// A row does not fit the type that was asked for.
    Conversion,
    /// `query_one` or `query_opt` got another number of rows.
    RowCount,
    /// A call on a pool left a transaction open, which is rolled back.
    TransactionLeftOpen,
    /// The adapter refused the call, such as a transaction inside another.
    Refused,
    /// The server rolled the whole transaction back at an earlier error, such as a deadlock.
    RolledBack,
    /// An earlier statement ended the transaction, as DDL does by committing it.
    TransactionEnded,
}

/// Why a call failed: the server's code and message, the pool's error, or one of the adapter's.
pub struct Error {
    cause: Box<Cause>,
    is_unsent: bool,
}

enum Cause {
    Pool(pool_core::Error),
    Driver(mysql_async::Error),
    Connect(Vec<(String, DialError)>),
    Provider(BoxError),
    Fault(Fault),
    Plain(ErrorKind, String),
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
    /// What went wrong, for a program to match on.
    pub fn kind(&self) -> ErrorKind {
        match &*self.cause {
            Cause::Pool(_) => ErrorKind::Pool,
            Cause::Driver(mysql_async::Error::Server(_)) => ErrorKind::Server,
            Cause::Driver(mysql_async::Error::Io(_)) | Cause::Fault(_) => ErrorKind::Connection,
            Cause::Driver(_) => ErrorKind::Driver,
            Cause::Connect(_) | Cause::Provider(_) => ErrorKind::Connection,
            Cause::Plain(kind, _) => *kind,
        }
    }

    /// The server's error number, such as 1062 for a duplicate key or 1045 for a wrong password.
    pub fn code(&self) -> Option<u16> {
        self.as_db_error().map(|error| error.code)
    }

    /// The server's number, SQLSTATE and message, if it refused the statement or the login.
    pub fn as_db_error(&self) -> Option<&ServerError> {
        match &*self.cause {
            Cause::Driver(mysql_async::Error::Server(error)) => Some(error),
            Cause::Connect(failures) => failures.iter().find_map(|(_, error)| match error {
                DialError::Driver(mysql_async::Error::Server(error)) => Some(error),
                _ => None,
            }),
            Cause::Pool(error) => {
                let mut chain = std::iter::successors(error.source(), |&error| error.source());
                chain.find_map(|error| error.downcast_ref())
            }
            _ => None,
        }
    }

    /// The pool's error, if it gave no loan. The statement then did not run.
    pub fn as_pool_error(&self) -> Option<&pool_core::Error> {
        match &*self.cause {
            Cause::Pool(error) => Some(error),
            _ => None,
        }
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

    pub(crate) fn row_count(wanted: &str, got: usize) -> Self {
        let text = format!("the query should give {wanted}, but gave {got}");
        Self::plain(ErrorKind::RowCount, text)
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

    pub(crate) fn left_open() -> Self {
        let text = "a call on the pool left a transaction open, so it is rolled back: use `begin`";
        Self::plain(ErrorKind::TransactionLeftOpen, text)
    }

    pub(crate) fn already_in_transaction() -> Self {
        let text = "a transaction is already open, and another would commit it: use `savepoint`";
        Self::plain(ErrorKind::Refused, text)
    }

    pub(crate) fn rolled_back() -> Self {
        let text = "the server rolled this transaction back at an earlier error: run it again";
        Self::plain(ErrorKind::RolledBack, text)
    }

    pub(crate) fn transaction_ended() -> Self {
        let text = "an earlier statement ended this transaction; DDL and LOCK TABLES commit it";
        Self::plain(ErrorKind::TransactionEnded, text)
    }

    /// Marks an error that came before the statement was sent.
    pub(crate) fn unsent(self) -> Self {
        let is_unsent = true;
        Self { is_unsent, ..self }
    }

    /// One host's verdict on the login is enough, as the others are its copies.
    pub(crate) fn is_permanent(&self) -> bool {
        matches!(&*self.cause, Cause::Connect(all) if all.iter().any(|(_, error)| error.is_permanent()))
    }

    pub(crate) fn is_disconnect(&self) -> bool {
        // A shutdown, a killed session on MariaDB and on MySQL, and `wait_timeout`.
        self.kind() == ErrorKind::Connection
            || matches!(self.code(), Some(1053 | 1927 | 3169 | 4031))
    }

    /// Whether the server as a whole refuses writes. A read-only transaction has another code.
    pub(crate) fn is_demotion(&self) -> bool {
        match (&*self.cause, self.as_db_error()) {
            (Cause::Fault(fault), _) => *fault == Fault::ReadOnlyChanged,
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
        Cause::Plain(kind, text.into()).into()
    }
}

impl CallError for Error {
    fn never_ran(&self) -> bool {
        self.is_unsent && self.is_disconnect()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.cause {
            Cause::Pool(error) => error.fmt(f),
            Cause::Driver(error) => Plainly(error).fmt(f),
            Cause::Connect(failures) => {
                let each = failures.iter().map(|(host, why)| format!("{host}: {why}"));
                f.write_str(&each.collect::<Vec<String>>().join("; "))
            }
            Cause::Provider(error) => write!(f, "the password provider failed: {error}"),
            Cause::Plain(_, text) => f.write_str(text),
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
            Cause::Driver(error) => Some(Plainly(error).innermost()),
            Cause::Connect(failures) => match failures.last()? {
                (_, DialError::Driver(error)) => Some(Plainly(error).innermost()),
                _ => None,
            },
            Cause::Provider(error) => Some(&**error),
            Cause::Fault(_) | Cause::Plain(..) => None,
        }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self {
            cause: Box::new(cause),
            is_unsent: false,
        }
    }
}

impl From<pool_core::Error> for Error {
    fn from(error: pool_core::Error) -> Self {
        Cause::Pool(error).into()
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
