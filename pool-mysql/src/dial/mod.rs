//! Opening a session: choosing a host, logging in, and finding out what the server can do.

mod kill;

pub(crate) use kill::{INSTANCE, KILL_SESSIONS, Runaway};

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pool_core::adapter::{OverBudget, Secret, ServerLimits};
use pool_core::{ConfigError, Settings};
use pool_net::{Address, Deadline, Failures, Hosts, Search, Socket};

use crate::client::{Client, Purpose, Transport};
use crate::error::Failure;
use crate::protocol::{Credentials, Greeting, LAST_PREPARED, Login, LoginStep, Packets};
use crate::session::{Baseline, ParameterCounts, Session, SessionSettings};
use crate::{MySql, SslMode};

/// How long the test of pipelining may take, besides twice the time that the login took.
const PIPELINING_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a failure of that test is remembered. It may have been bad luck.
const PIPELINING_RETRY: Duration = Duration::from_secs(300);

/// Opens the connections of one pool, and holds what they share.
pub(crate) struct Dialer {
    pub config: MySql,
    pub settings: Settings,
    pub hosts: Hosts,
    pub parameter_counts: ParameterCounts,
    pub session_settings: SessionSettings,
    /// The server's limits at the latest connect.
    limits: Mutex<Option<ServerLimits>>,
    /// When a server last failed the test of pipelining.
    pipelining_failed: Mutex<Option<Instant>>,
    /// It is alive only while there are statements to stop.
    killer: Mutex<Weak<kill::Killer>>,
}

impl Dialer {
    pub fn new(config: MySql, settings: &Settings) -> Result<Self, ConfigError> {
        config.tls.check()?;
        // The login packet ends these at the first NUL, and would read the rest as other fields.
        if config.user.contains('\0') || config.database.contains('\0') {
            return Err(ConfigError::new("a user or a database cannot contain NUL"));
        }
        Ok(Self {
            settings: settings.clone(),
            hosts: Hosts::new(config.hosts.clone(), config.tcp.clone(), None, false),
            parameter_counts: ParameterCounts::new(),
            session_settings: SessionSettings::new(&config, settings.read_only)?,
            limits: Mutex::new(None),
            pipelining_failed: Mutex::new(None),
            killer: Mutex::default(),
            config,
        })
    }

    pub async fn dial(self: &Arc<Self>) -> Result<Session, Failures<Failure>> {
        let time = Deadline::for_connect(self.settings.limits.connect_timeout.duration());
        let generation = self.hosts.generation();
        let password = self.hosts.password(&self.config.password, time).await?;
        let open = |socket, address| self.open(socket, address, generation, &password);
        self.hosts.connect(time, Search::Only, open).await
    }

    /// Compares the pool's budget with what the server said at the latest connect.
    pub fn check_budget(&self) -> Result<(), OverBudget> {
        let size = self.settings.limits.max_size + KILL_SESSIONS;
        match (*self.limits.lock(), self.settings.budget) {
            (Some(limits), Some(budget)) => limits.check(budget, size),
            _ => Ok(()),
        }
    }

    /// Returns the session, and whether its server accepts writes.
    async fn open(
        self: &Arc<Self>,
        socket: Socket,
        address: Address,
        generation: u64,
        password: &Secret,
    ) -> Result<(Session, bool), Failure> {
        let (started, failed) = (Instant::now(), *self.pipelining_failed.lock());
        let (mut client, mut greeting) = self.log_in(socket, &address, password).await?;
        client.protocol.pipelines = failed.is_none_or(|at| at.elapsed() > PIPELINING_RETRY);
        let timeout = PIPELINING_TIMEOUT + 2 * started.elapsed();
        let fails_test =
            client.protocol.pipelines && !can_pipeline(&mut client, &greeting, timeout).await?;
        if fails_test {
            // Nobody knows what became of the test's requests, so this connection cannot be used.
            drop(client);
            let socket = address.connect(&self.config.tcp).await?;
            (client, greeting) = self.log_in(socket, &address, password).await?;
            client.protocol.pipelines = false;
        }

        let (server, baseline) = Baseline::read(&mut client, &greeting, self).await?;
        if fails_test {
            *self.pipelining_failed.lock() = Some(Instant::now());
        }
        // A lone host is taken as it is: it may be a replica, or be about to be promoted.
        let is_writable = server.is_writable;
        if !is_writable && !self.settings.read_only && self.config.hosts.len() > 1 {
            client.quit();
            return Err(Failure::ReadOnly);
        }
        *self.limits.lock() = Some(server.limits);
        let mut session = Session::new(
            client,
            Arc::clone(self),
            address,
            generation,
            server,
            baseline,
        );
        session.initialize().await?;
        Ok((session, is_writable))
    }

    async fn log_in(
        &self,
        socket: Socket,
        address: &Address,
        password: &Secret,
    ) -> Result<(Client, Greeting), Failure> {
        let (config, name) = (&self.config, address.tls_name());
        let mode = name.map_or(SslMode::Disabled, |_| config.tls.mode());
        let mut login = Login::new(Credentials {
            user: &config.user,
            password: password.expose(),
            database: &config.database,
            wants_tls: mode != SslMode::Disabled,
            requires_tls: !matches!(mode, SslMode::Disabled | SslMode::Preferred),
            is_local: name.is_none(),
            allows_cleartext: config.allows_cleartext,
            counts_found_rows: config.counts_found_rows,
        });
        let (mut transport, mut packets) = (Transport::Plain(socket), Packets::new());
        loop {
            match login.advance(&mut packets)? {
                LoginStep::Read => poll_fn(|cx| transport.poll_exchange(cx, &mut packets)).await?,
                LoginStep::StartTls => {
                    poll_fn(|cx| transport.poll_send(cx, &mut packets)).await?;
                    let (Transport::Plain(socket), Some(name)) = (transport, name) else {
                        unreachable!("a login starts TLS once, and only over TCP");
                    };
                    transport = Transport::Tls(config.tls.handshake(socket, name).await?.into());
                }
                LoginStep::Done(greeting) => {
                    return Ok((Client::new(transport, packets), greeting));
                }
            }
        }
    }
}

/// Whether several requests in one write all get their answers. Some proxies drop all but the first,
/// or close the connection.
async fn can_pipeline(
    client: &mut Client,
    greeting: &Greeting,
    timeout: Duration,
) -> Result<bool, Failure> {
    client.protocol.query(Purpose::Other, "SELECT 1");
    client.protocol.query(Purpose::Other, "SELECT 2");
    if greeting.is_mariadb() {
        client.protocol.prepare(Purpose::Other, "DO 0");
        client.protocol.execute(Purpose::Other, LAST_PREPARED, &[]);
        client.protocol.close_statement(LAST_PREPARED);
    }
    let answers = async {
        client.rows().await?;
        while !client.protocol.is_idle() {
            if client.rows().await.is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    };
    match tokio::time::timeout(timeout, answers).await {
        // An error for the first request, such as an expired password, is no fault of pipelining.
        Ok(refusal @ Err(Failure::Server(_))) => refusal,
        outcome => Ok(matches!(outcome, Ok(Ok(true)))),
    }
}
