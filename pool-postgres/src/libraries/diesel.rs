//! diesel on a blocking pool. Use it through the `diesel` feature of `pinjam`.
//!
//! A loan derefs to diesel's own `PgConnection`. `docs/sqlx-and-diesel.md` has an example.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use diesel::connection::{CacheSize, SimpleConnection};
use diesel::result::Error;
use diesel::{Connection, PgConnection, QueryResult};
use pool_core::adapter::Secret;
use pool_core::{BoxError, ConfigError, Lend, Returned, SessionValues, Settings, blocking};
use tokio_postgres::config::ChannelBinding;

use super::Library;
use super::script::{self, END_TRANSACTION, FAIL_IN_TRANSACTION, IN_FAILED_TRANSACTION};
use super::server::{self, Server, configured};
use super::stale::StaleWatch;
use crate::config::{Endpoint, SslMode, TlsFile, TlsOptions};
use crate::dial::Route;

connector! {
    /// The connector for diesel's `PgConnection`, in a `#[pool(blocking)]` pool.
    pool: Pool
}

const DIESEL: Library = Library {
    name: "diesel",
    settings: &[("timezone", "UTC")],
};

#[derive(Clone, Default)]
struct Pool {
    server: Option<Arc<Server>>,
    connect_timeout: Option<Duration>,
    generation: Arc<AtomicU64>,
}

impl Lend for Postgres {
    type Resource = PgConnection;
    type Error = BoxError;

