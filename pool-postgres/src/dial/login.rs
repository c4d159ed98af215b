//! From a socket to a session.

use std::io;

use pool_core::adapter::Secret;
use tokio_postgres::config::{self as driver, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::ChannelBinding;

use super::tls::{self, Tls};
use super::wire::{Connection, Secured, Wire};
use super::{Address, Canceller, Cause, Dialed, Dialer, Search, Socket, Stream};
use crate::config::{Host, PasswordFile, SslMode};

/// One way to log in.
#[derive(Clone, Copy)]
struct Way {
    tls: bool,
    /// Whether the pool's settings go in the startup packet.
    settings: bool,
}

impl Dialer {
    /// Logs in, a second time where `sslmode` or a pooler calls for another way.
    pub(super) async fn log_in<S: Stream, H>(
        &self,
        mut socket: Socket,
        address: &Address,
        search: &Search<'_, impl Fn(Socket) -> (S, H)>,
    ) -> Result<Dialed<S, H>, Cause> {
        let mode = address
            .tls_name()
            .map_or(SslMode::Disable, |_| self.profile.tls.mode);
        let needs_binding = self.profile.tls.channel_binding == driver::ChannelBinding::Require;
        let mut way = Way {
            tls: mode >= SslMode::Prefer || (mode == SslMode::Allow && needs_binding),
            settings: true,
        };
        let mut first_failure: Option<Cause> = None;
        loop {
            let tried_tls = way.tls;
            let cause = match self.attempt(socket, address, &mut way, search).await {
                Ok(dialed) => return Ok(dialed),
                Err(cause) => cause,
            };
            let has_other_way = matches!(mode, SslMode::Allow | SslMode::Prefer)
                && !needs_binding
                && way.tls == tried_tls;
            if cause.refuses_options() && way.settings && !self.profile.settings.is_empty() {
                // The session may have them all the same, from `ALTER ROLE`.
                way.settings = false;
            } else if let Some(first) = first_failure {
                return Err(Cause::BothWays {
                    first: first.into(),
                    then: cause.into(),
                });
            } else if has_other_way && may_depend_on_tls(&cause) {
                way.tls = !way.tls;
                first_failure = Some(cause);
            } else {
                return Err(cause);
            }
            socket = address.connect(&self.profile.tcp).await?;
        }
    }

    /// Turns `way.tls` off if the server has none to offer.
    async fn attempt<S: Stream, H>(
        &self,
        mut socket: Socket,
        address: &Address,
        way: &mut Way,
        search: &Search<'_, impl Fn(Socket) -> (S, H)>,
    ) -> Result<Dialed<S, H>, Cause> {
        let profile = &self.profile;
        way.tls = way.tls && tls::is_offered(&mut socket, profile.tls.direct).await?;
        let tls = match address.tls_name() {
            Some(name) if way.tls => Some(Tls::load(&profile.tls, name).await?),
            Some(_) if profile.tls.mode >= SslMode::Require => {
                return Err(Cause::refusal(
                    "the server does not offer TLS, which `sslmode` requires",
                ));
            }
            _ => None,
        };
        let (socket, binding) = match &tls {
            Some(tls) => tls.handshake(socket).await?,
            None => (socket, ChannelBinding::none()),
        };

        let password = match search.password {
            Some(password) => Ok(password.clone()),
            None => self.password_on_file(&address.host).await,
        };
        let config = self.driver_config(password.as_ref().ok(), *way);
        let (stream, handle) = (search.wrap)(socket);
        let wire = Wire::new(stream, binding);
        let (client, mut connection) = match (config.connect_raw(wire, Secured).await, password) {
            (Ok(session), _) => session,
            (Err(error), Err(why)) if wants_password(&error) => {
                return Err(Cause::refusal(format!(
                    "the server asks for a password, but {why}"
                )));
            }
            (Err(error), _) => return Err(error.into()),
        };

        let canceller = Canceller::new(&client, address, tls).await?;
        let probe = self.probe(&client, canceller.process_id(), search.target, way.settings);
        let found = alongside(&mut connection, probe).await?;
        Ok(Dialed {
            client,
            connection,
            handle,
            address: address.clone(),
            canceller,
            pooler: found.pooler,
            writable: found.writable,
        })
    }

    /// The password file's entry for a host, or else why there is none.
    async fn password_on_file(&self, host: &Host) -> Result<Secret, String> {
        let path = self.profile.password_file.as_ref().ok_or("none is given")?;
        let shown = path.display();
        match PasswordFile::read(path).await {
            Ok(file) => (file.find(host, &self.profile))
                .ok_or_else(|| format!("none is given, and no line of {shown} matches")),
            Err(error) => Err(format!("none is given, and {shown} gives none: {error}")),
        }
    }

    fn driver_config(&self, password: Option<&Secret>, way: Way) -> driver::Config {
        let profile = &self.profile;
        let mut config = driver::Config::new();
        config
            .user(&profile.user)
            .dbname(&profile.database)
            .channel_binding(profile.tls.channel_binding)
            // The driver then hands the stream straight to `Secured`, and asks the server nothing.
            .ssl_mode(driver::SslMode::Require)
            .ssl_negotiation(SslNegotiation::Direct);
        if let Some(password) = password {
            config.password(password.expose());
        }
        if let Some(name) = &profile.application_name {
            config.application_name(name);
        }
        let options = if way.settings {
            &self.options
        } else {
            &profile.options
        };
        if !options.is_empty() {
            config.options(options);
        }
        config
    }
}

/// Whether the server might take with TLS what it refused without, or the reverse.
fn may_depend_on_tls(cause: &Cause) -> bool {
    match (cause, cause.as_db_error()) {
        (_, Some(said)) => {
            *said.code() == SqlState::INVALID_AUTHORIZATION_SPECIFICATION
                || said.message().contains("SSL required")
        }
        // Any other failure of the handshake may be a limit of rustls, where libpq would encrypt.
        (_, None) => cause.is_untrusted_certificate(),
    }
}

/// The driver gives this only in words.
fn wants_password(error: &tokio_postgres::Error) -> bool {
    std::error::Error::source(error).is_some_and(|why| why.to_string() == "password missing")
}

/// Runs queries on a connection that no task drives yet.
async fn alongside<S: Stream, T>(
    connection: &mut Connection<S>,
    queries: impl Future<Output = Result<T, Cause>>,
) -> Result<T, Cause> {
    tokio::select! {
        biased;
        outcome = queries => outcome,
        end = connection => Err(match end {
            Err(error) => error.into(),
            Ok(()) => io::Error::from(io::ErrorKind::UnexpectedEof).into(),
        }),
    }
}
