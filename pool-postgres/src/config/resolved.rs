//! What the keys of a connection string mean.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pool_core::ConfigError;
use pool_core::adapter::Password;
use pool_net::{Endpoint, Host, TcpOptions, TlsFile};
use tokio_postgres::config::ChannelBinding;

use super::params::Params;
use super::value::Value;
use super::{Pooler, SessionSettings, user_file};

pub(super) const DEFAULT_PORT: u16 = 5432;

/// Everything that a connect needs to know.
#[derive(Default)]
pub(crate) struct ResolvedConfig {
    /// Never empty.
    pub hosts: Vec<Host>,
    pub user: String,
    pub database: String,
    pub password: Option<Password>,
    pub password_file: Option<PathBuf>,
    pub application_name: Option<String>,
    /// The user's own command-line switches for the server.
    pub options: String,
    pub settings: SessionSettings,
    /// libpq's `connect_timeout`, which is for each host.
    pub host_timeout: Option<Duration>,
    pub target: TargetAttrs,
    pub shuffle_hosts: bool,
    pub pooler: Option<Pooler>,
    pub tcp: TcpOptions,
    pub tls: TlsOptions,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TargetAttrs {
    #[default]
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// `sslmode`, from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(crate) struct TlsOptions {
    pub mode: SslMode,
    pub channel_binding: ChannelBinding,
    /// Whether to start the handshake without asking the server first.
    pub direct: bool,
    pub sni: bool,
    /// The lowest and highest `x` of TLS 1.x.
    pub versions: (u8, u8),
    pub system_roots: bool,
    pub send_certificate: bool,
    pub roots: TlsFile,
    pub revocations: TlsFile,
    pub certificate: TlsFile,
    pub key: TlsFile,
}

impl Default for TlsOptions {
    fn default() -> Self {
        let default_location =
            |name: &str| TlsFile::Default(user_file(&format!(".postgresql/{name}"), name));
        Self {
            mode: SslMode::Prefer,
            channel_binding: ChannelBinding::Prefer,
            direct: false,
            sni: true,
            versions: (2, 3),
            system_roots: false,
            send_certificate: true,
            roots: default_location("root.crt"),
            revocations: default_location("root.crl"),
            certificate: default_location("postgresql.crt"),
            key: default_location("postgresql.key"),
        }
    }
}

/// A configuration while its keys are being read, with the three lists that make up its hosts.
#[derive(Default)]
struct ConfigBuilder {
    config: ResolvedConfig,
    names: Vec<String>,
    addresses: Vec<Option<IpAddr>>,
    ports: Vec<u16>,
}

impl ResolvedConfig {
    /// Checks one value, without regard to the other keys.
    pub(super) fn check(key: &str, value: &str) -> Result<(), ConfigError> {
        ConfigBuilder::default().apply(key, value)
    }

    pub(super) fn read(params: &Params) -> Result<Self, ConfigError> {
        let mut builder = ConfigBuilder::default();
        for (key, value) in params.iter() {
            builder.apply(key, value)?;
        }
        let mut config = Self {
            hosts: builder.hosts()?,
            ..builder.config
        };
        if config.user.is_empty() {
            config.user = whoami::username().map_err(|error| {
                ConfigError::new(format!(
                    "no `user` is given, and this process has no user name: {error}"
                ))
            })?;
        }
        if config.database.is_empty() {
            config.database.clone_from(&config.user);
        }
        config.password_file =
            (config.password_file).or_else(|| user_file(".pgpass", "pgpass.conf"));
        if config.tls.system_roots && !params.has("sslmode") {
            config.tls.mode = SslMode::VerifyFull;
        }
        match config.tls.contradiction() {
            Some(contradiction) => Err(ConfigError::new(contradiction)),
            None => Ok(config),
        }
    }
}

impl TlsOptions {
    fn contradiction(&self) -> Option<&'static str> {
        let (lowest, highest) = self.versions;
        if self.system_roots && self.mode != SslMode::VerifyFull {
            Some(
                "`sslrootcert=system` needs `sslmode=verify-full`: anyone can get a certificate from those authorities",
            )
        } else if self.direct && self.mode < SslMode::Require {
            Some("`sslnegotiation=direct` needs `sslmode=require` or stronger")
        } else if self.channel_binding == ChannelBinding::Require && self.mode == SslMode::Disable {
            Some("`channel_binding=require` needs TLS, which `sslmode=disable` turns off")
        } else if highest < lowest.max(2) {
            Some("`ssl_max_protocol_version` is below TLSv1.2 or `ssl_min_protocol_version`")
        } else {
            None
        }
    }
}

