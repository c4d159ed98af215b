//! Which deployment to connect to, and how the pool's limits become the driver's options.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use mongodb::options::{ClientOptions, ConnectionString, Credential, HostInfo, ServerAddress};
use pool_core::adapter::{Secret, refuse_pool_option, unquote};
use pool_core::{ConfigError, Limits};

use crate::connector::PoolState;

type Adjustment = Arc<dyn Fn(&mut ClientOptions) + Send + Sync>;

/// The connector for MongoDB.
///
/// Parse it from a `mongodb://` or `mongodb+srv://` URL, or start from [`new`](Self::new). With
/// the feature `serde` it deserializes from a URL.
///
/// ```
/// use pinjam::mongodb::MongoDb;
///
/// let parsed: MongoDb = "mongodb://app:secret@localhost/shop".parse()?;
/// let built = MongoDb::new().user("app").password("secret").database("shop");
/// # Ok::<(), pinjam::ConfigError>(())
/// ```
///
/// An option that the driver cannot honour does not compile:
///
/// ```compile_fail,E0080
/// # use pinjam::{mongodb::MongoDb, prelude::*};
/// #[derive(Pool)]
/// #[pool(max_lifetime = "1h")]
/// struct ShopConfig {
///     #[pool(connector)]
///     server: MongoDb,
/// }
/// ```
#[derive(Clone)]
pub struct MongoDb {
    url: ConnectionString,
    /// The driver drops the `authSource` of a URL that has no user, but `user` may add one later.
    spare_auth_source: Option<String>,
    adjustments: Vec<Adjustment>,
    /// Set when a pool is built.
    pub(crate) shared: Option<Arc<PoolState>>,
}

impl MongoDb {
    /// A connector for `localhost:27017`, with no login.
    pub fn new() -> Self {
        "mongodb://localhost".parse().expect("a valid URL")
    }

    /// Sets the host's name or IP address, in place of all those of the URL.
    #[must_use]
    pub fn host(mut self, host: impl Into<String>) -> Self {
        let port = match &self.url.host_info {
            HostInfo::HostIdentifiers(hosts) => match hosts.first() {
                Some(ServerAddress::Tcp { port, .. }) => *port,
                _ => None,
            },
            _ => None,
        };
        let host = host.into().trim().trim_matches(['[', ']']).to_lowercase();
        self.url.host_info = HostInfo::HostIdentifiers(vec![ServerAddress::Tcp { host, port }]);
        self
    }

    /// Sets the port of every host. Those of a `mongodb+srv://` URL come from DNS regardless.
    #[must_use]
    pub fn port(mut self, port: u16) -> Self {
        if let HostInfo::HostIdentifiers(hosts) = &mut self.url.host_info {
            for host in hosts {
                if let ServerAddress::Tcp { port: old, .. } = host {
                    *old = Some(port);
                }
            }
        }
        self
    }

