//! Negotiates TLS and logs in on a connected socket.

use std::io;

use pool_core::adapter::Secret;
use tokio_postgres::config::{self as driver, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::ChannelBinding;

use super::driver_stream::{Connection, DriverStream, NoHandshake};
use super::tls::{self, Tls};
use super::{Address, Canceller, Cause, Dialed, Dialer, Pass, Socket, Stream};
use crate::config::{Host, PasswordFile, SslMode};

/// The options of one login attempt.
#[derive(Clone, Copy)]
struct LoginMode {
    tls: bool,
    /// Whether the pool's settings go in the startup packet.
    settings: bool,
}

impl Dialer {
    /// Logs in. If that fails, it tries again with TLS switched where `sslmode` allows, or without
    /// the startup settings if a pooler refuses them.
    pub(super) async fn log_in<S: Stream, H>(
        &self,
        mut socket: Socket,
        address: &Address,
        pass: &Pass<'_, impl Fn(Socket) -> (S, H)>,
    ) -> Result<Dialed<S, H>, Cause> {
        let mode = address
            .tls_name()
            .map_or(SslMode::Disable, |_| self.config.tls.mode);
        let needs_binding = self.config.tls.channel_binding == driver::ChannelBinding::Require;
        let mut login = LoginMode {
            tls: mode >= SslMode::Prefer || (mode == SslMode::Allow && needs_binding),
            settings: true,
        };
        let mut first_failure: Option<Cause> = None;
        loop {
            let tried_tls = login.tls;
            let cause = match self.attempt(socket, address, &mut login, pass).await {
                Ok(dialed) => return Ok(dialed),
                Err(cause) => cause,
            };
            let may_switch_tls = matches!(mode, SslMode::Allow | SslMode::Prefer)
                && !needs_binding
                && login.tls == tried_tls;
            if cause.refuses_options() && login.settings && !self.config.settings.is_empty() {
                // The session may still get the settings from `ALTER ROLE`, which is checked later.
                login.settings = false;
            } else if let Some(first) = first_failure {
                return Err(Cause::BothAttempts {
                    first: first.into(),
                    then: cause.into(),
                });
            } else if may_switch_tls && may_depend_on_tls(&cause) {
                login.tls = !login.tls;
                first_failure = Some(cause);
            } else {
                return Err(cause);
            }
            socket = address.connect(&self.config.tcp).await?;
        }
    }

    /// Makes one attempt. It turns `login.tls` off if the server does not offer TLS.
    async fn attempt<S: Stream, H>(
        &self,
        mut socket: Socket,
        address: &Address,
        login: &mut LoginMode,
        pass: &Pass<'_, impl Fn(Socket) -> (S, H)>,
    ) -> Result<Dialed<S, H>, Cause> {
        let config = &self.config;
        login.tls = login.tls && tls::is_offered(&mut socket, config.tls.direct).await?;
        let tls = match address.tls_name() {
            Some(name) if login.tls => Some(Tls::load(&config.tls, name).await?),
            Some(_) if config.tls.mode >= SslMode::Require => {
                return Err(Cause::misconfigured(
                    "the server does not offer TLS, which `sslmode` requires",
                ));
            }
            _ => None,
        };
        let (socket, binding) = match &tls {
            Some(tls) => tls.handshake(socket).await?,
            None => (socket, ChannelBinding::none()),
        };

        let password = match pass.password {
            Some(password) => Ok(password.clone()),
            None => self.password_on_file(&address.host).await,
        };
        let startup = self.driver_config(password.as_ref().ok(), *login);
        let (stream, handle) = (pass.wrap)(socket);
        let stream = DriverStream::new(stream, binding);
        let (client, mut connection) =
            match (startup.connect_raw(stream, NoHandshake).await, password) {
                (Ok(session), _) => session,
                (Err(error), Err(why)) if wants_password(&error) => {
                    return Err(Cause::misconfigured(format!(
                        "the server asks for a password, but {why}"
                    )));
                }
                (Err(error), _) => return Err(error.into()),
            };

        let canceller = Canceller::new(&client, address, tls).await?;
        let inspect = self.inspect(&client, canceller.process_id(), pass.target, login.settings);
        let found = drive_until(&mut connection, inspect).await?;
        Ok(Dialed {
            client,
            connection,
            handle,
            address: address.clone(),
            canceller,
            pooler: found.pooler,
            writable: found.writable,
            #[cfg(any(feature = "diesel", feature = "sqlx"))]
            sent_settings: login.settings,
        })
    }

    /// The password file's entry for a host, or else why there is none.
    pub(super) async fn password_on_file(&self, host: &Host) -> Result<Secret, String> {
        let path = self.config.password_file.as_ref().ok_or("none is given")?;
        let shown = path.display();
        match PasswordFile::read(path).await {
            Ok(file) => (file.find(host, &self.config))
                .ok_or_else(|| format!("none is given, and no line of {shown} matches")),
            Err(error) => Err(format!("none is given, and {shown} gives none: {error}")),
        }
    }

    fn driver_config(&self, password: Option<&Secret>, login: LoginMode) -> driver::Config {
        let config = &self.config;
        let mut startup = driver::Config::new();
        startup
            .user(&config.user)
            .dbname(&config.database)
            .channel_binding(config.tls.channel_binding)
            // The driver then hands the stream straight to `NoHandshake`, and asks the server nothing.
            .ssl_mode(driver::SslMode::Require)
            .ssl_negotiation(SslNegotiation::Direct);
        if let Some(password) = password {
            startup.password(password.expose());
        }
        if let Some(name) = &config.application_name {
            startup.application_name(name);
        }
        let options = if login.settings {
            &self.options
        } else {
            &config.options
        };
        if !options.is_empty() {
            startup.options(options);
        }
        startup
    }
}

/// Whether a login that failed with TLS might succeed without it, or the reverse.
fn may_depend_on_tls(cause: &Cause) -> bool {
    match (cause, cause.as_db_error()) {
        (_, Some(error)) => {
            *error.code() == SqlState::INVALID_AUTHORIZATION_SPECIFICATION
                || error.message().contains("SSL required")
        }
        // Any other failure of the handshake may be a limit of rustls, where libpq would encrypt.
        (Cause::Net(error), None) => error.is_untrusted_certificate(),
        (_, None) => false,
    }
}

/// The driver has no error kind for a missing password, so its text is compared.
fn wants_password(error: &tokio_postgres::Error) -> bool {
    std::error::Error::source(error).is_some_and(|why| why.to_string() == "password missing")
}

/// Runs queries on a connection that no task drives yet.
async fn drive_until<S: Stream, T>(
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
