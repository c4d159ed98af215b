//! Getting a connection: from a list of hosts to a session of the right kind.
//!
//! The driver only logs in. Sockets and TLS are made here, so that the caller can put a stream of
//! its own between them and the driver.

mod cancel;
mod error;
mod health;
mod login;
mod probe;
mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod user_timeout;
mod verify;
mod wire;

pub(crate) use cancel::Canceller;
pub use error::DialError;
pub(crate) use probe::server_limits;
pub(crate) use socket::{Address, Socket, Stream};
pub(crate) use wire::Connection;

use std::hash::Hash;
use std::slice;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::adapter::{OverBudget, Secret, ServerLimits};
use pool_core::{BoxError, Budget, ConfigError, Limits, Settings};
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use crate::config::{Host, Pooler, Postgres, Profile, Target};
use error::Cause;
use health::{Health, Mark};

/// The most that a server takes in a startup packet, less room for the keys.
const STARTUP_BYTES: usize = 9_900;

/// A session that is logged in and idle.
pub(crate) struct Dialed<S, H> {
    pub client: Client,
    /// The client works only while this is polled.
    pub connection: Connection<S>,
    /// What came with the stream.
    pub handle: H,
    pub address: Address,
    pub canceller: Canceller,
    pub pooler: Option<Pooler>,
    /// Whether the session took writes when it began.
    pub writable: bool,
}

/// Opens the connections of one pool, and remembers how its hosts have fared.
pub(crate) struct Dialer {
    profile: Profile,
    /// The startup packet's `options`, with the pool's settings.
    options: String,
    timeout: Duration,
    budget: Option<Budget>,
    max_size: usize,
    hosts: Health<Host>,
    addresses: Health<Address>,
    /// As of the latest connect, if there is a budget to check.
    limits: Mutex<Option<ServerLimits>>,
}

/// What one pass over the hosts looks for.
struct Search<'a, W> {
    target: Target,
    password: Option<&'a Secret>,
    wrap: &'a W,
}

impl Dialer {
    pub(crate) fn new(postgres: &Postgres, settings: &Settings) -> Result<Self, ConfigError> {
        let mut profile = postgres.profile()?;
        if settings.read_only {
            profile.settings.set("default_transaction_read_only", "on");
            // Every session of this pool is read-only, so only recovery tells the servers apart.
            profile.target = match profile.target {
                Target::ReadWrite => Target::Primary,
                Target::ReadOnly => Target::Standby,
                other => other,
            };
        }

        let options = profile.settings.after(&profile.options)?;
        let texts = [&options, &profile.user, &profile.database];
        let bytes: usize = texts
            .into_iter()
            .chain(&profile.application_name)
            .map(String::len)
            .sum();
        if bytes > STARTUP_BYTES {
            return Err(ConfigError::new(format!(
                "the names, `options` and settings take {bytes} bytes, but a server accepts {STARTUP_BYTES}"
            )));
        }

        let limit = settings.limits.connect_timeout;
        let timeout = limit.duration().unwrap_or(Duration::MAX);
        if profile.host_timeout > Some(timeout) && limit != Limits::DEFAULT.connect_timeout {
            return Err(ConfigError::new(format!(
                "`connect_timeout` in the connection string is longer than the pool's `connect_timeout` of {timeout:?}: remove one"
            )));
        }

        Ok(Self {
            options,
            // Giving up just before the pool does lets the error say what became of each host.
            timeout: timeout - (timeout / 20).min(Duration::from_millis(50)),
            budget: settings.budget,
            max_size: settings.limits.max_size,
            hosts: Health::new(profile.shuffle_hosts),
            addresses: Health::new(profile.shuffle_hosts),
            limits: Mutex::new(None),
            profile,
        })
    }