impl ConfigBuilder {
    fn apply(&mut self, key: &str, text: &str) -> Result<(), ConfigError> {
        let value = Value { key, text };
        if text.contains('\0') {
            return Err(value.expected("text without a NUL character"));
        }
        let config = &mut self.config;
        let (tcp, tls) = (&mut config.tcp, &mut config.tls);
        match key {
            "host" => self.names = value.list(Value::host)?,
            "hostaddr" => self.addresses = value.list(Value::address)?,
            "port" => self.ports = value.list(Value::port)?,
            "user" => config.user = text.to_owned(),
            "dbname" => config.database = text.to_owned(),
            "password" => config.password = value.given().map(Password::fixed),
            "passfile" => config.password_file = value.given().map(PathBuf::from),
            "options" => config.options = text.to_owned(),
            // Keys come in alphabetical order, so the fallback comes second.
            "application_name" | "fallback_application_name" => {
                let name = config.application_name.take();
                config.application_name = name.or(value.given().map(str::to_owned));
            }
            "datestyle" | "geqo" | "timezone" if value.is("default") => {}
            "datestyle" | "geqo" | "timezone" => config.settings.set(key, text.trim_ascii()),
            // Tools add this to every URL, and a pooler could not pass it on.
            "schema" if text == "public" => {}
            "schema" => config.settings.set_search_path([text]),

            "connect_timeout" => config.host_timeout = value.duration(Duration::from_secs)?,
            "target_session_attrs" => config.target = value.one_of(TARGETS)?,
            "load_balance_hosts" => {
                config.shuffle_hosts = value.one_of(&[("disable", false), ("random", true)])?
            }
            "pgbouncer" => config.pooler = value.flag()?.then_some(Pooler::Transaction),
            "pooler" => config.pooler = Some(value.one_of(POOLERS)?),

            "keepalives" => tcp.keepalives = value.flag()?,
            "keepalives_idle" => tcp.idle = value.duration(Duration::from_secs)?,
            "keepalives_interval" => tcp.interval = value.duration(Duration::from_secs)?,
            "keepalives_count" => tcp.count = value.positive()?,
            "tcp_user_timeout" => {
                tcp.user_timeout = value.duration(Duration::from_millis)?;
                tcp.user_timeout_is_strict = true;
            }

            "sslmode" => tls.mode = value.one_of(SSL_MODES)?,
            "channel_binding" => tls.channel_binding = value.one_of(CHANNEL_BINDINGS)?,
            "sslnegotiation" => {
                tls.direct = value.one_of(&[("postgres", false), ("direct", true)])?
            }
            "sslsni" => tls.sni = value.flag()?,
            "ssl_min_protocol_version" => tls.versions.0 = value.one_of(TLS_VERSIONS)?,
            "ssl_max_protocol_version" => tls.versions.1 = value.one_of(TLS_VERSIONS)?,
            "sslcertmode" => {
                tls.send_certificate = value.one_of(&[("disable", false), ("allow", true)])?
            }
            "sslrootcert" if value.is("system") => tls.system_roots = true,
            "sslrootcert" => value.name_file(&mut tls.roots),
            "sslcrl" => value.name_file(&mut tls.revocations),
            "sslcert" => value.name_file(&mut tls.certificate),
            "sslkey" => value.name_file(&mut tls.key),

            // An unsupported value is refused, because ignoring it could remove a protection.
            "gssencmode" => value.one_of(&[("disable", ()), ("prefer", ())])?,
            "min_protocol_version" => value.one_of(&[("3.0", ())])?,
            "replication" if value.flag().is_ok_and(|on| !on) => {}
            "replication" | "require_auth" | "requirepeer" | "sslcrldir" if !text.is_empty() => {
                return Err(ConfigError::new(format!("`{key}` is not supported")));
            }
            // The rest change nothing here: text is always UTF-8, and there is no GSSAPI.
            _ => {}
        }
        Ok(())
    }

    fn hosts(&self) -> Result<Vec<Host>, ConfigError> {
        let (names, addresses, ports) = (self.names.len(), self.addresses.len(), self.ports.len());
        let count = names.max(addresses).max(1);
        if names != addresses && names.min(addresses) > 0 {
            return Err(ConfigError::new(format!(
                "`host` has {names} entries, but `hostaddr` has {addresses}"
            )));
        }
        if ports > 1 && ports != count {
            return Err(ConfigError::new(format!(
                "`port` has {ports} entries, but `host` has {count}"
            )));
        }
        let host = |index: usize| {
            let name = self.names.get(index).map_or("", String::as_str);
            let port = self.ports.get(index).or(self.ports.first());
            Host {
                endpoint: endpoint(name, self.addresses.get(index).copied().flatten()),
                port: port.copied().unwrap_or(DEFAULT_PORT),
            }
        };
        Ok((0..count).map(host).collect())
    }
}

fn endpoint(name: &str, address: Option<IpAddr>) -> Endpoint {
    let name = match (name, address) {
        ("", None) => return default_endpoint(),
        ("", Some(address)) => address.to_string(),
        (name, None) if Path::new(name).has_root() => return Endpoint::Directory(name.into()),
        (name, _) => name.to_owned(),
    };
    Endpoint::Network { name, address }
}

/// Where libpq looks when no host is given. Debian and Red Hat build it with the first
/// directory.
pub(super) fn default_endpoint() -> Endpoint {
    const PACKAGED: &str = "/var/run/postgresql";
    if !cfg!(unix) {
        endpoint("localhost", None)
    } else if Path::new(PACKAGED).is_dir() {
        Endpoint::Directory(PACKAGED.into())
    } else {
        Endpoint::Directory("/tmp".into())
    }
}

const TARGETS: &[(&str, TargetAttrs)] = &[
    ("any", TargetAttrs::Any),
    ("read-write", TargetAttrs::ReadWrite),
    ("read-only", TargetAttrs::ReadOnly),
    ("primary", TargetAttrs::Primary),
    ("standby", TargetAttrs::Standby),
    ("prefer-standby", TargetAttrs::PreferStandby),
];

const SSL_MODES: &[(&str, SslMode)] = &[
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

const CHANNEL_BINDINGS: &[(&str, ChannelBinding)] = &[
    ("disable", ChannelBinding::Disable),
    ("prefer", ChannelBinding::Prefer),
    ("require", ChannelBinding::Require),
];

const POOLERS: &[(&str, Pooler)] = &[
    ("transaction", Pooler::Transaction),
    ("session", Pooler::Session),
];

const TLS_VERSIONS: &[(&str, u8)] = &[("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
