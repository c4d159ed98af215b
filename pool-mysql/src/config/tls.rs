//! TLS, in the words of the `mysql` client.

use std::str::FromStr;
use std::sync::Arc;

use pool_core::ConfigError;
use pool_net::{Pem, Socket, TlsFile, TlsSettings};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::ALL_VERSIONS;

use super::url::fold;

/// Whether to use TLS, and what to check. A Unix socket never uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    /// No TLS.
    Disabled,
    /// TLS if the server offers it, with any certificate.
    Preferred,
    /// TLS, with any certificate.
    Required,
    /// TLS, with a certificate from the authority in `ssl-ca`, whatever host it names.
    VerifyCa,
    /// TLS, with a certificate for the host, from the authority in `ssl-ca` or else one of the
    /// system's.
    VerifyIdentity,
}

impl FromStr for SslMode {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        match &*fold(text) {
            "disabled" | "disable" => Ok(Self::Disabled),
            "preferred" | "prefer" => Ok(Self::Preferred),
            "required" | "require" => Ok(Self::Required),
            "verifyca" => Ok(Self::VerifyCa),
            "verifyidentity" | "verifyfull" => Ok(Self::VerifyIdentity),
            _ => Err(ConfigError::new(
                "`ssl-mode` must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY",
            )),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub mode: Option<SslMode>,
    pub authority: Option<TlsFile>,
    pub certificate: Option<TlsFile>,
    pub key: Option<TlsFile>,
}

impl Tls {
    /// Whoever names an authority means it to be checked.
    pub fn mode(&self) -> SslMode {
        match (self.mode, &self.authority) {
            (None | Some(SslMode::Preferred | SslMode::Required), Some(_)) => SslMode::VerifyCa,
            (mode, _) => mode.unwrap_or(SslMode::Preferred),
        }
    }

    pub fn check(&self) -> Result<(), ConfigError> {
        if self.certificate.is_some() != self.key.is_some() {
            return Err(ConfigError::new(
                "`ssl-cert` and `ssl-key` need each other; for an authority's certificate, which Prisma \
                 calls `sslcert`, use `ssl-ca`",
            ));
        }
        if self.mode() == SslMode::VerifyCa && self.authority.is_none() {
            return Err(ConfigError::new(
                "`ssl-mode=VERIFY_CA` needs `ssl-ca`; for a public authority use VERIFY_IDENTITY",
            ));
        }
        Ok(())
    }

    /// Starts TLS with the host called `name`. The files are read each time, as they get renewed.
    pub async fn handshake(
        &self,
        socket: Socket,
        name: &str,
    ) -> Result<TlsStream<Socket>, pool_net::Error> {
        let none = TlsFile::NONE;
        let settings = TlsSettings {
            roots: Pem("ssl-ca", self.authority.as_ref().unwrap_or(&none)),
            missing_roots: None,
            check_name: self.mode() == SslMode::VerifyIdentity,
            revocations: Pem("ssl-crl", &none),
            certificate: Pem("ssl-cert", self.certificate.as_ref().unwrap_or(&none)),
            key: Pem("ssl-key", self.key.as_ref().unwrap_or(&none)),
            versions: ALL_VERSIONS,
        };
        let connector = TlsConnector::from(Arc::new(settings.load().await?));
        let invalid = |_| pool_net::Error::Misconfigured("TLS cannot use this host name".into());
        let handshake = connector.connect(name.to_owned().try_into().map_err(invalid)?, socket);
        handshake.await.map_err(pool_net::Error::Handshake)
    }
}
