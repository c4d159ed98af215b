//! Finding a server in a list of hosts, and following a failover.

use std::fmt;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use pool_core::adapter::{Password, Secret};
use tokio::time::{Instant, timeout};

use crate::health::{Health, Penalty};
use crate::{Address, Error, Failures, Host, LoginError, Socket, TcpOptions};

/// The hosts of one pool, and how each has fared. It prints as their list.
pub struct Hosts {
    list: Vec<Host>,
    tcp: TcpOptions,
    /// A timeout for each host. A host is also limited to its share of the connect's timeout.
    host_timeout: Option<Duration>,
    hosts: Health<Host>,
    addresses: Health<Address>,
    generation: AtomicU64,
}

/// Which pass over the hosts this is. A connect that prefers one kind of server makes two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// It is the only pass.
    Only,
    /// It looks for the preferred kind of server, and leaves time for a second pass. Hosts that
    /// failed recently are left to that one.
    FirstChoice,
    /// It takes what the first pass did not. That host keeps its penalty, and so is asked again
    /// whether it is of the preferred kind only when the penalty expires.
    SecondChoice,
}

impl Hosts {
    /// If `shuffle`, hosts that are equally healthy are tried in random order.
    pub fn new(
        list: Vec<Host>,
        tcp: TcpOptions,
        host_timeout: Option<Duration>,
        shuffle: bool,
    ) -> Self {
        Self {
            list,
            tcp,
            host_timeout,
            hosts: Health::new(shuffle),
            addresses: Health::new(shuffle),
            generation: AtomicU64::new(0),
        }
    }

    /// The number of failovers so far. A connector reads it before each connect, and lends that
    /// connection only for as long as it is unchanged.
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Records that the server at `address` has stopped accepting writes, as a connection of this
    /// `generation` found. That retires all the pool's connections, and new ones try other servers
    /// first. A report from a connection that is retired already is old news, and is ignored.
    pub fn fail_over(&self, address: &Address, generation: u64) {
        if self.generation() == generation {
            self.hosts.demote(&address.host);
            self.addresses.demote(address);
            self.generation.fetch_max(generation + 1, Relaxed);
        }
    }

    /// Gets the password for a connect.
    ///
    /// # Errors
    ///
    /// If the provider fails, or takes all the time.
    pub async fn password<E: LoginError>(
        &self,
        source: &Password,
        time: Deadline,
    ) -> Result<Secret, Failures<E>> {
        let password = timeout(time.remaining(), source.get()).await;
        (password.unwrap_or_else(|elapsed| Err(elapsed.into())))
            .map_err(|error| Failures(vec![(self.to_string(), Error::Provider(error).into())]))
    }

    /// Calls `log_in` with a socket to each server in turn, until it succeeds. It returns a session,
    /// and whether that accepts writes.
    ///
    /// # Errors
    ///
    /// If every host has failed, or one has failed permanently.
    pub async fn connect<T, E: LoginError, F: Future<Output = Result<(T, bool), E>>>(
        &self,
        time: Deadline,
        search: Search,
        log_in: impl Fn(Socket, Address) -> F,
    ) -> Result<T, Failures<E>> {
        let mut failures = Failures(Vec::new());
        let is_last_pass = search != Search::FirstChoice;
        let mut hosts = self.hosts.order(self.list.clone());
        hosts.retain(|host| is_last_pass || !self.hosts.failed_recently(host));
        for (index, host) in hosts.iter().enumerate() {
            let share = time.share(!is_last_pass || index + 1 < hosts.len());
            let time = Deadline::new(share.min(self.host_timeout.unwrap_or(share)));
            let outcome = match time.limit(Address::look_up(host)).await {
                Ok(found) => self.try_addresses(found, time, search, &log_in).await,
                Err(error) => Err(error.into()),
            };
            record(&self.hosts, host, &outcome, search);
            match outcome {
                Ok((session, _)) => return Ok(session),
                Err(error) => failures.0.push((host.to_string(), error)),
            }
            if failures.is_permanent() {
                break;
            }
        }
        Err(failures)
    }

