//! TLS, as libpq's `ssl*` keys describe it.

use std::io;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::OnceCell;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verify::{Trust, Verifier};
use super::{Cause, Socket};
use crate::config::{SslMode, TlsFile, TlsOptions};

/// A length of 8, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// Asks a server whether it will speak TLS, unless the handshake is to be `direct`.
pub(super) async fn is_offered(socket: &mut Socket, direct: bool) -> Result<bool, Cause> {
    if direct {
        return Ok(true);
    }
    socket.write_all(&SSL_REQUEST).await?;
    // Exactly one byte is read. Anything buffered after it would bypass the encryption.
    let answer = socket.read_u8().await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "connection closed"),
        _ => error,
    });
    match answer? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        b'E' => Err(io::Error::other("the server cannot start a session now").into()),
        _ => Err(io::Error::other("the answer is not PostgreSQL's").into()),
    }
}

/// What a handshake with one server needs.
#[derive(Clone)]
pub(super) struct Tls {
    connector: MakeRustlsConnect,
    name: String,
    pub direct: bool,
}

impl Tls {
    /// Reads the files anew, so that renewed certificates need no restart.
    pub(super) async fn load(options: &TlsOptions, name: &str) -> Result<Self, Cause> {
        // The provider is named, because the default one depends on the features of other crates.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is far lighter to build"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier = Verifier {
            trust: trust(options, &provider).await?,
            check_name: options.mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let allowed = options.versions.0..=options.versions.1;
        let versions: Vec<_> = [(2, &TLS12), (3, &TLS13)]
            .into_iter()
            .filter_map(|(minor, version)| allowed.contains(&minor).then_some(version))
            .collect();
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(unusable("ssl_max_protocol_version"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity(options, &provider).await? {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = options.sni;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self {
            connector: MakeRustlsConnect::new(config),
            name: name.to_owned(),
            direct: options.direct,
        })
    }

    pub(super) async fn handshake(
        &self,
        socket: Socket,
    ) -> Result<(Socket, ChannelBinding), Cause> {
        let mut connector = self.connector.clone();
        let Ok(connect) = MakeTlsConnect::<Socket>::make_tls_connect(&mut connector, &self.name);
        let stream = connect.connect(socket).await.map_err(Cause::Handshake)?;
        let binding = stream.channel_binding();
        Ok((Box::new(stream), binding))
    }
}

/// The trusted authorities, or `None` if any certificate is accepted. As in libpq, a root file
/// turns verification on in every mode.
async fn trust(
    options: &TlsOptions,
    provider: &Arc<CryptoProvider>,
) -> Result<Option<Trust>, Cause> {
    let user_roots: Vec<CertificateDer<'static>> = if options.system_roots {
        Vec::new()
    } else {
        read_pem(&options.roots, "sslrootcert").await?
    };
    let roots = match options.mode {
        _ if !user_roots.is_empty() => store(user_roots.clone()),
        SslMode::VerifyFull => system_roots().await?,
        SslMode::VerifyCa => {
            return Err(Cause::misconfigured(
                "`sslmode=verify-ca` needs `sslrootcert`, or ~/.postgresql/root.crt",
            ));
        }
        _ => return Ok(None),
    };
    let revocations = read_pem(&options.revocations, "sslcrl").await?;
    let trust = Trust::new(roots, user_roots, revocations, provider.clone());
    trust.map(Some).map_err(unusable("sslrootcert` or `sslcrl"))
}

async fn system_roots() -> Result<Arc<RootCertStore>, Cause> {
    static ROOTS: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    let load = || async {
        let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
        let roots = store(found.map_err(io::Error::other)?.certs);
        if roots.is_empty() {
            return Err(Cause::misconfigured(
                "this system has no root certificates: install them, or set `sslrootcert`",
            ));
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

async fn identity(
    options: &TlsOptions,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>, Cause> {
    if !options.send_certificate {
        return Ok(None);
    }
    let chain: Vec<CertificateDer<'static>> = read_pem(&options.certificate, "sslcert").await?;
    if chain.is_empty() {
        return Ok(None);
    }
    let keys: Vec<PrivateKeyDer<'static>> = read_pem(&options.key, "sslkey").await?;
    let key = keys
        .into_iter()
        .next()
        .ok_or_else(|| Cause::misconfigured("`sslcert` needs `sslkey`"))?;
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(unusable("sslkey"))?;
    // The certificate is not checked against the key, because rustls cannot parse one of version 1,
    // which servers accept.
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// Reads the items of one kind. The list is empty only if a default file does not exist.
async fn read_pem<T: PemObject>(file: &TlsFile, key: &str) -> Result<Vec<T>, Cause> {
    const NOT_PEM: &str = "it does not hold what is needed, as unencrypted PEM";
    let parse = |bytes: &[u8]| {
        let items = T::pem_slice_iter(bytes).collect::<Result<Vec<T>, _>>();
        items.ok().filter(|items| !items.is_empty())
    };
    let path = match file {
        TlsFile::Memory(pem) => {
            let refusal = || format!("cannot use the text given in place of `{key}`: {NOT_PEM}");
            return parse(pem).ok_or_else(|| Cause::misconfigured(refusal()));
        }
        TlsFile::Named(path) => path,
        TlsFile::Default(Some(path)) if tokio::fs::metadata(path).await.is_ok() => path,
        TlsFile::Default(_) => return Ok(Vec::new()),
    };
    let refuse = |why: &str| {
        // A user who has put the key itself in place of its path must not find it in a log.
        let shown = path
            .to_str()
            .filter(|path| !path.contains("-----") && path.len() < 200);
        Cause::misconfigured(format!(
            "cannot use `{key}` ({}): {why}",
            shown.unwrap_or("not a path")
        ))
    };
    let bytes = tokio::fs::read(path)
        .await
        .map_err(|error| refuse(&error.to_string()))?;
    parse(&bytes).ok_or_else(|| refuse(NOT_PEM))
}

fn unusable<E: std::fmt::Display>(key: &str) -> impl Fn(E) -> Cause {
    move |error| Cause::misconfigured(format!("cannot use `{key}`: {error}"))
}
