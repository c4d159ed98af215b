//! Why a connect failed.

use std::error::Error;
use std::{fmt, io};

use pool_net::{Failures, LoginError, is_tls_refusal};
use tokio_postgres::error::{DbError, SqlState};

/// A failed connect. Its text gives the error of each host that was tried.
#[derive(Debug)]
pub struct DialError(Failures<Cause>);

impl DialError {
    /// Whether trying again is pointless, as with a wrong password or an untrusted certificate.
    pub fn is_permanent(&self) -> bool {
        self.0.is_permanent()
    }

    /// The error from the last server that answered, if any did.
    pub fn as_db_error(&self) -> Option<&DbError> {
        self.0.errors().rev().find_map(Cause::as_db_error)
    }
}

impl From<Failures<Cause>> for DialError {
    fn from(failures: Failures<Cause>) -> Self {
        Self(failures)
    }
}

impl fmt::Display for DialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for DialError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

/// Why the connect to one server failed.
#[derive(Debug)]
pub(super) enum Cause {
    Net(pool_net::Error),
    Driver(tokio_postgres::Error),
    WrongKind(&'static str),
    /// The login failed both with and without TLS.
    BothAttempts {
        first: Box<Cause>,
        then: Box<Cause>,
    },
}

impl Cause {
    pub(super) fn misconfigured(why: impl Into<String>) -> Self {
        Self::Net(pool_net::Error::Misconfigured(why.into()))
    }

    pub(super) fn as_db_error(&self) -> Option<&DbError> {
        match self {
            Self::Driver(error) => error.as_db_error(),
            Self::BothAttempts { first, then } => then.as_db_error().or(first.as_db_error()),
            _ => None,
        }
    }

    /// Whether this is a pooler that takes no `options` in the startup packet.
    pub(super) fn refuses_options(&self) -> bool {
        self.as_db_error().is_some_and(|error| {
            // PgBouncer says so in words, and RDS Proxy with a code.
            error.message().starts_with(NO_OPTIONS)
                || *error.code() == SqlState::FEATURE_NOT_SUPPORTED
        })
    }
}

impl LoginError for Cause {
    fn as_net_error(&self) -> Option<&pool_net::Error> {
        match self {
            Self::Net(error) => Some(error),
            _ => None,
        }
    }

    fn is_permanent(&self) -> bool {
        match self {
            Self::WrongKind(_) => false,
            Self::Net(error) => error.is_permanent(),
            Self::Driver(error) => match (error.as_db_error(), error.source()) {
                (Some(error), _) => is_permanent_server_error(error),
                // Under TLS 1.3, the server rejects a client certificate only after the handshake.
                // A source other than I/O means that the driver itself refused the login.
                (None, Some(source)) => source.downcast_ref().is_none_or(is_tls_refusal),
                (None, None) => false,
            },
            Self::BothAttempts { first, then } => first.is_permanent() && then.is_permanent(),
        }
    }

    fn is_wrong_kind(&self) -> bool {
        matches!(self, Self::WrongKind(_))
    }
}

const NO_OPTIONS: &str = "unsupported startup parameter";

fn is_permanent_server_error(error: &DbError) -> bool {
    // PgBouncer reports every error as a protocol violation, so only its text tells them apart.
    const POOLER_REFUSALS: &[&str] = &[
        "authentication failed",
        "no such database",
        "no such user",
        "SSL required",
        NO_OPTIONS,
    ];
    // A refused login, a missing database, a missing privilege, bad values in the settings, and a
    // feature that the server lacks.
    const CLASSES: &[&str] = &["28", "3D", "42", "22", "55P02", "0A"];

    if *error.code() == SqlState::PROTOCOL_VIOLATION {
        POOLER_REFUSALS
            .iter()
            .any(|words| error.message().contains(words))
    } else {
        CLASSES
            .iter()
            .any(|class| error.code().code().starts_with(class))
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Net(error.into())
    }
}

impl From<pool_net::Error> for Cause {
    fn from(error: pool_net::Error) -> Self {
        Self::Net(error)
    }
}

impl From<tokio_postgres::Error> for Cause {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Driver(error)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Net(error) => error.fmt(f),
            Self::Driver(error) => match (error.as_db_error(), error.source()) {
                (Some(error), _) => write!(f, "{error} (SQLSTATE {})", error.code().code()),
                (None, Some(source)) => write!(f, "{error}: {source}"),
                (None, None) => error.fmt(f),
            },
            Self::WrongKind(what) => write!(f, "it {what}, which `target_session_attrs` rules out"),
            Self::BothAttempts { first, then } if first.to_string() == then.to_string() => {
                first.fmt(f)
            }
            Self::BothAttempts { first, then } => write!(f, "{first}, and then {then}"),
        }
    }
}