    /// The configured hosts.
    pub(crate) fn address(&self) -> String {
        let hosts: Vec<String> = self.profile.hosts.iter().map(Host::to_string).collect();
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
        let time = Allowance::new(self.timeout);
        let mut error = DialError::new();
        let password = match self.password(time).await {
            Ok(password) => password,
            Err(failure) => return Err(error.with(self.address(), Cause::Provider(failure))),
        };

        let passes = match self.profile.target {
            Target::PreferStandby => &[Target::Standby, Target::Any],
            ref target => slice::from_ref(target),
        };
        for (pass, &target) in passes.iter().enumerate() {
            let search = Search {
                target,
                password: password.as_ref(),
                wrap: &wrap,
            };
            let is_last_pass = pass + 1 == passes.len();
            let mut hosts = self.hosts.order(self.profile.hosts.clone());
            hosts.retain(|host| is_last_pass || !self.hosts.failed_lately(host));
            for (index, host) in hosts.iter().enumerate() {
                let share = time.share(!is_last_pass || index + 1 < hosts.len());
                let share = share.min(self.profile.host_timeout.unwrap_or(share));
                let outcome = self.try_host(host, &search, Allowance::new(share)).await;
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

    async fn password(&self, time: Allowance) -> Result<Option<Secret>, BoxError> {
        match &self.profile.password {
            Some(source) => Ok(Some(timeout(time.left(), source.get()).await??)),
            None => Ok(None),
        }
    }

    async fn try_host<S: Stream, H>(
        &self,
        host: &Host,
        search: &Search<'_, impl Fn(Socket) -> (S, H)>,
        time: Allowance,
    ) -> Result<Dialed<S, H>, Cause> {
        let found = time.limit(Address::look_up(host)).await?;
        self.try_addresses(found, search, time).await
    }

    /// Tries each address of a host, as one name may stand for a whole cluster.
    async fn try_addresses<S: Stream, H>(
        &self,
        found: Vec<Address>,
        search: &Search<'_, impl Fn(Socket) -> (S, H)>,
        time: Allowance,
    ) -> Result<Dialed<S, H>, Cause> {
        let mut addresses = self.addresses.order(found).into_iter().peekable();
        let mut telling: Option<Cause> = None;
        while let Some(address) = addresses.next() {
            // Only reaching an address is hurried: a server that has to wake up may need the rest.
            let reach = Allowance::new(time.share(addresses.peek().is_some()));
            let attempt = async {
                let socket = reach.limit(address.connect(&self.profile.tcp)).await?;
                time.limit(self.log_in(socket, &address, search)).await
            };
            let outcome = attempt.await;
            self.record(&self.addresses, &address, &outcome, search.target);
            match outcome {
                Err(cause) if !cause.is_permanent() && !time.left().is_zero() => {
                    // What a server said tells more than that its other address is unreachable.
                    if telling.as_ref().is_none_or(Cause::is_unreachable) {
                        telling = Some(cause);
                    }
                }
                settled => return settled,
            }
        }
        Err(telling.unwrap_or_else(|| std::io::Error::other("the name has no address").into()))
    }

    fn record<K: Clone + Eq + Hash, S, H>(
        &self,
        health: &Health<K>,
        server: &K,
        outcome: &Result<Dialed<S, H>, Cause>,
        target: Target,
    ) {
        let second_choice = self.profile.target == Target::PreferStandby && target == Target::Any;
        match outcome {
            Err(Cause::WrongKind(_)) => health.mark(server, Mark::WrongKind),
            Err(_) => health.mark(server, Mark::Down),
            // It keeps its mark until that lapses, and is then asked again whether it is a standby.
            Ok(_) if second_choice => {}
            Ok(dialed) => health.clear(server, dialed.writable),
        }
    }
}

/// A length of time that is running out.
#[derive(Clone, Copy)]
struct Allowance {
    start: Instant,
    length: Duration,
}

impl Allowance {
    fn new(length: Duration) -> Self {
        Self {
            start: Instant::now(),
            length,
        }
    }

    fn left(self) -> Duration {
        self.length.saturating_sub(self.start.elapsed())
    }

    /// The time for one try. It is half of what is left if others are to follow, so that silence
    /// cannot use up theirs, and bounded in case the whole is not.
    fn share(self, others_follow: bool) -> Duration {
        if others_follow {
            (self.left() / 2).min(Duration::from_secs(30))
        } else {
            self.left()
        }
    }

    async fn limit<T>(self, work: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
        let outcome = timeout(self.left(), work).await;
        outcome.unwrap_or(Err(Cause::Silent(self.length)))
    }
}
