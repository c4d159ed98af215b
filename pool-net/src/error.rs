//! Why a connect failed.

use std::time::Duration;
use std::{fmt, io};

use pool_core::BoxError;
use rustls::CertificateError;

/// A failure that is the same for every database.
#[derive(Debug)]
pub enum Error {
    /// The name has no address, or the socket failed.
    Io(io::Error),
    /// The server did not answer within this time.
    TimedOut(Duration),
    /// The user's password provider failed.
    Provider(BoxError),
    /// The TLS handshake failed.
    Handshake(io::Error),
    /// A fault that only a change of configuration can fix.
    Misconfigured(String),
}

impl Error {
    /// Whether trying again is pointless.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Io(_) | Self::TimedOut(_) | Self::Provider(_) => false,
            Self::Handshake(error) => is_tls_refusal(error),
            Self::Misconfigured(_) => true,
        }
    }

    /// Whether the root file rules out the server's certificate, as it would in any TLS library.
    pub fn is_untrusted_certificate(&self) -> bool {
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

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Error {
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
            Self::Misconfigured(why) => f.write_str(why),
        }
    }
}

/// Why the connect to one server failed, in a connector's own terms.
pub trait LoginError: From<Error> + fmt::Debug + fmt::Display {
    /// The failure, if it is one of this crate's.
    fn as_net_error(&self) -> Option<&Error>;

    /// Whether trying again is pointless, as with a wrong password. No other host is then tried,
    /// since the others are copies of this one.
    fn is_permanent(&self) -> bool;

    /// Whether the server works, but is a replica where a primary is wanted, or the like.
    fn is_wrong_kind(&self) -> bool;
}

/// A failed connect: each host that was tried, with its error.
#[derive(Debug)]
pub struct Failures<E>(pub(crate) Vec<(String, E)>);

impl<E: LoginError> Failures<E> {
    /// The errors, in the order in which the hosts were tried.
    pub fn errors(&self) -> impl DoubleEndedIterator<Item = &E> {
        self.0.iter().map(|(_, error)| error)
    }

    /// Whether trying again is pointless.
    pub fn is_permanent(&self) -> bool {
        self.errors().any(E::is_permanent)
    }

    /// Adds the failures of a later search.
    #[must_use]
    pub fn and(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }
}

impl<E: LoginError> fmt::Display for Failures<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lead = "cannot connect to";
        for (host, error) in &self.0 {
            write!(f, "{lead} {host}: {error}")?;
            lead = "; nor to";
        }
        Ok(())
    }
}

/// The text covers every host, so only an error of the user's own password provider is the source.
impl<E: LoginError> std::error::Error for Failures<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self.errors().next_back()?.as_net_error()? {
            Error::Provider(error) => Some(&**error),
            _ => None,
        }
    }
}

/// Whether one side refused the other's TLS, as opposed to the socket failing.
pub fn is_tls_refusal(error: &io::Error) -> bool {
    rustls_error(error).is_some() || error.kind() == io::ErrorKind::InvalidInput
}

fn rustls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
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
