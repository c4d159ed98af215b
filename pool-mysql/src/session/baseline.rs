//! The state that every borrower should find, and the way back to it.
//!
//! `COM_RESET_CONNECTION` leaves the default database and the role as they are, and on MySQL falls
//! back to the server's character set. So a probe follows it, which reads them and echoes a nonce.
//! The nonce proves that the reply is to this request and not to an earlier one.
//!
//! No loan can skip the probe for having run only queries: a stored function may change the role.

use std::time::{Duration, Instant};

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::{FromValue, Queryable};
use mysql_async::{Conn, DriverError, Row, Value};
use pool_core::ConfigError;
use pool_core::adapter::ServerLimits;

use crate::dial::INSTANCE;
use crate::error::Fault;
use crate::{Error, MySql};

/// What the reset leaves as the borrower had it. The user, never NULL, keeps the other two apart.
const IDENTITY: &str = "CURRENT_ROLE(),CURRENT_USER(),DATABASE()";

/// What the reset takes from the server.
const CHARSET: &str = "@@character_set_client,@@character_set_results,@@collation_connection";

/// Shows a wrong character set more cheaply than its variables do. MariaDB skips it as a comment,
/// and needs none: its reset always goes back to that of the login.
/// A four-byte character here would make other clients' queries of MySQL's process list fail.
const CANARY: &str = "/*!80000 ,COLLATION(''),HEX('é'),'é'*/";

/// Variables are dear to read, so a reset reads them only this often, after the first time.
const VARIABLES_PAUSE: Duration = Duration::from_secs(1);

/// MySQL's reset goes back to the server's collation. Where that will do, nothing needs restoring.
const SERVERS_COLLATION: &str = " /*!80000 , collation_connection = IF(\
    @@global.character_set_connection = 'utf8mb4', \
    @@global.collation_connection, @@default_collation_for_utf8mb4) */";

/// SQL for the two limits that [`limits`] takes.
pub(crate) const LIMITS: &str = "@@max_connections, @@max_user_connections";

/// The statements that give a session the pool's settings.
#[derive(Clone)]
pub(crate) struct SessionSettings {
    sql: String,
    /// Whether the probe can tell that they are in force.
    are_marked: bool,
}

impl SessionSettings {
    pub fn new(config: &MySql, read_only: bool) -> Result<Self, ConfigError> {
        let mut sql = String::from("SET NAMES utf8mb4");
        match &config.collation {
            Some(collation) => sql += &format!(" COLLATE {}", literal("collation", collation)?),
            None => sql += SERVERS_COLLATION,
        }
        sql += ", autocommit = 1";
        if let Some(time_zone) = &config.time_zone {
            sql += &format!(", time_zone = {}", literal("time_zone", time_zone)?);
        }
        if read_only {
            sql += "; SET SESSION TRANSACTION READ ONLY";
        }
        Ok(Self {
            sql: sql + ";",
            are_marked: !read_only && config.time_zone.is_none(),
        })
    }
}

/// What a new session tells of itself.
pub(crate) struct Login {
    pub writable: bool,
    pub limits: ServerLimits,
    /// None behind a proxy that numbers sessions its own way, where `KILL` could hit another.
    pub(super) instance: Option<String>,
    pub(super) baseline: Baseline,
}

impl Login {
    /// Applies the pool's settings, and reads the outcome, in one round trip.
    pub async fn read(conn: &mut Conn, settings: &SessionSettings) -> mysql_async::Result<Self> {
        let sql = format!(
            "{} SELECT CONCAT_WS('/', {IDENTITY}) identity, CONCAT_WS(',', {CHARSET}) charset, \
             CONCAT_WS('/', {IDENTITY}{CANARY}) glance, \
             CONCAT(@@read_only) read_only, @@innodb_read_only, VERSION(), DATABASE(), \
             CURRENT_ROLE(), {INSTANCE} instance, CONNECTION_ID(), {LIMITS}",
            settings.sql
        );
        let row = last_row(conn, sql).await?;
        let row = row.ok_or(DriverError::ConnectionClosed)?;
        let read_only: String = column(&row, "read_only")?;
        let engine_read_only: String = column(&row, "@@innodb_read_only")?;
        let is_mariadb = column::<String>(&row, "VERSION()")?.contains("MariaDB");
        let database: Option<String> = column(&row, "DATABASE()")?;
        let role: Option<String> = column(&row, "CURRENT_ROLE()")?;
        let id: u64 = column(&row, "CONNECTION_ID()")?;

        let role = match role {
            Some(name) if is_mariadb => identifier(&name),
            // MySQL gives a list that is quoted already.
            list => list.unwrap_or_else(|| "NONE".into()),
        };
        let database = database.map(|name| format!("USE {};", identifier(&name)));
        let is_off = |switch: &str| matches!(switch, "0" | "OFF");
        Ok(Self {
            writable: is_off(&read_only) && is_off(&engine_read_only),
            limits: limits(
                column(&row, "@@max_connections")?,
                column(&row, "@@max_user_connections")?,
            ),
            instance: (id == u64::from(conn.id())).then_some(column(&row, "instance")?),
            baseline: Baseline {
                identity: column(&row, "identity")?,
                charset: column(&row, "charset")?,
                glance: column(&row, "glance")?,
                read_variables_at: Instant::now(),
                read_only,
                repair: format!("SET ROLE {role};{}", database.unwrap_or_default()),
                settings: settings.sql.clone(),
                needs_settings: !settings.are_marked,
            },
        })
    }
}

