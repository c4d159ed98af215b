//! Translating a connection string into sqlx's options.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pool_core::{BoxError, ConfigError};
use sqlx_postgres::{PgConnectOptions, PgSslMode};
use tokio_postgres::config::ChannelBinding;

use crate::config::{Endpoint, ResolvedConfig, SessionSettings, SslMode, TcpOptions, TlsFile};
use crate::dial::{Dialer, Route};
use crate::libraries::server::is_in_use;

/// Refuses the keys that sqlx has no way to honour.
pub(super) fn check(config: &ResolvedConfig) -> Result<(), ConfigError> {
    let (tls, tcp, usual) = (&config.tls, &config.tcp, TcpOptions::default());
    // As in libpq, a root certificate turns `require` into `verify-ca`.
    if tls.mode == SslMode::VerifyCa || (tls.mode == SslMode::Require && is_in_use(&tls.roots)) {
        return Err(ConfigError::new(
            "sqlx cannot honour `sslmode=verify-ca`, or `sslmode=require` with an `sslrootcert`: it \
             trusts the system's root certificates too, so any public certificate would pass; use \
             `sslmode=verify-full`, or the native connector",
        ));
    }
    let keys = [
        (
            "channel_binding=require",
            tls.channel_binding == ChannelBinding::Require,
        ),
        ("sslnegotiation=direct", tls.direct),
        ("sslsni=0", !tls.sni),
        (
            "sslcrl",
            tls.mode != SslMode::Disable && is_in_use(&tls.revocations),
        ),
        ("ssl_min_protocol_version", tls.versions.0 > 2),
        ("ssl_max_protocol_version", tls.versions.1 < 3),
        ("keepalives_idle", tcp.idle != usual.idle),
        ("keepalives_interval", tcp.interval != usual.interval),
        ("keepalives_count", tcp.count != usual.count),
        ("tcp_user_timeout", tcp.user_timeout_is_strict),
    ];
    match keys.into_iter().find(|&(_, is_set)| is_set) {
        Some((key, _)) => Err(ConfigError::new(format!(
            "sqlx does not support `{key}`; remove it, or use the native connector"
        ))),
        None => Ok(()),
    }
}

/// The options with which sqlx connects to the server that `route` names.
pub(super) async fn for_route(
    dialer: &Dialer,
    route: &Route,
) -> Result<PgConnectOptions, BoxError> {
    let (config, tls) = (dialer.config(), &dialer.config().tls);
    // Only a URL can give sqlx the startup packet's `options` as they are.
    let mut options: PgConnectOptions = match dialer.options_for(route) {
        "" => PgConnectOptions::new_without_pgpass(),
        text => {
            let text = utf8_percent_encode(text, NON_ALPHANUMERIC);
            format!("postgres://?options={text}").parse()?
        }
    };
    options = match &route.host.endpoint {
        Endpoint::Network { name, .. } => options.host(name),
        Endpoint::Directory(directory) | Endpoint::Unix(directory) => options.socket(directory),
    };
    options = options
        .port(route.host.port)
        .username(&config.user)
        .password(dialer.password_for(route).await?.expose())
        .database(&config.database);
    if let Some(ip) = route.ip {
        options = options.hostaddr(ip);
    }
    if let Some(name) = &config.application_name {
        options = options.application_name(name);
    }
    // sqlx's value changes nothing since PostgreSQL 12. It would override the user's own, and
    // PgBouncer refuses it.
    let settings = SessionSettings::from_options(dialer.options_for(route));
    if route.pooler.is_some() || settings.contains("extra_float_digits") {
        options = options.extra_float_digits(None);
    }
    if tls.mode == SslMode::Disable || !matches!(route.host.endpoint, Endpoint::Network { .. }) {
        return Ok(options.ssl_mode(PgSslMode::Disable));
    }

    let roots = read(&tls.roots).await?.filter(|_| !tls.system_roots);
    options = options.ssl_mode(match tls.mode {
        SslMode::Disable => PgSslMode::Disable,
        // sqlx's `Allow` never encrypts, even for a server that insists.
        SslMode::Allow | SslMode::Prefer => PgSslMode::Prefer,
        SslMode::Require if roots.is_none() => PgSslMode::Require,
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => PgSslMode::VerifyFull,
    });
    // Even an empty list is set, or sqlx would take `PGSSLROOTCERT=system` for the name of a file.
    options = options.ssl_root_cert_from_pem(roots.unwrap_or_default());
    if tls.send_certificate
        && let Some(certificate) = read(&tls.certificate).await?
    {
        let key = read(&tls.key).await?.ok_or("`sslcert` needs `sslkey`")?;
        options = (options.ssl_client_cert_from_pem(certificate)).ssl_client_key_from_pem(key);
    }
    Ok(options)
}

async fn read(file: &TlsFile) -> std::io::Result<Option<Vec<u8>>> {
    match file {
        TlsFile::Memory(pem) => Ok(Some(pem.to_vec())),
        TlsFile::Named(path) => tokio::fs::read(path).await.map(Some),
        TlsFile::Default(Some(path)) => Ok(tokio::fs::read(path).await.ok()),
        TlsFile::Default(None) => Ok(None),
    }
}
