//! Where the server is, and how to log in.

mod tls;
mod url;

pub use tls::SslMode;

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use pool_core::BoxError;
use pool_core::adapter::{Password, Secret};
use pool_net::{Endpoint, Host, TcpOptions, TlsFile};

use crate::dial::Dialer;

const DEFAULT_PORT: u16 = 3306;
const DEFAULT_STATEMENT_CACHE: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// The values that `max_allowed_packet` can have.
pub(crate) const PACKET_LIMITS: RangeInclusive<usize> = 1024..=1 << 30;

/// The connector for MySQL and MariaDB. Parse it from a URL, set its parts one by one, or both.
///
/// ```
/// use pool_mysql::MySql;
///
/// let from_url: MySql = "mysql://app:p%40ss@db.internal/shop".parse()?;
/// let by_parts = MySql::new().host("db.internal").user("app").password("p@ss").database("shop");
/// # Ok::<(), pool_core::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct MySql {
    /// Never empty.
    pub(crate) hosts: Vec<Host>,
    pub(crate) user: String,
    pub(crate) password: Password,
    pub(crate) database: String,
    pub(crate) collation: Option<String>,
    pub(crate) time_zone: Option<String>,
    pub(crate) tls: tls::Tls,
    pub(crate) tcp: TcpOptions,
    pub(crate) allows_cleartext: bool,
    pub(crate) counts_found_rows: bool,
    /// `None` stands for the server's `max_allowed_packet`.
    pub(crate) max_packet: Option<usize>,
    pub(crate) statement_cache: NonZeroUsize,
    /// Set when a pool takes the connector.
    pub(crate) dialer: Option<Arc<Dialer>>,
}

impl MySql {
    /// A connector for `localhost:3306`, with no user, password or database.
    pub fn new() -> Self {
        Self {
            hosts: vec![tcp_host("localhost".into(), DEFAULT_PORT)],
            user: String::new(),
            password: Password::fixed(""),
            database: String::new(),
            collation: None,
            time_zone: None,
            tls: tls::Tls::default(),
            // The server reads a whole request before it runs it, so a write never waits for a lock.
            tcp: TcpOptions {
                user_timeout_is_strict: true,
                ..TcpOptions::default()
            },
            allows_cleartext: false,
            counts_found_rows: false,
            max_packet: None,
            statement_cache: DEFAULT_STATEMENT_CACHE,
            dialer: None,
        }
    }

    /// Connects to this one name or IP address, on the port set so far.
    pub fn host(self, host: impl Into<String>) -> Self {
        let hosts = vec![tcp_host(host.into().trim().into(), self.hosts[0].port)];
        Self { hosts, ..self }
    }

    /// Sets the port of every host.
    pub fn port(mut self, port: u16) -> Self {
        for host in &mut self.hosts {
            host.port = port;
        }
        self
    }

    /// Connects to this Unix socket, in place of any host.
    pub fn socket(self, path: impl Into<String>) -> Self {
        let hosts = vec![unix_host(path.into())];
        Self { hosts, ..self }
    }

    /// Sets the user.
    pub fn user(self, user: impl Into<String>) -> Self {
        let user = user.into();
        Self { user, ..self }
    }

    /// Sets the password, which needs no escaping here.
    pub fn password(self, password: impl Into<Secret>) -> Self {
        let password = Password::fixed(password);
        Self { password, ..self }
    }

    /// Asks `provider` for the password before every connect. Its error is the connect's.
    pub fn password_provider<F, S, E>(
        self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<S, E>> + Send + 'static,
        S: Into<Secret>,
        E: Into<BoxError>,
    {
        let password = Password::provider(provider);
        Self { password, ..self }
    }

    /// Sets the default database.
    pub fn database(self, database: impl Into<String>) -> Self {
        let database = database.into();
        Self { database, ..self }
    }

    /// Sets the session's collation, which must be one of `utf8mb4`.
    pub fn collation(self, collation: impl Into<String>) -> Self {
        let collation = Some(collation.into());
        Self { collation, ..self }
    }

    /// Sets the session's time zone, such as `+00:00`.
    pub fn time_zone(self, time_zone: impl Into<String>) -> Self {
        let time_zone = Some(time_zone.into());
        Self { time_zone, ..self }
    }

    /// Says whether to use TLS, and what to check. The default is [`SslMode::Preferred`].
    pub fn ssl_mode(mut self, mode: SslMode) -> Self {
        self.tls.mode = Some(mode);
        self
    }

    /// Trusts only the authorities in this PEM file. Unless TLS is disabled, the mode is then at
    /// least [`SslMode::VerifyCa`].
    pub fn ssl_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.authority = Some(TlsFile::Named(path.into()));
        self
    }

    /// Presents the client certificate in these PEM files.
    pub fn ssl_cert(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls.certificate = Some(TlsFile::Named(certificate.into()));
        self.tls.key = Some(TlsFile::Named(key.into()));
        self
    }

    /// Like [`ssl_ca`](Self::ssl_ca), with the PEM text in place of a file.
    pub fn root_certificates_pem(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.tls.authority = Some(TlsFile::Memory(pem.as_ref().into()));
        self
    }

    /// Like [`ssl_cert`](Self::ssl_cert), with the PEM texts in place of files.
    pub fn client_certificate_pem(
        mut self,
        certificate: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Self {
        self.tls.certificate = Some(TlsFile::Memory(certificate.as_ref().into()));
        self.tls.key = Some(TlsFile::Memory(key.as_ref().into()));
        self
    }

    pub(crate) fn addresses(&self) -> String {
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        hosts.join(",")
    }
}

impl Default for MySql {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MySql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySql")
            .field("hosts", &self.addresses())
            .field("user", &self.user)
            .field("password", &self.password)
            .field("database", &self.database)
            .field("ssl_mode", &self.tls.mode())
            .finish_non_exhaustive()
    }
}

fn tcp_host(name: String, port: u16) -> Host {
    let endpoint = Endpoint::Network {
        name,
        address: None,
    };
    Host { endpoint, port }
}

fn unix_host(path: String) -> Host {
    Host {
        endpoint: Endpoint::Unix(path.into()),
        port: DEFAULT_PORT,
    }
}
