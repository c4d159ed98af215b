//! The state that every borrower should find, and the way back to it.
//!
//! `COM_RESET_CONNECTION` leaves the default database and the role as they are, and on MySQL falls
//! back to the server's character set. So a probe follows it, which reads all three and echoes a
//! nonce. The nonce proves that the reply is to this request and not to an earlier one.

use mysql_async::prelude::{FromValue, Queryable};
use mysql_async::{Conn, DriverError, Row, Value};
use pool_core::ConfigError;
use pool_core::adapter::ServerLimits;

use crate::dial::INSTANCE;
use crate::error::Fault;
use crate::{Error, MySql};

/// Everything that the reset may leave wrong, as the arguments of a `CONCAT_WS`.
const MARK: &str = "QUOTE(DATABASE()),QUOTE(CURRENT_ROLE()),CURRENT_USER(),@@autocommit,\
    @@character_set_client,@@character_set_results,@@collation_connection";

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
        if let Some(collation) = &config.collation {
            sql += &format!(" COLLATE {}", literal("collation", collation)?);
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
            "{} SELECT CONCAT_WS('/', {MARK}) mark, CONCAT(@@read_only) read_only, \
             @@innodb_read_only, VERSION(), \
             DATABASE(), CURRENT_ROLE(), {INSTANCE} instance, CONNECTION_ID(), {LIMITS}",
            settings.sql
        );
        let row = last_row(conn, sql).await?;
        let row = row.ok_or(DriverError::ConnectionClosed)?;
        let read_only: String = column(&row, "read_only")?;
        let engine_read_only: String = column(&row, "@@innodb_read_only")?;
        let version: String = column(&row, "VERSION()")?;
        let database: Option<String> = column(&row, "DATABASE()")?;
        let role: Option<String> = column(&row, "CURRENT_ROLE()")?;
        let id: u64 = column(&row, "CONNECTION_ID()")?;

        let role = match role {
            Some(name) if version.contains("MariaDB") => identifier(&name),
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
                mark: column(&row, "mark")?,
                read_only,
                repair: format!("SET ROLE {role};{}", database.unwrap_or_default()),
                settings: settings.sql.clone(),
                needs_settings: !settings.are_marked,
            },
        })
    }
}

pub(super) struct Baseline {
    mark: String,
    read_only: String,
    settings: String,
    repair: String,
    /// Whether to send the settings with every probe, rather than wait to find them missing.
    needs_settings: bool,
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
        if self.probe(conn, settings).await? {
            return Ok(());
        }
        self.needs_settings = true;
        let repair = format!("{}{}", self.settings, self.repair);
        match self.probe(conn, &repair).await? {
            true => Ok(()),
            false => Err(Fault::NotRestored.into()),
        }
    }

    pub async fn prove_in_step(&self, conn: &mut Conn) -> Result<(), Error> {
        match self.probe(conn, "").await {
            Err(error) if !error.is_demotion() => Err(error),
            _ => Ok(()),
        }
    }

    /// Runs `first`, and proves that replies are in step and that the server has kept its role.
    /// Tells whether the session is as it was at login.
    pub async fn probe(&self, conn: &mut Conn, first: &str) -> Result<bool, Error> {
        let nonce = fastrand::u32(..).to_string();
        let sql = format!("{first}SELECT CONCAT_WS('/',{nonce},@@read_only,{MARK}) m");
        let row = last_row(conn, sql).await?;
        let Some(Value::Bytes(answer)) = row.as_ref().and_then(|row| row.as_ref(0)) else {
            return Err(Fault::OutOfStep.into());
        };
        let mut parts = answer.splitn(3, |&byte| byte == b'/');
        let mut next_is = |expected: &str| parts.next() == Some(expected.as_bytes());
        if !next_is(&nonce) {
            return Err(Fault::OutOfStep.into());
        }
        if !next_is(&self.read_only) {
            return Err(Fault::RoleChanged.into());
        }
        Ok(next_is(&self.mark))
    }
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