    /// Tries each address of a host, as one name may stand for a whole cluster.
    async fn try_addresses<T, E: LoginError, F: Future<Output = Result<(T, bool), E>>>(
        &self,
        found: Vec<Address>,
        time: Deadline,
        search: Search,
        log_in: &impl Fn(Socket, Address) -> F,
    ) -> Result<(T, bool), E> {
        let is_unreachable = |error: &E| {
            matches!(
                error.as_net_error(),
                Some(Error::Io(_) | Error::TimedOut(_))
            )
        };
        let mut addresses = self.addresses.order(found).into_iter().peekable();
        let mut best_error: Option<E> = None;
        while let Some(address) = addresses.next() {
            // Only the TCP connect is limited to a share of the time. The login gets all the rest,
            // because a serverless database may have to start first.
            let reach = Deadline::new(time.share(addresses.peek().is_some()));
            let outcome = match reach.limit(address.connect(&self.tcp)).await {
                Ok(socket) => time.limit(log_in(socket, address.clone())).await,
                Err(error) => Err(error.into()),
            };
            record(&self.addresses, &address, &outcome, search);
            match outcome {
                Err(error) if !error.is_permanent() && !time.remaining().is_zero() => {
                    // A server's own error is more useful than that another address is unreachable.
                    if best_error.as_ref().is_none_or(is_unreachable) {
                        best_error = Some(error);
                    }
                }
                settled => return settled,
            }
        }
        let no_address = || Error::Io(std::io::Error::other("the name has no address")).into();
        Err(best_error.unwrap_or_else(no_address))
    }
}

fn record<K: Clone + Eq + Hash, T>(
    health: &Health<K>,
    server: &K,
    outcome: &Result<(T, bool), impl LoginError>,
    search: Search,
) {
    match outcome {
        Err(error) if error.is_wrong_kind() => health.penalize(server, Penalty::WrongKind),
        Err(_) => health.penalize(server, Penalty::Down),
        Ok(_) if search == Search::SecondChoice => {}
        Ok((_, writable)) => health.clear(server, *writable),
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> = self.list.iter().map(Host::to_string).collect();
        f.write_str(&hosts.join(","))
    }
}

/// A time limit that began at a known moment. Unlike an `Instant`, it can be unlimited.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    start: Instant,
    length: Duration,
}

impl Deadline {
    /// The limit for a connect that starts now, in a pool with this `connect_timeout`. It ends just
    /// before the pool's own, so that the error can give each host's failure.
    pub fn for_connect(timeout: Option<Duration>) -> Self {
        let timeout = timeout.unwrap_or(Duration::MAX);
        Self::new(timeout - (timeout / 20).min(Duration::from_millis(50)))
    }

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

    async fn limit<T, E: From<Error>>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let outcome = timeout(self.remaining(), work).await;
        outcome.unwrap_or_else(|_| Err(Error::TimedOut(self.length).into()))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use testkit::ClosedPort;

    use super::*;
    use crate::Endpoint;

    impl LoginError for Error {
        fn as_net_error(&self) -> Option<&Error> {
            Some(self)
        }

        fn is_permanent(&self) -> bool {
            self.is_permanent()
        }

        fn is_wrong_kind(&self) -> bool {
            false
        }
    }

    fn address(port: u16) -> Address {
        let endpoint = Endpoint::Network {
            name: "localhost".into(),
            address: None,
        };
        Address {
            host: Host { endpoint, port },
            ip: Some(([127, 0, 0, 1], port).into()),
        }
    }

    #[tokio::test]
    async fn each_address_of_a_name_is_tried_and_the_most_telling_failure_is_kept() {
        let (server, closed) = (TcpListener::bind("127.0.0.1:0").unwrap(), ClosedPort::any());
        let ports = [
            closed.port(),
            server.local_addr().unwrap().port(),
            closed.port(),
        ];
        for accepts in [true, false] {
            let hosts = Hosts::new(Vec::new(), TcpOptions::default(), None, false);
            let log_in = |_, _| async move {
                let refusal = Error::Handshake(std::io::ErrorKind::UnexpectedEof.into());
                accepts.then_some(((), true)).ok_or(refusal)
            };
            let (found, time) = (ports.map(address).into(), Deadline::for_connect(None));
            match hosts
                .try_addresses(found, time, Search::Only, &log_in)
                .await
            {
                Ok(_) => assert!(accepts),
                Err(error) => assert!(!accepts && matches!(error, Error::Handshake(_)), "{error}"),
            }
        }
    }

    #[test]
    fn a_failover_is_counted_once_however_many_old_connections_report_it() {
        let hosts = Hosts::new(Vec::new(), TcpOptions::default(), None, false);
        for _ in 0..3 {
            hosts.fail_over(&address(1), 0);
        }
        assert_eq!(hosts.generation(), 1);
    }
}
