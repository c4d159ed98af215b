//! TLS, in the words of the `mysql` client.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use mysql_async::{ClientIdentity, SslOpts};
use pool_core::ConfigError;

use super::url::fold;
use crate::dial::DialError;

/// Whether to use TLS, and what to check. A Unix socket never uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    /// No TLS.
    Disabled,
    /// TLS if the server offers it, with any certificate.
    Preferred,
    /// TLS, with any certificate.
    Required,
    /// TLS, with a certificate from the authority in `ssl-ca`, for any DNS name.
    VerifyCa,
    /// TLS, with a certificate for the host, from the authority in `ssl-ca` or else a public one.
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

#[derive(Clone, Debug, Default)]
pub(crate) struct Tls {
    pub mode: Option<SslMode>,
    pub authority: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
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
            return Err(ConfigError::new("`ssl-cert` and `ssl-key` need each other"));
        }
        if self.mode() == SslMode::VerifyCa && self.authority.is_none() {
            return Err(ConfigError::new(
                "`ssl-mode=VERIFY_CA` needs `ssl-ca`; for a public authority use VERIFY_IDENTITY",
            ));
        }
        Ok(())
    }

    /// The driver's options for one connect. The files are read each time, as they get renewed.
    pub async fn load(&self) -> Result<SslOpts, DialError> {
        // The driver takes rustls's process-wide provider, and rustls panics if there is none and
        // the build has two. One that the program has installed stays.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but needs no CMake"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let verifies = matches!(self.mode(), SslMode::VerifyCa | SslMode::VerifyIdentity);
        let mut options = SslOpts::default().with_danger_accept_invalid_certs(!verifies);
        if let Some(authority) = &self.authority {
            options = options
                .with_root_certs(vec![read(authority).await?.into()])
                .with_disable_built_in_roots(true);
        }
        if let (Some(certificate), Some(key)) = (&self.certificate, &self.key) {
            let (certificate, key) = (read(certificate).await?, read(key).await?);
            let identity = ClientIdentity::new(certificate.into(), key.into());
            options = options.with_client_identity(Some(identity));
        }
        Ok(options)
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, DialError> {
    let contents = tokio::fs::read(path).await;
    contents.map_err(|error| DialError::File(path.to_owned(), error))
}