pub(super) struct Baseline {
    identity: String,
    charset: String,
    /// The identity and the canary.
    glance: String,
    read_only: String,
    settings: String,
    repair: String,
    /// Whether to send the settings with every probe, rather than wait to find them missing.
    needs_settings: bool,
    /// When a reset's probe is next to read the variables.
    read_variables_at: Instant,
}

impl Baseline {
    /// Clears the session, and proves that it is as it was at login.
    pub async fn restore(&mut self, conn: &mut Conn) -> Result<(), Error> {
        if !conn.reset().await? {
            return Err(Fault::CannotReset.into());
        }
        let settings = if self.needs_settings {
            &self.settings
        } else {
            ""
        };
        let now = Instant::now();
        let is_restored = if now < self.read_variables_at {
            ask(conn, settings, &format!("{IDENTITY}{CANARY}")).await? == self.glance.as_bytes()
        } else {
            self.read_variables_at = now + VARIABLES_PAUSE;
            self.probe(conn, settings).await?
        };
        if is_restored && autocommits(conn) {
            return Ok(());
        }
        self.needs_settings = true;
        let repair = format!("{}{}", self.settings, self.repair);
        match self.probe(conn, &repair).await? {
            true => Ok(()),
            false => Err(Fault::NotRestored.into()),
        }
    }

    /// Runs `first`, and proves that replies are in step and that the server is not demoted. Tells
    /// whether the session is as it was at login.
    pub async fn probe(&self, conn: &mut Conn, first: &str) -> Result<bool, Error> {
        let what = format!("@@read_only,CONCAT_WS(',',{CHARSET}),{IDENTITY}");
        let answer = ask(conn, first, &what).await?;
        let mut parts = answer.splitn(3, |&byte| byte == b'/');
        let mut next_is = |expected: &str| parts.next() == Some(expected.as_bytes());
        if !next_is(&self.read_only) {
            return Err(Fault::ReadOnlyChanged.into());
        }
        Ok(next_is(&self.charset) && next_is(&self.identity))
    }
}

pub(super) async fn prove_in_step(conn: &mut Conn) -> Result<(), Error> {
    ask(conn, "", "''").await.map(drop)
}

/// Runs `first`, and gives the values of `what` with `/` between them, if the reply has the nonce.
async fn ask(conn: &mut Conn, first: &str, what: &str) -> Result<Vec<u8>, Error> {
    let nonce = fastrand::u32(..).to_string();
    let sql = format!("{first}SELECT CONCAT_WS('/','{nonce}',{what})a");
    if let Some(Value::Bytes(answer)) = last_row(conn, sql).await?.and_then(|mut row| row.take(0))
        && let Some([b'/', values @ ..]) = answer.strip_prefix(nonce.as_bytes())
    {
        return Ok(values.to_vec());
    }
    Err(Fault::OutOfStep.into())
}

fn autocommits(conn: &Conn) -> bool {
    let status = conn.last_ok_packet().map(|ok| ok.status_flags());
    status.is_some_and(|status| status.contains(StatusFlags::SERVER_STATUS_AUTOCOMMIT))
}

/// The server keeps its administrator's connection beyond `max_connections`, so none is reserved.
pub(crate) fn limits(max_connections: usize, max_user_connections: i64) -> ServerLimits {
    let role_limit = usize::try_from(max_user_connections).ok();
    ServerLimits {
        max_connections,
        role_limit: role_limit.filter(|&limit| limit > 0),
        ..ServerLimits::default()
    }
}

async fn last_row(conn: &mut Conn, script: String) -> mysql_async::Result<Option<Row>> {
    let mut result = conn.query_iter(script).await?;
    let mut last = None;
    while !result.is_empty() {
        last = result.next().await?.or(last);
    }
    // A later statement's error waits here.
    result.drop_result().await?;
    Ok(last)
}

fn column<T: FromValue>(row: &Row, name: &str) -> Result<T, DriverError> {
    let value = row.get_opt(name).and_then(Result::ok);
    value.ok_or_else(|| DriverError::FromRow { row: row.clone() })
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Escaping depends on `sql_mode`, so a value that would need it is refused.
fn literal(option: &str, value: &str) -> Result<String, ConfigError> {
    let value = value.trim();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_+-:/".contains(letter);
    if value.is_empty() || !value.chars().all(is_plain) {
        return Err(ConfigError::new(format!("{value:?} is not a `{option}`")));
    }
    Ok(format!("'{value}'"))
}