    /// Sets the user to log in as.
    #[must_use]
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.credential().username = Some(user.into());
        self
    }

    /// Sets the password, as it is: it needs no escaping.
    #[must_use]
    pub fn password(mut self, password: impl Into<Secret>) -> Self {
        self.credential().password = Some(password.into().expose().to_owned());
        self
    }

    /// Sets the database of [`Handle::collection`](crate::Handle::collection). The default is
    /// `test`, as in MongoDB's shell.
    #[must_use]
    pub fn database(mut self, database: impl Into<String>) -> Self {
        self.url.default_database = Some(database.into());
        self
    }

    /// Sets the database that holds the user. The default is the one given to
    /// [`database`](Self::database), or without one `admin`.
    #[must_use]
    pub fn auth_source(mut self, database: impl Into<String>) -> Self {
        self.credential().source = Some(database.into());
        self
    }

    /// Adjusts the driver's options, for what a URL cannot say. A pool size or another limit of the
    /// pool's that is set here fails the connect.
    #[must_use]
    pub fn options(mut self, adjust: impl Fn(&mut ClientOptions) + Send + Sync + 'static) -> Self {
        self.adjustments.push(Arc::new(adjust));
        self
    }

    fn credential(&mut self) -> &mut Credential {
        let source = self.spare_auth_source.take();
        (self.url.credential).get_or_insert_with(|| Credential::builder().source(source).build())
    }

    /// The hosts without the login, for events and `Debug`.
    pub(crate) fn hosts(&self) -> String {
        match &self.url.host_info {
            HostInfo::HostIdentifiers(hosts) => {
                let hosts: Vec<String> = hosts.iter().map(ServerAddress::to_string).collect();
                hosts.join(",")
            }
            HostInfo::DnsRecord(name) => name.clone(),
            _ => String::new(),
        }
    }

    pub(crate) fn check(&self, limits: &Limits) -> Result<(), ConfigError> {
        if let Some(login) = &self.url.credential
            && login.username.is_none()
            && login.mechanism.is_none()
        {
            return Err(ConfigError::new(
                "a MongoDB `password` or `auth_source` needs a `user`",
            ));
        }
        match self.url.connect_timeout {
            Some(timeout) if timeout != connect_timeout(limits) => Err(ConfigError::new(format!(
                "`connectTimeoutMS={}` differs from the pool's `connect_timeout`: remove it from \
                 the connection string, and set `connect_timeout` in `#[pool(..)]` or on the builder",
                timeout.as_millis()
            ))),
            _ => Ok(()),
        }
    }

    /// The driver's options for a pool with these limits. A `mongodb+srv://` name is looked up here.
    pub(crate) async fn resolve(
        &self,
        limits: &Limits,
    ) -> Result<ClientOptions, pool_core::BoxError> {
        let mut options = ClientOptions::parse(self.url.clone()).await?;
        for adjust in &self.adjustments {
            adjust(&mut options);
        }
        let counts = [
            (&mut options.max_pool_size, limits.max_size, "max_size"),
            (&mut options.min_pool_size, limits.min_idle, "min_idle"),
            (
                &mut options.max_connecting,
                limits.max_connecting,
                "max_connecting",
            ),
        ];
        for (option, limit, name) in counts {
            apply_limit(option, Some(limit.try_into().unwrap_or(u32::MAX)), name)?;
        }
        let (idle, connect) = (limits.idle_timeout.duration(), connect_timeout(limits));
        apply_limit(&mut options.max_idle_time, idle, "idle_timeout")?;
        apply_limit(
            &mut options.connect_timeout,
            Some(connect),
            "connect_timeout",
        )?;
        Ok(options)
    }
}

/// The driver reads a timeout of zero as no timeout.
fn connect_timeout(limits: &Limits) -> Duration {
    limits.connect_timeout.duration().unwrap_or_default()
}

/// Sets one of the driver's options to the pool's limit, unless the user set it to something else.
fn apply_limit<T: PartialEq>(
    option: &mut Option<T>,
    limit: Option<T>,
    name: &str,
) -> Result<(), ConfigError> {
    if option.is_some() && *option != limit {
        return Err(ConfigError::new(format!(
            "`MongoDb::options` overrides the pool's `{name}`: set it in `#[pool(..)]` or on the builder"
        )));
    }
    *option = limit;
    Ok(())
}

impl Default for MongoDb {
    fn default() -> Self {
        Self::new()
    }
}

impl FromStr for MongoDb {
    type Err = ConfigError;

    fn from_str(url: &str) -> Result<Self, ConfigError> {
        let Some((scheme, rest)) = unquote(url).split_once("://") else {
            return Err(ConfigError::new(
                "a MongoDB URL starts with `mongodb://` or `mongodb+srv://`",
            ));
        };
        let query = rest.split_once('?').map_or("", |(_, query)| query);
        for (key, _) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            refuse_pool_option(key)?;
        }
        let scheme = scheme.to_ascii_lowercase();
        let parse = |login: &str| ConnectionString::parse(format!("{scheme}://{login}{rest}"));
        let url = parse("")
            .and_then(validate)
            .map_err(|error| ConfigError::new(format!("bad MongoDB URL: {}", error.kind)))?;
        Ok(Self {
            url,
            spare_auth_source: parse("anyone@").ok().and_then(|url| url.credential?.source),
            adjustments: Vec::new(),
            shared: None,
        })
    }
}

/// Makes the checks that the driver would otherwise leave until each connect, such as its refusal
/// of `socketTimeoutMS`.
fn validate(url: ConnectionString) -> mongodb::error::Result<ConnectionString> {
    let mut offline = url.clone();
    if let HostInfo::DnsRecord(host) = offline.host_info {
        // With a plain host in place of the SRV name, the driver does no I/O here.
        offline.host_info =
            HostInfo::HostIdentifiers(vec![ServerAddress::Tcp { host, port: None }]);
    }
    pool_core::block_on(ClientOptions::parse(offline).into_future()).map(|_| url)
}

pool_core::deserialize_from_str!(MongoDb, "a MongoDB URL");

impl fmt::Debug for MongoDb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MongoDb")
            .field("hosts", &self.hosts())
            .field("database", &self.url.default_database)
            .finish_non_exhaustive()
    }
}
