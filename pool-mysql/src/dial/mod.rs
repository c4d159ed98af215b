//! Choosing a host, and logging in to it.

mod error;
mod host;
mod stop;

pub(crate) use error::DialError;
pub(crate) use host::Host;
pub(crate) use stop::{INSTANCE, STOPPERS, ServerSession};

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use mysql_async::{Conn, DriverError, OptsBuilder};
use parking_lot::Mutex;
use pool_core::adapter::{Secret, ServerLimits};
use pool_core::{Budget, ConfigError, Settings};

use crate::config::Address;
use crate::session::{Login, Session, SessionSettings};
use crate::{Error, MySql, SslMode};

/// The system's default is two hours.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// What one pool's connects share.
pub(crate) struct Dialer {
    pub resets: bool,
    pub pool: Settings,
    config: MySql,
    settings: SessionSettings,
    read_only: bool,
    hosts: Vec<Arc<Host>>,
    /// The host that last served. Connects start there, so a dead one is not tried by each.
    favourite: AtomicUsize,
    /// Each of several hosts' share of `connect_timeout`.
    patience: Option<Duration>,
    budget: Option<(Budget, usize)>,
    limits: Mutex<Option<ServerLimits>>,
}

impl Dialer {
    pub fn new(config: MySql, settings: &Settings) -> Result<Self, ConfigError> {
        config.tls.check()?;
        // The login packet ends these at the first NUL, and would read the rest as other fields.
        if config.user.contains('\0') || config.database.contains('\0') {
            return Err(ConfigError::new("a user or a database cannot contain NUL"));
        }
        let count = config.hosts.len() as u32;
        let limit = settings.limits.connect_timeout.duration();
        Ok(Self {
            resets: settings.reset,
            pool: settings.clone(),
            settings: SessionSettings::new(&config, settings.read_only)?,
            read_only: settings.read_only,
            hosts: config.hosts.iter().map(Host::new).collect(),
            favourite: AtomicUsize::new(0),
            patience: limit.filter(|_| count > 1).map(|limit| limit / count),
            budget: (settings.budget).map(|budget| (budget, settings.limits.max_size)),
            limits: Mutex::new(None),
            config,
        })
    }

    pub async fn dial(&self) -> Result<Session, Error> {
        let password = self.password().await?;
        let first = self.favourite.load(Relaxed);
        let mut failures = Vec::new();
        for index in (first..self.hosts.len()).chain(0..first) {
            let host = &self.hosts[index];
            let attempt = self.open(host, &password);
            let outcome = match self.patience {
                Some(patience) => (tokio::time::timeout(patience, attempt).await)
                    .unwrap_or(Err(DialError::Silent)),
                None => attempt.await,
            };
            match outcome {
                Ok(session) => {
                    self.favourite.store(index, Relaxed);
                    return Ok(session);
                }
                Err(error) => failures.push((host.address.to_string(), error)),
            }
        }
        Err(Error::connect(failures))
    }

    pub fn check_budget(&self) -> Result<(), Error> {
        match (*self.limits.lock(), self.budget) {
            (Some(limits), Some((budget, max_size))) => {
                Ok(limits.check(budget, max_size + STOPPERS)?)
            }
            _ => Ok(()),
        }
    }

    async fn password(&self) -> Result<Secret, Error> {
        self.config.password.get().await.map_err(Error::provider)
    }

    async fn open(&self, host: &Arc<Host>, password: &Secret) -> Result<Session, DialError> {
        let alarms = host.alarms();
        let mut conn = self.log_in(host, password).await?;
        let login = Login::read(&mut conn, &self.settings).await?;
        // A lone host is taken as it is: it may be a replica, or be about to be promoted.
        if !login.writable && !self.read_only && self.hosts.len() > 1 {
            let _ = conn.disconnect().await;
            return Err(DialError::ReadOnly);
        }
        *self.limits.lock() = Some(login.limits);
        Ok(Session::new(conn, login, Arc::clone(host), alarms))
    }

    async fn log_in(&self, host: &Host, password: &Secret) -> Result<Conn, DialError> {
        let config = &self.config;
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let options = OptsBuilder::from_opts(config.driver.clone())
            .user(given(&config.user))
            .pass(given(password.expose()))
            .db_name(given(&config.database))
            .tcp_keepalive(config.driver.tcp_keepalive().or(Some(TCP_KEEPALIVE)))
            // Otherwise the driver leaves TCP for whichever socket path the server names.
            .prefer_socket(false);
        match &host.address {
            Address::Socket(path) => Ok(Conn::new(options.socket(Some(path))).await?),
            Address::Tcp(name, port) => {
                let options = options.ip_or_hostname(name).tcp_port(*port);
                self.log_in_over_tcp(host, options).await
            }
        }
    }

    async fn log_in_over_tcp(&self, host: &Host, plain: OptsBuilder) -> Result<Conn, DialError> {
        use mysql_async::Error::Driver;

        let mode = self.config.tls.mode();
        if mode != SslMode::Disabled && !host.lacks_tls.load(Relaxed) {
            let tls = self.config.tls.load().await?;
            let error = match Conn::new(plain.clone().ssl_opts(tls.clone())).await {
                Ok(conn) => return Ok(conn),
                Err(error) => error,
            };
            match (mode, &error, error::certified_name(&error)) {
                (SslMode::Preferred, Driver(DriverError::NoClientSslFlagFromServer), _) => {}
                // The driver's switch for skipping the name does nothing with this rustls. So ask
                // for the name that the certificate has, which checks its chain all the same.
                (SslMode::VerifyCa, _, Some(name)) => {
                    let tls = tls.with_danger_tls_hostname_override(Some(name));
                    return Ok(Conn::new(plain.ssl_opts(tls)).await?);
                }
                _ => return Err(error.into()),
            }
        }
        let outcome = Conn::new(plain).await;
        host.lacks_tls.store(outcome.is_ok(), Relaxed);
        Ok(outcome?)
    }
}
