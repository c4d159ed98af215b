//! Where and how to connect: the connector's own settings, read as libpq reads them.
//!
//! [`syntax`] splits a connection string into [`Params`], which adds the service file and the
//! environment. A [`ResolvedConfig`] is what those mean.

mod params;
mod password_file;
mod resolved;
mod session;
mod syntax;
mod value;

pub(crate) use password_file::PasswordFile;
pub(crate) use pool_net::{Endpoint, Host, TcpOptions, TlsFile};
pub(crate) use resolved::{ResolvedConfig, SslMode, TargetAttrs, TlsOptions};
pub(crate) use session::SessionSettings;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use pool_core::adapter::{Password, Secret};
use pool_core::{BoxError, ConfigError, TimeLimit};

use params::Params;

/// How a pooler such as PgBouncer, between this pool and the server, hands out server sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooler {
    /// Each transaction may run on another session.
    Transaction,
    /// A connection keeps its session.
    Session,
}

/// The connector for a PostgreSQL server.
///
/// It parses from a URL or a `key=value` string, as libpq does. What neither the string nor a
/// setter gives is taken from the `PG*` variables when the pool is built.
///
/// ```
/// use std::time::Duration;
/// use pool_postgres::Postgres;
///
/// let from_url: Postgres = "postgres://app@localhost/shop?sslmode=verify-full".parse()?;
///
/// let by_hand = Postgres::new()
///     .host("localhost")
///     .user("app")
///     .password("any / ch@racters")
///     .database("shop")
///     .statement_timeout(Duration::from_secs(30));
/// # Ok::<(), pool_core::ConfigError>(())
/// ```
#[derive(Clone, Default)]
pub struct Postgres {
    params: Params,
    password: Option<Password>,
    settings: SessionSettings,
    root_certificates: Option<TlsFile>,
    client_certificate: Option<(TlsFile, TlsFile)>,
    pub(crate) sessions: crate::connector::Sessions,
}

impl Postgres {
    /// A connector with nothing set, which follows the `PG*` variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the host: a name, an IP address, the directory of a Unix socket, or several of them
    /// between commas.
    #[must_use]
    pub fn host(self, host: impl Into<String>) -> Self {
        // An address that went with the old host would silently win over the new one.
        self.with("host", host).with("hostaddr", "")
    }

    /// Sets the port of every host. The default is 5432.
    #[must_use]
    pub fn port(self, port: u16) -> Self {
        self.with("port", port.to_string())
    }

    /// Sets the user to log in as. The default is the name of this process's user.
    #[must_use]
    pub fn user(self, user: impl Into<String>) -> Self {
        self.with("user", user)
    }

    /// Sets the password.
    #[must_use]
    pub fn password(mut self, password: impl Into<Secret>) -> Self {
        self.password = None;
        self.with("password", password.into().expose())
    }

