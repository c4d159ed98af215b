//! Why a connect failed.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use pool_core::BoxError;
use rustls::CertificateError;
use tokio_postgres::error::{DbError, SqlState};

/// A failed connect. Its text gives the error of each host that was tried.
#[derive(Debug)]
pub struct DialError {
    failures: Vec<(String, Cause)>,
}

impl DialError {
    /// Whether trying again is pointless, as with a wrong password or an untrusted certificate.
    pub fn is_permanent(&self) -> bool {
        self.causes().any(Cause::is_permanent)
    }

    /// The error from the last server that answered, if any did.
    pub fn as_db_error(&self) -> Option<&DbError> {
        self.causes().rev().find_map(Cause::as_db_error)
    }

    pub(super) fn new() -> Self {
        Self {
            failures: Vec::new(),
        }
    }

    pub(super) fn with(mut self, host: String, cause: Cause) -> Self {
        self.failures.push((host, cause));
        self
    }

    fn causes(&self) -> impl DoubleEndedIterator<Item = &Cause> {
        self.failures.iter().map(|(_, cause)| cause)
    }
}

impl fmt::Display for DialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lead = "cannot connect to";
        for (host, cause) in &self.failures {
            write!(f, "{lead} {host}: {cause}")?;
            lead = "; nor to";
        }
        Ok(())
    }
}

/// The text covers every host, so only an error of the user's own password provider is the source.
impl Error for DialError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self.causes().next_back()? {
            Cause::Provider(error) => Some(&**error),
            _ => None,
        }
    }
}

/// Why the connect to one server failed.
#[derive(Debug)]
pub(super) enum Cause {
    Io(io::Error),
    TimedOut(Duration),
    Provider(BoxError),
    Handshake(io::Error),
    Driver(tokio_postgres::Error),
    WrongKind(&'static str),
    /// A fault that only a change of configuration can fix.
    Misconfigured(String),
    /// The login failed both with and without TLS.
    BothAttempts {
        first: Box<Cause>,
        then: Box<Cause>,
    },
}

impl Cause {
    pub(super) fn misconfigured(why: impl Into<String>) -> Self {
        Self::Misconfigured(why.into())
    }

    pub(super) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Io(_) | Self::TimedOut(_))
    }

    pub(super) fn is_permanent(&self) -> bool {
        match self {
            Self::Io(_) | Self::TimedOut(_) | Self::Provider(_) | Self::WrongKind(_) => false,
            Self::Handshake(error) => is_tls_refusal(error),
            Self::Driver(error) => match (error.as_db_error(), error.source()) {
                (Some(error), _) => is_permanent_server_error(error),
                // Under TLS 1.3, the server rejects a client certificate only after the handshake.
                // A source other than I/O means that the driver itself refused the login.
                (None, Some(source)) => source.downcast_ref().is_none_or(is_tls_refusal),
                (None, None) => false,
            },
            Self::Misconfigured(_) => true,
            Self::BothAttempts { first, then } => first.is_permanent() && then.is_permanent(),
        }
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

    /// Whether the root file rules out the server's certificate, as it would in any TLS library.
    pub(super) fn is_untrusted_certificate(&self) -> bool {
        use CertificateError::*;
        let Self::Handshake(error) = self else {
            return false;
        };
        matches!(
            rustls_error(error),
            Some(rustls::Error::InvalidCertificate(
                UnknownIssuer
                    | Revoked
                    | Expired
                    | ExpiredContext { .. }
                    | NotValidYet
                    | NotValidYetContext { .. }
            ))
        )
    }
}

const NO_OPTIONS: &str = "unsupported startup parameter";

fn rustls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn is_tls_refusal(error: &io::Error) -> bool {
    rustls_error(error).is_some() || error.kind() == io::ErrorKind::InvalidInput
}

/// What to do about a handshake that failed because the two sides share no algorithm or version.
fn handshake_advice(error: &io::Error) -> &'static str {
    match rustls_error(error) {
        Some(rustls::Error::AlertReceived(_) | rustls::Error::PeerIncompatible(_)) => {
            "; the server needs TLS 1.2 or later and an RSA, P-256, P-384 or Ed25519 key (not \
             P-521), or else set `sslmode=disable` to connect without encryption"
        }
        _ => "",
    }
}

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
        Self::Io(error)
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
            Self::Io(error) => error.fmt(f),
            Self::TimedOut(time) => write!(f, "no answer within {time:.1?}"),
            Self::Provider(_) => f.write_str("the password provider failed"),
            Self::Handshake(error) => {
                write!(
                    f,
                    "the TLS handshake failed: {error}{}",
                    handshake_advice(error)
                )
            }
            Self::Driver(error) => match (error.as_db_error(), error.source()) {
                (Some(error), _) => write!(f, "{error} (SQLSTATE {})", error.code().code()),
                (None, Some(source)) => write!(f, "{error}: {source}"),
                (None, None) => error.fmt(f),
            },
            Self::WrongKind(what) => write!(f, "it {what}, which `target_session_attrs` rules out"),
            Self::Misconfigured(why) => f.write_str(why),
            Self::BothAttempts { first, then } if first.to_string() == then.to_string() => {
                first.fmt(f)
            }
            Self::BothAttempts { first, then } => write!(f, "{first}, and then {then}"),
        }
    }
}
