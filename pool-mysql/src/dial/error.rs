//! Why one host gave no connection.

use std::path::PathBuf;
use std::{fmt, io};

use mysql_async::{DriverError, IoError};
use rustls::CertificateError;

use crate::error::Plainly;

/// The server's refusals that waiting does not cure.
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

#[derive(Debug)]
pub(crate) enum DialError {
    Driver(mysql_async::Error),
    File(PathBuf, io::Error),
    ReadOnly,
    Silent,
}

impl DialError {
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Driver(mysql_async::Error::Server(error)) => PERMANENT.contains(&error.code),
            Self::Driver(mysql_async::Error::Driver(error)) => matches!(
                error,
                DriverError::CleartextPluginDisabled
                    | DriverError::MysqlOldPasswordDisabled
                    | DriverError::NamedPipesDisabled
                    | DriverError::NoClientSslFlagFromServer
                    | DriverError::NoKeyFound
                    | DriverError::UnknownAuthPlugin { .. }
            ),
            Self::Driver(mysql_async::Error::Io(IoError::Tls(_))) | Self::File(..) => true,
            Self::Driver(error) => handshake_error(error).is_some(),
            Self::ReadOnly | Self::Silent => false,
        }
    }
}

/// A DNS name in a certificate that was refused for its names alone.
pub(super) fn certified_name(error: &mysql_async::Error) -> Option<String> {
    let rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext {
        presented,
        ..
    }) = handshake_error(error)?
    else {
        return None;
    };
    presented.iter().find_map(|name| {
        let name = name.strip_prefix("DnsName(\"")?.strip_suffix("\")")?;
        Some(name.replace('*', "any"))
    })
}

fn handshake_error(error: &mysql_async::Error) -> Option<&rustls::Error> {
    match error {
        mysql_async::Error::Io(IoError::Io(error)) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

impl From<mysql_async::Error> for DialError {
    fn from(error: mysql_async::Error) -> Self {
        Self::Driver(error)
    }
}

impl fmt::Display for DialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver(error) => Plainly(error).fmt(f),
            Self::File(path, error) => write!(f, "cannot read {}: {error}", path.display()),
            Self::ReadOnly => f.write_str("the server is read-only"),
            Self::Silent => f.write_str("no answer within its share of `connect_timeout`"),
        }
    }
}
