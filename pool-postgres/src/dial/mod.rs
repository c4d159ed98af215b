//! Getting a connection: from a list of hosts to a session of the right kind.
//!
//! The driver only logs in. Sockets and TLS are made here, so that the caller can put a stream of
//! its own between them and the driver.

mod cancel;
mod driver_stream;
mod error;
mod inspect;
mod login;
#[cfg(any(feature = "diesel", feature = "sqlx"))]
mod route;
#[cfg(test)]
mod tests;
mod tls;

pub(crate) use cancel::Canceller;
pub(crate) use driver_stream::Connection;
pub use error::DialError;
pub(crate) use inspect::server_limits;
pub(crate) use pool_net::{Address, Stream};
#[cfg(any(feature = "diesel", feature = "sqlx"))]
pub(crate) use route::Route;

use std::time::Duration;

use parking_lot::Mutex;
use pool_core::adapter::{OverBudget, Secret, ServerLimits};
use pool_core::{Budget, ConfigError, Limits, Settings};
use pool_net::{Deadline, Hosts, Search};
use tokio_postgres::Client;

use crate::config::{Pooler, Postgres, ResolvedConfig, TargetAttrs};
use error::Cause;

/// The most that a server takes in a startup packet, less room for the keys.
const STARTUP_BYTES: usize = 9_900;

/// A stream to the server: TCP, TLS or a Unix socket.
pub(crate) type Socket = Box<dyn Stream>;

/// A session that is logged in and idle.
pub(crate) struct Dialed<S, H> {
    pub client: Client,
    /// The client works only while this is polled.
    pub connection: Connection<S>,
    /// The second value that `wrap` returned.
    pub handle: H,
    pub address: Address,
    pub canceller: Canceller,
    pub pooler: Option<Pooler>,
    /// Whether the session took writes when it began.
    pub writable: bool,
    /// Whether the startup packet had the pool's settings, which a pooler may refuse.
    #[cfg(any(feature = "diesel", feature = "sqlx"))]
    pub sent_settings: bool,
}

/// Opens the connections of one pool, and remembers which hosts have failed.
pub(crate) struct Dialer {
    config: ResolvedConfig,
    /// The startup packet's `options`, with the pool's settings.
    options: String,
    timeout: Option<Duration>,
    budget: Option<Budget>,
    max_size: usize,
    pub hosts: Hosts,
    /// The server's limits at the latest connect, if there is a budget to check.
    limits: Mutex<Option<ServerLimits>>,
}

/// The parameters of one pass over the host list. Only `prefer-standby` makes two passes.
struct Pass<'a, W> {
    target: TargetAttrs,
    password: Option<&'a Secret>,
    wrap: &'a W,
}

impl Dialer {
    pub(crate) fn new(postgres: &Postgres, settings: &Settings) -> Result<Self, ConfigError> {
        let mut config = postgres.resolve()?;
        if settings.read_only {
            config.settings.set("default_transaction_read_only", "on");
            // Every session of this pool is read-only, so only recovery tells the servers apart.
            config.target = match config.target {
                TargetAttrs::ReadWrite => TargetAttrs::Primary,
                TargetAttrs::ReadOnly => TargetAttrs::Standby,
                other => other,
            };
        }

        let options = config.settings.after(&config.options)?;
        let texts = [&options, &config.user, &config.database];
        let bytes: usize = texts
            .into_iter()
            .chain(&config.application_name)
            .map(String::len)
            .sum();
        if bytes > STARTUP_BYTES {
            return Err(ConfigError::new(format!(
                "the names, `options` and settings take {bytes} bytes, but a server accepts {STARTUP_BYTES}"
            )));
        }

        let limit = settings.limits.connect_timeout;
        let timeout = limit.duration().unwrap_or(Duration::MAX);
        if config.host_timeout > Some(timeout) && limit != Limits::DEFAULT.connect_timeout {
            return Err(ConfigError::new(format!(
                "`connect_timeout` in the connection string is longer than the pool's `connect_timeout` of {timeout:?}: remove one"
            )));
        }

        Ok(Self {
            options,
            timeout: limit.duration(),
            budget: settings.budget,
            max_size: settings.limits.max_size,
            hosts: Hosts::new(
                config.hosts.clone(),
                config.tcp.clone(),
                config.host_timeout,
                config.shuffle_hosts,
            ),
            limits: Mutex::new(None),
            config,
        })
    }

    /// The configured hosts.
    pub(crate) fn address(&self) -> String {
        self.hosts.to_string()
    }

    /// Compares the pool's budget with what the server said at the latest connect.
    pub(crate) fn check_budget(&self) -> Result<(), OverBudget> {
        match (self.budget, *self.limits.lock()) {
            (Some(budget), Some(limits)) => limits.check(budget, self.max_size),
            _ => Ok(()),
        }
    }

    pub(crate) fn database(&self) -> &str {
        &self.config.database
    }

    /// Opens a session, within `connect_timeout`.
    ///
    /// `wrap` is called for each attempt, above TLS. Its stream carries the startup packet, the
    /// login and a few queries, all of which have ended when this returns.
    pub(crate) async fn dial<S: Stream, H>(
        &self,
        wrap: impl Fn(Socket) -> (S, H),
    ) -> Result<Dialed<S, H>, DialError> {
        let time = Deadline::for_connect(self.timeout);
        let password = self.password(time).await?;
        let search = |target: TargetAttrs, search: Search| {
            let (password, wrap) = (password.as_ref(), &wrap);
            self.hosts
                .connect(time, search, move |socket, address| async move {
                    let pass = Pass {
                        target,
                        password,
                        wrap,
                    };
                    let dialed = self.log_in(socket, &address, &pass).await?;
                    let writable = dialed.writable;
                    Ok::<_, Cause>((dialed, writable))
                })
        };
        if self.config.target != TargetAttrs::PreferStandby {
            return Ok(search(self.config.target, Search::Only).await?);
        }
        let first = match search(TargetAttrs::Standby, Search::FirstChoice).await {
            Err(failures) if !failures.is_permanent() => failures,
            settled => return Ok(settled?),
        };
        let second = search(TargetAttrs::Any, Search::SecondChoice).await;
        Ok(second.map_err(|second| first.and(second))?)
    }

    async fn password(&self, time: Deadline) -> Result<Option<Secret>, DialError> {
        match &self.config.password {
            Some(source) => Ok(Some(self.hosts.password::<Cause>(source, time).await?)),
            None => Ok(None),
        }
    }
}
