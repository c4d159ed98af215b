//! The configuration for a TLS handshake, from PEM files.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio::sync::OnceCell;

use crate::Error;
use crate::verify::{Trust, Verifier};

/// Where some PEM text is.
#[derive(Clone)]
pub enum TlsFile {
    /// A default path, if there is one. The file may be missing.
    Default(Option<PathBuf>),
    /// A path that the user gave. The file must exist.
    Named(PathBuf),
    /// The PEM text itself.
    Memory(Arc<[u8]>),
}

impl TlsFile {
    /// No file.
    pub const NONE: Self = Self::Default(None);
}

/// The name of an option, for error messages, and its file.
#[derive(Clone, Copy)]
pub struct Pem<'a>(pub &'static str, pub &'a TlsFile);

/// Whom to trust, and who we are.
pub struct TlsSettings<'a> {
    /// The only authorities to trust. If there are any, the server's certificate must come from one.
    pub roots: Pem<'a>,
    /// The error to give if there are no roots. Without one, any certificate is then accepted,
    /// unless `check_name` is set.
    pub missing_roots: Option<&'static str>,
    /// Whether the certificate must name the host. Without roots, the system's are then trusted.
    pub check_name: bool,
    /// Certificate revocation lists.
    pub revocations: Pem<'a>,
    /// The client's certificate.
    pub certificate: Pem<'a>,
    /// Its private key.
    pub key: Pem<'a>,
    /// The versions of TLS to offer.
    pub versions: &'a [&'static SupportedProtocolVersion],
}

impl TlsSettings<'_> {
    /// Reads the files. Call it for each connect, so that renewed certificates need no restart.
    ///
    /// # Errors
    ///
    /// If a file cannot be read or used.
    pub async fn load(&self) -> Result<ClientConfig, Error> {
        // The provider is named, because the default one depends on the features of other crates.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is far lighter to build"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier = Verifier {
            trust: self.trust(&provider).await?,
            check_name: self.check_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(self.versions)
            .map_err(|error| Error::Misconfigured(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match self.identity(&provider).await? {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        })
    }

    async fn trust(&self, provider: &Arc<CryptoProvider>) -> Result<Option<Trust>, Error> {
        let user_roots: Vec<CertificateDer<'static>> = self.roots.read().await?;
        let roots = match self.missing_roots {
            _ if !user_roots.is_empty() => store(user_roots.clone()),
            Some(why) => return Err(Error::Misconfigured(why.into())),
            None if self.check_name => system_roots(self.roots.0).await?,
            None => return Ok(None),
        };
        let revocations = self.revocations.read().await?;
        let culprit = match revocations.is_empty() {
            true => self.roots.0.into(),
            false => format!("{}` or `{}", self.roots.0, self.revocations.0),
        };
        let trust = Trust::new(roots, user_roots, revocations, provider.clone());
        trust.map(Some).map_err(|error| unusable(&culprit, error))
    }

    async fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, Error> {
        let chain: Vec<CertificateDer<'static>> = self.certificate.read().await?;
        if chain.is_empty() {
            return Ok(None);
        }
        let keys: Vec<PrivateKeyDer<'static>> = self.key.read().await?;
        let missing = || format!("`{}` needs `{}`", self.certificate.0, self.key.0);
        let key = (keys.into_iter().next()).ok_or_else(|| Error::Misconfigured(missing()))?;
        let key = provider.key_provider.load_private_key(key);
        // The certificate is not checked against the key, because rustls cannot parse one of
        // version 1, which servers accept.
        let key = key.map_err(|error| unusable(self.key.0, error))?;
        Ok(Some(CertifiedKey::new(chain, key)))
    }
}

impl Pem<'_> {
    /// Reads the items of one kind. The list is empty only if a default file does not exist.
    async fn read<T: PemObject>(self) -> Result<Vec<T>, Error> {
        const NOT_PEM: &str = "it does not hold what is needed, as unencrypted PEM";
        let Self(option, file) = self;
        let parse = |bytes: &[u8]| {
            let items = T::pem_slice_iter(bytes).collect::<Result<Vec<T>, _>>();
            items.ok().filter(|items| !items.is_empty())
        };
        let path = match file {
            TlsFile::Memory(pem) => {
                let why = || format!("cannot use the text given in place of `{option}`: {NOT_PEM}");
                return parse(pem).ok_or_else(|| Error::Misconfigured(why()));
            }
            TlsFile::Named(path) => path,
            TlsFile::Default(Some(path)) if tokio::fs::metadata(path).await.is_ok() => path,
            TlsFile::Default(_) => return Ok(Vec::new()),
        };
        let refuse = |why: &str| {
            // A user who has put the key itself in place of its path must not find it in a log.
            let shown = (path.to_str()).filter(|path| !path.contains("-----") && path.len() < 200);
            let shown = shown.unwrap_or("not a path");
            Error::Misconfigured(format!("cannot use `{option}` ({shown}): {why}"))
        };
        let bytes = (tokio::fs::read(path).await).map_err(|error| refuse(&error.to_string()))?;
        parse(&bytes).ok_or_else(|| refuse(NOT_PEM))
    }
}

async fn system_roots(option: &str) -> Result<Arc<RootCertStore>, Error> {
    static ROOTS: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    let load = || async {
        let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
        let roots = store(found.map_err(io::Error::other)?.certs);
        if roots.is_empty() {
            return Err(Error::Misconfigured(format!(
                "this system has no root certificates: install them, or set `{option}`"
            )));
        }
        Ok(roots)
    };
    ROOTS.get_or_try_init(load).await.cloned()
}

fn store(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Arc::new(store)
}

fn unusable(option: &str, error: impl fmt::Display) -> Error {
    Error::Misconfigured(format!("cannot use `{option}`: {error}"))
}