    /// Asks `provider` for the password before every connect, for credentials that rotate.
    ///
    /// Its time counts toward `connect_timeout`. If it fails, the connect does, and the pool tries
    /// again as it would after a network error. Its error is shown, so it must hold no secret.
    ///
    /// ```
    /// # use pool_postgres::Postgres;
    /// let server = Postgres::new().password_provider(|| tokio::fs::read_to_string("/run/token"));
    /// ```
    #[must_use]
    pub fn password_provider<F, S, E>(
        mut self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<S, E>> + Send + 'static,
        S: Into<Secret>,
        E: Into<BoxError>,
    {
        self.password = Some(Password::provider(provider));
        self
    }

    /// Sets the database. The default is the user's name.
    #[must_use]
    pub fn database(self, database: impl Into<String>) -> Self {
        self.with("dbname", database)
    }

    /// Sets the name that the pool's sessions have in `pg_stat_activity`.
    #[must_use]
    pub fn application_name(self, name: impl Into<String>) -> Self {
        self.with("application_name", name)
    }

    /// Says how the pooler in front of the server works. Without this, one that is detected is
    /// taken to work in [`Transaction`](Pooler::Transaction) mode.
    #[must_use]
    pub fn pooler(self, mode: Pooler) -> Self {
        match mode {
            Pooler::Transaction => self.with("pooler", "transaction"),
            Pooler::Session => self.with("pooler", "session"),
        }
    }

    /// Trusts the authorities in this PEM text, in place of an `sslrootcert` file.
    ///
    /// The default `sslmode` then becomes `verify-full`.
    ///
    /// ```
    /// # use pool_postgres::Postgres;
    /// # let pem = String::new();
    /// let server = Postgres::new().host("db.example.com").root_certificates_pem(pem);
    /// ```
    #[must_use]
    pub fn root_certificates_pem(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.root_certificates = Some(TlsFile::Memory(pem.as_ref().into()));
        self
    }

    /// Identifies the client with this certificate and unencrypted private key, as PEM text, in
    /// place of the `sslcert` and `sslkey` files. Intermediate certificates may follow the first.
    #[must_use]
    pub fn client_certificate_pem(
        mut self,
        certificate: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Self {
        let memory = |pem: &[u8]| TlsFile::Memory(pem.into());
        self.client_certificate = Some((memory(certificate.as_ref()), memory(key.as_ref())));
        self
    }

    /// Sets any key of a connection string, such as `sslmode`. The value needs no escaping.
    ///
    /// # Errors
    ///
    /// If the key is unknown, or the value is not one that it takes.
    pub fn param(mut self, key: &str, value: &str) -> Result<Self, ConfigError> {
        self.params.insert(key, value)?;
        Ok(self)
    }

    /// Gives every session a value for a server parameter, which each borrower finds in force.
    #[must_use]
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.set(name, value);
        self
    }

    /// Sets the schemas that every session searches, by their exact names.
    #[must_use]
    pub fn search_path(mut self, schemas: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.settings.set_search_path(schemas);
        self
    }

    /// Has the server stop any statement that runs for longer than this.
    #[must_use]
    pub fn statement_timeout(self, limit: impl Into<TimeLimit>) -> Self {
        // The server takes whole milliseconds, and reads 0 as no limit.
        let milliseconds = limit.into().duration().map_or(0, |limit| {
            let rounded_up = limit.as_nanos().div_ceil(1_000_000).max(1);
            i32::try_from(rounded_up).unwrap_or(i32::MAX)
        });
        self.setting("statement_timeout", milliseconds.to_string())
    }

    /// Has every session act as this role, as after `SET ROLE`.
    #[must_use]
    pub fn role(self, role: impl Into<String>) -> Self {
        self.setting("role", role)
    }

    fn with(mut self, key: &'static str, value: impl Into<String>) -> Self {
        self.params.set(key, value.into());
        self
    }

    /// Fills in what is missing from the service file and the environment, and checks the result.
    pub(crate) fn resolve(&self) -> Result<ResolvedConfig, ConfigError> {
        let mut params = self.params.with_defaults()?;
        if self.root_certificates.is_some() {
            params.set("sslrootcert", String::new());
            if !params.has("sslmode") {
                params.set("sslmode", "verify-full".to_owned());
            }
        }
        let mut config = ResolvedConfig::read(&params)?;
        if let Some(roots) = self.root_certificates.clone() {
            config.tls.roots = roots;
        }
        if let Some(identity) = self.client_certificate.clone() {
            (config.tls.certificate, config.tls.key) = identity;
        }
        config.settings.extend(&self.settings);
        if self.password.is_some() {
            config.password.clone_from(&self.password);
        }
        Ok(config)
    }
}

impl FromStr for Postgres {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let mut pairs = syntax::parse(text)?.into_iter();
        pairs.try_fold(Self::new(), |so_far, (key, value)| {
            so_far.param(&key, &value)
        })
    }
}

pool_core::deserialize_from_str!(Postgres, "a PostgreSQL connection string");

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Postgres");
        self.params.show(&mut out);
        if let Some(password) = &self.password {
            out.field("password", password);
        }
        // A setting's value may be a secret of the application's.
        for (name, _) in self.settings.iter() {
            out.field(name, &Secret::default());
        }
        out.finish()
    }
}

/// One of the files that libpq looks for among the user's own, by its names on Unix and on Windows.
fn user_file(unix: &str, windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        let data = PathBuf::from(std::env::var_os("APPDATA")?);
        Some(data.join("postgresql").join(windows))
    } else {
        Some(std::env::home_dir()?.join(unix))
    }
}
