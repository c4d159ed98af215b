//! Getting a connection: from a list of hosts to a session of the right kind.
//!
//! The driver only logs in. Sockets and TLS are made here, so that the caller can put a stream of
//! its own between them and the driver.

mod cancel;
mod driver_stream;
mod error;
mod health;
mod inspect;
mod login;
mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod user_timeout;
mod verify;

pub(crate) use cancel::Canceller;
pub(crate) use driver_stream::Connection;
pub use error::DialError;
pub(crate) use inspect::server_limits;
pub(crate) use socket::{Address, Socket, Stream};

use std::hash::Hash;
use std::slice;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::adapter::{OverBudget, Secret, ServerLimits};
use pool_core::{BoxError, Budget, ConfigError, Limits, Settings};
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use crate::config::{Host, Pooler, Postgres, ResolvedConfig, TargetAttrs};
use error::Cause;
use health::{Health, Penalty};

/// The most that a server takes in a startup packet, less room for the keys.
const STARTUP_BYTES: usize = 9_900;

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
}

/// Opens the connections of one pool, and remembers which hosts have failed.
pub(crate) struct Dialer {
    config: ResolvedConfig,
    /// The startup packet's `options`, with the pool's settings.
    options: String,
    timeout: Duration,
    budget: Option<Budget>,
    max_size: usize,
    hosts: Health<Host>,
    addresses: Health<Address>,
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
            // Timing out just before the pool does lets the error give each host's failure.
            timeout: timeout - (timeout / 20).min(Duration::from_millis(50)),
            budget: settings.budget,
            max_size: settings.limits.max_size,
            hosts: Health::new(config.shuffle_hosts),
            addresses: Health::new(config.shuffle_hosts),
            limits: Mutex::new(None),
            config,
        })
    }

    /// The configured hosts.
    pub(crate) fn address(&self) -> String {
        let hosts: Vec<String> = self.config.hosts.iter().map(Host::to_string).collect();
        hosts.join(",")
    }

    /// Compares the pool's budget with what the server said at the latest connect.
    pub(crate) fn check_budget(&self) -> Result<(), OverBudget> {
        match (self.budget, *self.limits.lock()) {
            (Some(budget), Some(limits)) => limits.check(budget, self.max_size),
            _ => Ok(()),
        }
    }

    /// Tries other servers before this one, which has stopped taking writes, until it takes them
    /// again.
    pub(crate) fn demote(&self, address: &Address) {
        self.hosts.demote(&address.host);
        self.addresses.demote(address);
    }

    /// Opens a session, within `connect_timeout`.
    ///
    /// `wrap` is called for each attempt, above TLS. Its stream carries the startup packet, the
    /// login and a few queries, all of which have ended when this returns.
    pub(crate) async fn dial<S: Stream, H>(
        &self,
        wrap: impl Fn(Socket) -> (S, H),
    ) -> Result<Dialed<S, H>, DialError> {
        let time = Deadline::new(self.timeout);
        let mut error = DialError::new();
        let password = match self.password(time).await {
            Ok(password) => password,
            Err(failure) => return Err(error.with(self.address(), Cause::Provider(failure))),
        };

        let passes = match self.config.target {
            TargetAttrs::PreferStandby => &[TargetAttrs::Standby, TargetAttrs::Any],
            ref target => slice::from_ref(target),
        };
        for (number, &target) in passes.iter().enumerate() {
            let pass = Pass {
                target,
                password: password.as_ref(),
                wrap: &wrap,
            };
            let is_last_pass = number + 1 == passes.len();
            let mut hosts = self.hosts.order(self.config.hosts.clone());
            hosts.retain(|host| is_last_pass || !self.hosts.failed_recently(host));
            for (index, host) in hosts.iter().enumerate() {
                let share = time.share(!is_last_pass || index + 1 < hosts.len());
                let share = share.min(self.config.host_timeout.unwrap_or(share));
                let outcome = self.try_host(host, &pass, Deadline::new(share)).await;
                self.record(&self.hosts, host, &outcome, target);
                match outcome {
                    Ok(dialed) => return Ok(dialed),
                    Err(cause) if cause.is_permanent() => {
                        return Err(error.with(host.to_string(), cause));
                    }
                    Err(cause) => error = error.with(host.to_string(), cause),
                }
            }
        }
        Err(error)
    }

    async fn password(&self, time: Deadline) -> Result<Option<Secret>, BoxError> {
        match &self.config.password {
            Some(source) => Ok(Some(timeout(time.remaining(), source.get()).await??)),
            None => Ok(None),
        }
    }

    async fn try_host<S: Stream, H>(
        &self,
        host: &Host,
        pass: &Pass<'_, impl Fn(Socket) -> (S, H)>,
        time: Deadline,
    ) -> Result<Dialed<S, H>, Cause> {
        let found = time.limit(Address::look_up(host)).await?;
        self.try_addresses(found, pass, time).await
    }

    /// Tries each address of a host, as one name may stand for a whole cluster.
    async fn try_addresses<S: Stream, H>(
        &self,
        found: Vec<Address>,
        pass: &Pass<'_, impl Fn(Socket) -> (S, H)>,
        time: Deadline,
    ) -> Result<Dialed<S, H>, Cause> {
        let mut addresses = self.addresses.order(found).into_iter().peekable();
        let mut best_error: Option<Cause> = None;
        while let Some(address) = addresses.next() {
            // Only the TCP connect is limited to a share of the time. The login gets all the rest,
            // because a serverless database may have to start first.
            let reach = Deadline::new(time.share(addresses.peek().is_some()));
            let attempt = async {
                let socket = reach.limit(address.connect(&self.config.tcp)).await?;
                time.limit(self.log_in(socket, &address, pass)).await
            };
            let outcome = attempt.await;
            self.record(&self.addresses, &address, &outcome, pass.target);
            match outcome {
                Err(cause) if !cause.is_permanent() && !time.remaining().is_zero() => {
                    // A server's own error is more useful than that another address is unreachable.
                    if best_error.as_ref().is_none_or(Cause::is_unreachable) {
                        best_error = Some(cause);
                    }
                }
                settled => return settled,
            }
        }
        Err(best_error.unwrap_or_else(|| std::io::Error::other("the name has no address").into()))
    }

    fn record<K: Clone + Eq + Hash, S, H>(
        &self,
        health: &Health<K>,
        server: &K,
        outcome: &Result<Dialed<S, H>, Cause>,
        target: TargetAttrs,
    ) {
        let second_choice =
            self.config.target == TargetAttrs::PreferStandby && target == TargetAttrs::Any;
        match outcome {
            Err(Cause::WrongKind(_)) => health.penalize(server, Penalty::WrongKind),
            Err(_) => health.penalize(server, Penalty::Down),
            // A primary that was only the second choice keeps its penalty. When that expires, it is
            // asked again whether it is a standby.
            Ok(_) if second_choice => {}
            Ok(dialed) => health.clear(server, dialed.writable),
        }
    }
}

/// A time limit that began at a known moment. Unlike an `Instant`, it can be unlimited.
#[derive(Clone, Copy)]
struct Deadline {
    start: Instant,
    length: Duration,
}

impl Deadline {
    fn new(length: Duration) -> Self {
        Self {
            start: Instant::now(),
            length,
        }
    }

    fn remaining(self) -> Duration {
        self.length.saturating_sub(self.start.elapsed())
    }

    /// The time for one attempt. If others follow, it is half of what remains and at most 30
    /// seconds, so that a silent host leaves time for them.
    fn share(self, others_follow: bool) -> Duration {
        if others_follow {
            (self.remaining() / 2).min(Duration::from_secs(30))
        } else {
            self.remaining()
        }
    }

    async fn limit<T>(self, work: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
        let outcome = timeout(self.remaining(), work).await;
        outcome.unwrap_or(Err(Cause::TimedOut(self.length)))
    }
}
