//! TLS, as libpq's `ssl*` keys describe it.

use std::io;

use pool_net::{Pem, TlsSettings};
use rustls::version::{TLS12, TLS13};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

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
        let allowed = options.versions.0..=options.versions.1;
        let versions: Vec<_> = [(2, &TLS12), (3, &TLS13)]
            .into_iter()
            .filter_map(|(minor, version)| allowed.contains(&minor).then_some(version))
            .collect();
        let no_file = TlsFile::NONE;
        let file_if = |is_used: bool, file| if is_used { file } else { &no_file };
        let settings = TlsSettings {
            // As in libpq, a root file turns verification on in every mode.
            roots: Pem(
                "sslrootcert",
                file_if(!options.system_roots, &options.roots),
            ),
            missing_roots: (options.mode == SslMode::VerifyCa)
                .then_some("`sslmode=verify-ca` needs `sslrootcert`, or ~/.postgresql/root.crt"),
            check_name: options.mode == SslMode::VerifyFull,
            revocations: Pem("sslcrl", &options.revocations),
            certificate: Pem(
                "sslcert",
                file_if(options.send_certificate, &options.certificate),
            ),
            key: Pem("sslkey", &options.key),
            versions: &versions,
        };
        let mut config = settings.load().await?;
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
        let stream = connect
            .connect(socket)
            .await
            .map_err(pool_net::Error::Handshake)?;
        let binding = stream.channel_binding();
        Ok((Box::new(stream), binding))
    }
}