    const RESET_UNDOES_SETUP: bool = true;
    const RESET_IS_SLOW: bool = true;
    const RESET_HOOK_WAITS: bool = true;
    const DETECTS_BROKEN: bool = true;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        let server = Server::new(&self.native, settings, &DIESEL, 0)?;
        tls_keys(&server.dialer.config().tls)?;
        self.pool = Pool {
            server: Some(Arc::new(server)),
            connect_timeout: settings.limits.connect_timeout.duration(),
            generation: Arc::default(),
        };
        Ok(())
    }

    fn on_return(&self, connection: &mut PgConnection) -> Returned {
        match self.is_broken(connection) {
            true => Returned::Broken,
            false => Returned::NeedsReset,
        }
    }

    fn is_broken(&self, connection: &mut PgConnection) -> bool {
        let watch = connection.instrumentation().downcast_ref();
        watch.is_some_and(StaleWatch::is_stale)
    }

    async fn hook_left_transaction(&self, connection: &mut PgConnection) -> Result<bool, BoxError> {
        match connection.batch_execute(FAIL_IN_TRANSACTION) {
            Ok(()) => Ok(false),
            Err(error) if code(&error).is_some_and(|it| script::shows_transaction(&it)) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    async fn apply_session(
        &self,
        connection: &mut PgConnection,
        values: &SessionValues,
    ) -> Result<(), BoxError> {
        let sql = configured(&self.pool.server)?.script.apply(values)?;
        Ok(connection.batch_execute(&sql)?)
    }

    fn is_permanent(&self, error: &BoxError) -> bool {
        server::is_permanent(error)
    }

    fn address(&self, _: Option<&PgConnection>) -> Option<String> {
        Some(self.pool.server.as_ref()?.dialer.address())
    }

    fn check_budget(&self) -> Result<(), BoxError> {
        Ok(configured(&self.pool.server)?.dialer.check_budget()?)
    }
}

impl crate::Scoped for PgConnection {}

impl blocking::Connector for Postgres {
    fn connect(&self) -> Result<PgConnection, BoxError> {
        let server = configured(&self.pool.server)?;
        let watch = StaleWatch::new(&self.pool.generation);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let found = runtime.block_on(async {
            let route = server.route().await?;
            Ok::<_, BoxError>((server.dialer.password_for(&route).await?, route))
        });
        // A name lookup that timed out may still hold one of its threads.
        runtime.shutdown_background();
        let (password, route) = found?;

        let string = self.connection_string(server, &route, &password)?;
        let mut connection = PgConnection::establish(string.expose())?;
        connection.set_instrumentation(watch);
        if self.native.sessions.cache == Some(0) {
            connection.set_prepared_statement_cache_size(CacheSize::Disabled);
        }
        if let Some(sql) = server.script.on_connect() {
            connection.batch_execute(&sql)?;
        }
        server.connected(&route);
        Ok(connection)
    }

    fn validate(&self, connection: &mut PgConnection) -> Result<(), BoxError> {
        Ok(connection.batch_execute("SELECT")?)
    }

    fn abort_work(&self, connection: &mut PgConnection) -> Result<(), BoxError> {
        Ok(end_transaction_with(END_TRANSACTION, connection)?)
    }

    fn reset(&self, connection: &mut PgConnection) -> Result<(), BoxError> {
        let script = &configured(&self.pool.server)?.script;
        end_transaction_with(&script.end_loan(), connection)?;
        if script.resets {
            // libpq still holds the notifications that arrived before the reset's `UNLISTEN`.
            (connection.notifications_iter()).try_for_each(|unread| unread.map(drop))?;
        }
        Ok(())
    }
}

/// Runs `sql`, which starts with [`END_TRANSACTION`]. diesel forgets its own transaction as soon as
/// the server reports that none is open.
fn end_transaction_with(sql: &str, connection: &mut PgConnection) -> QueryResult<()> {
    match connection.batch_execute(sql) {
        Err(error) if code(&error).as_deref() == Some(IN_FAILED_TRANSACTION) => {
            connection.batch_execute(&format!("ROLLBACK; {sql}"))
        }
        result => result,
    }
}

/// The SQLSTATE of an error that came from the server.
fn code(error: &Error) -> Option<String> {
    match error {
        Error::DatabaseError(_, error) => error.sqlstate().map(|code| code.to_string()),
        _ => None,
    }
}

impl Postgres {
    /// The string with which libpq connects to the server that `route` names.
    fn connection_string(
        &self,
        server: &Server,
        route: &Route,
        password: &Secret,
    ) -> Result<Secret, ConfigError> {
        let (config, tcp) = (server.dialer.config(), &server.dialer.config().tcp);
        let host = match &route.host.endpoint {
            Endpoint::Network { name, .. } => name.clone(),
            Endpoint::Directory(directory) | Endpoint::Unix(directory) => {
                directory.display().to_string()
            }
        };
        // libpq reads 0 as no limit, or as the system's default.
        let seconds = |time: Option<Duration>| time.map_or(0, |it| it.as_millis().div_ceil(1000));
        let connect_timeout = config.host_timeout.or(self.pool.connect_timeout);
        // diesel sets the time zone with `SET`, which the reset undoes. A login value outlasts it.
        let options = match route.pooler {
            None => format!("{} -c timezone=UTC", server.dialer.options_for(route)),
            Some(_) => server.dialer.options_for(route).to_owned(),
        };
        let mut keys = vec![
            ("host", host),
            (
                "hostaddr",
                route.ip.map_or_else(String::new, |it| it.to_string()),
            ),
            ("port", route.host.port.to_string()),
            ("user", config.user.clone()),
            ("password", password.expose().to_owned()),
            ("dbname", config.database.clone()),
            ("options", options),
            (
                "application_name",
                config.application_name.clone().unwrap_or_default(),
            ),
            ("client_encoding", "UTF8".to_owned()),
            ("target_session_attrs", "any".to_owned()),
            (
                "connect_timeout",
                seconds(connect_timeout).min(i32::MAX as u128).to_string(),
            ),
            ("keepalives", u8::from(tcp.keepalives).to_string()),
        ];
        keys.extend(
            tcp.idle
                .map(|it| ("keepalives_idle", it.as_secs().to_string())),
        );
        keys.extend(
            tcp.interval
                .map(|it| ("keepalives_interval", it.as_secs().to_string())),
        );
        keys.extend(tcp.count.map(|it| ("keepalives_count", it.to_string())));
        let user_timeout = tcp.user_timeout.filter(|_| tcp.user_timeout_is_strict);
        keys.extend(user_timeout.map(|it| ("tcp_user_timeout", it.as_millis().to_string())));
        keys.extend(tls_keys(&config.tls)?);

        let mut string = String::new();
        for (key, value) in keys {
            let escaped = value.replace('\\', r"\\").replace('\'', r"\'");
            let _ = write!(string, "{key}='{escaped}' ");
        }
        Ok(string.into())
    }
}

/// libpq's keys for `tls`. One that has its default value is left out, as an older libpq would
/// refuse to connect if it did not know the key.
fn tls_keys(tls: &TlsOptions) -> Result<Vec<(&'static str, String)>, ConfigError> {
    let mode = match tls.mode {
        SslMode::Disable => "disable",
        SslMode::Allow => "allow",
        SslMode::Prefer => "prefer",
        SslMode::Require => "require",
        SslMode::VerifyCa => "verify-ca",
        SslMode::VerifyFull => "verify-full",
    };
    let lacks_roots = !server::is_in_use(&tls.roots);
    let system_roots = tls.system_roots || (tls.mode == SslMode::VerifyFull && lacks_roots);
    let switches = [
        (true, "sslmode", mode),
        (
            tls.channel_binding == ChannelBinding::Require,
            "channel_binding",
            "require",
        ),
        (
            tls.channel_binding == ChannelBinding::Disable,
            "channel_binding",
            "disable",
        ),
        (tls.direct, "sslnegotiation", "direct"),
        (!tls.sni, "sslsni", "0"),
        (tls.versions.0 == 3, "ssl_min_protocol_version", "TLSv1.3"),
        (tls.versions.1 == 2, "ssl_max_protocol_version", "TLSv1.2"),
        (!tls.send_certificate, "sslcertmode", "disable"),
        (system_roots, "sslrootcert", "system"),
    ];
    let switches = switches.into_iter().filter(|&(is_on, ..)| is_on);
    let mut keys: Vec<_> = switches
        .map(|(_, key, value)| (key, value.into()))
        .collect();
    for (key, file) in [
        ("sslrootcert", &tls.roots),
        ("sslcrl", &tls.revocations),
        ("sslcert", &tls.certificate),
        ("sslkey", &tls.key),
    ] {
        match file {
            TlsFile::Default(_) => {}
            TlsFile::Named(path) => keys.push((key, path.display().to_string())),
            TlsFile::Memory(_) => {
                let text = format!("diesel reads `{key}` only from a file, not from memory");
                return Err(ConfigError::new(text));
            }
        }
    }
    Ok(keys)
}
