//! MySQL's part of [`Error`].

use std::{fmt, io};

use mysql_common::packets::Column;
use pool_core::adapter::OverBudget;
use pool_net::{Failures, LoginError, is_tls_refusal};

use crate::protocol::{ProtocolError, ServerError, TooLarge};
use crate::{Error, ErrorKind, Row, Value};

/// The server's refusals of a login that waiting does not cure.
const PERMANENT: &[u16] = &[
    1044, // no access to the database
    1045, // wrong user or password
    1049, // unknown database
    1130, // this client's host may not connect
    1251, // unsupported way of logging in
    1253, // the collation is not one of utf8mb4
    1273, // unknown collation
    1298, // unknown time zone
    1698, // access denied to an account without a password
    1820, // expired password
    1862, // expired password
    3118, // locked account, on MySQL
    3159, // TLS is required
    4151, // locked account, on MariaDB
];

/// MySQL closed the session for `wait_timeout`, and so never read our request. That notice answers
/// no request, which its sequence number shows. In a proper reply the number means something else:
/// MariaDB uses it for a missing trigger, and `SIGNAL` can raise it after a write.
const IDLE_TIMEOUT: u16 = 4031;

impl Error {
    /// The server's error number, such as 1062 for a duplicate key or 1045 for a wrong password.
    pub fn code(&self) -> Option<u16> {
        self.as_db_error().map(|error| error.code)
    }

    /// The server's number, SQLSTATE and message, if it refused the statement or the login.
    pub fn as_db_error(&self) -> Option<&ServerError> {
        match self.downcast_ref::<Failures<Failure>>() {
            Some(connect) => connect.errors().rev().find_map(Failure::as_db_error),
            None => self.downcast_ref::<Failure>()?.as_db_error(),
        }
    }

    pub(crate) fn is_permanent(&self) -> bool {
        self.downcast_ref()
            .is_some_and(Failures::<Failure>::is_permanent)
    }

    /// The values are left out, as they may be secret.
    pub(crate) fn conversion<T>(row: &Row) -> Self {
        let describe = |(index, column): (usize, &Column)| {
            let (name, kind) = (column.name_str(), format!("{:?}", column.column_type()));
            match row.as_ref(index) {
                Some(Value::NULL) => format!("`{name}` NULL"),
                _ => format!("`{name}` {}", kind.trim_start_matches("MYSQL_TYPE_")),
            }
        };
        let columns: Vec<String> = row.columns_ref().iter().enumerate().map(describe).collect();
        let (columns, wanted) = (columns.join(", "), std::any::type_name::<T>());
        let text = format!("a row of ({columns}) cannot be read as `{wanted}`");
        pool_sql::Error::new(ErrorKind::Conversion, text).into()
    }

    pub(crate) fn over_budget(error: &OverBudget) -> Self {
        let text = format!("{error} (a MySQL pool counts one more than its size, for `KILL`)");
        pool_sql::Error::new(ErrorKind::Refused, text).into()
    }
}

impl ServerError {
    /// Whether the server closes the connection after this error.
    pub(crate) fn ends_session(&self) -> bool {
        // A shutdown, an oversized request, and a killed session on MariaDB and on MySQL.
        matches!(self.code, 1053 | 1153 | 1927 | 3169)
    }

    /// Whether the server as a whole refuses writes. A read-only transaction has another code.
    pub(crate) fn is_server_read_only(&self) -> bool {
        // 1290 is for any option that forbids a statement, and names it in every language.
        self.code == 1836 || (self.code == 1290 && self.message.contains("read-only"))
    }

    /// Whether the transaction lost to another, and may succeed if it is run again.
    pub(crate) fn is_conflict(&self) -> bool {
        // A row that changed since the snapshot, a deadlock, and a conflict in group replication.
        matches!(self.code, 1020 | 1213 | 3101)
    }

    /// Whether the server may roll back the whole transaction at this error.
    pub(crate) fn may_roll_back(&self) -> bool {
        // A failed commit, a lock timeout and a full lock table.
        self.is_conflict()
            || self.state.starts_with("40")
            || matches!(self.code, 1180 | 1205 | 1206)
    }
}

/// Why a request, a login or a reset failed.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The server refused a request. Every other failure ends the connection.
    Server(ServerError),
    Protocol(ProtocolError),
    Net(pool_net::Error),
    Broken,
    Abandoned,
    NotRestored,
    ReadOnly,
    ReadOnlyChanged,
    Mispredicted,
    ParametersChanged,
}

impl Failure {
    fn as_db_error(&self) -> Option<&ServerError> {
        match self {
            Self::Server(error) | Self::Protocol(ProtocolError::Server(error)) => Some(error),
            _ => None,
        }
    }
}

impl LoginError for Failure {
    fn as_net_error(&self) -> Option<&pool_net::Error> {
        match self {
            Self::Net(error) => Some(error),
            _ => None,
        }
    }

    fn is_permanent(&self) -> bool {
        match self {
            // Under TLS 1.3, the server rejects a client certificate only after the handshake.
            Self::Net(pool_net::Error::Io(error)) => is_tls_refusal(error),
            Self::Net(error) => error.is_permanent(),
            Self::Protocol(ProtocolError::Unsupported(_)) => true,
            _ => self
                .as_db_error()
                .is_some_and(|error| PERMANENT.contains(&error.code)),
        }
    }

    fn is_wrong_kind(&self) -> bool {
        matches!(self, Self::ReadOnly)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Server(error) => return error.fmt(f),
            Self::Protocol(error) => return error.fmt(f),
            Self::Net(error) => return error.fmt(f),
            Self::Broken => "this connection was lost in an earlier call",
            Self::Abandoned => "the borrower left a statement running",
            Self::NotRestored => "the session's user or database cannot be restored",
            Self::ReadOnly => "the server is read-only",
            Self::ReadOnlyChanged => "the server's `read_only` has changed",
            Self::Mispredicted => "the server gave a statement an unexpected id, so it did not run",
            Self::ParametersChanged => {
                "the server found another number of parameters in this statement than before, and \
                 may have run it with wrong values"
            }
        })
    }
}

impl std::error::Error for Failure {}

impl From<ProtocolError> for Failure {
    fn from(error: ProtocolError) -> Self {
        Self::Protocol(error)
    }
}

impl From<pool_net::Error> for Failure {
    fn from(error: pool_net::Error) -> Self {
        Self::Net(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Net(error.into())
    }
}

impl From<Failure> for pool_sql::Error {
    fn from(failure: Failure) -> Self {
        let code = failure.as_db_error().map(|error| error.code);
        let kind = match failure {
            Failure::Server(_) => ErrorKind::Server,
            _ => ErrorKind::Connection,
        };
        let never_ran = kind == ErrorKind::Connection && code == Some(IDLE_TIMEOUT);
        let error = Self::new(kind, failure).with_never_ran(never_ran);
        code.into_iter().fold(error, Self::with_code)
    }
}

impl From<TooLarge> for pool_sql::Error {
    fn from(error: TooLarge) -> Self {
        Self::new(ErrorKind::Refused, error.to_string())
    }
}
