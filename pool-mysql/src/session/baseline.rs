//! What we learn from a new session: facts about its server, and the state in which every borrower
//! should find it.
//!
//! A reset gives each variable its global value. That loses what the login itself had set, through
//! `init_connect` or an account's limits. `init_connect` may write, so it is never run again.
//! Instead we note which variables a reset changes, and set those again after each one.

use std::collections::HashMap;
use std::fmt::Write;

use mysql_common::packets::Column;
use mysql_common::prelude::{FromRow, FromValue};
use mysql_common::row::Row;
use mysql_common::value::Value;
use pool_core::ConfigError;
use pool_core::adapter::ServerLimits;

use crate::MySql;
use crate::client::{Client, Purpose::Other};
use crate::config::PACKET_LIMITS;
use crate::dial::{Dialer, INSTANCE};
use crate::error::Failure;
use crate::protocol::{Greeting, ProtocolError};

/// Returns `read_only`, and the parts of a session's identity that we cannot always restore.
pub(super) const PROBE: &str =
    "SELECT @@read_only, CONCAT_WS('/', CURRENT_USER(), DATABASE()) identity LIMIT 1";

/// The collation that the handshake asks for.
const HANDSHAKE_COLLATION: &str = "utf8mb4_general_ci";

/// Lifts the limits that would cut a list of variables short, or refuse to give it.
const LIFT_LIMITS: &str = "SET @pinjam_limit = @@sql_select_limit, @pinjam_big = @@sql_big_selects, \
    sql_select_limit = 18446744073709551615, sql_big_selects = 1";
const RESTORE_LIMITS: &str = "SET sql_select_limit = @pinjam_limit, sql_big_selects = @pinjam_big";

/// The variables that [`LIFT_LIMITS`] changes, whose own values the list therefore does not show.
const LIMITS: [&str; 2] = ["sql_select_limit", "sql_big_selects"];

/// The settings that a pool gives each of its sessions.
pub(crate) struct SessionSettings {
    collation: Option<String>,
    /// The end of a `SET` statement, and any statements after it.
    rest: String,
}

impl SessionSettings {
    pub fn new(config: &MySql, read_only: bool) -> Result<Self, ConfigError> {
        let mut rest = String::from(",autocommit=1");
        if let Some(time_zone) = &config.time_zone {
            rest += &format!(",time_zone='{}'", plain("time_zone", time_zone)?);
        }
        if read_only {
            rest += ";SET SESSION TRANSACTION READ ONLY";
        }
        let collation = config
            .collation
            .as_deref()
            .map(|name| plain("collation", name));
        let collation = collation.transpose()?.map(String::from);
        Ok(Self { collation, rest })
    }
}

/// What a server says about itself.
pub(crate) struct ServerInfo {
    pub is_writable: bool,
    pub limits: ServerLimits,
    pub(super) knows_last_prepared: bool,
    pub(super) connection_id: u32,
    /// `None` behind a proxy that numbers sessions in its own way, where `KILL` could hit another.
    pub(super) instance: Option<String>,
}

impl ServerInfo {
    fn new(facts: &Row, greeting: &Greeting) -> Result<Self, Failure> {
        let is_off = |name| column(facts, name).map(|it: String| it == "0" || it == "OFF");
        let role_limit = usize::try_from(column::<i64>(facts, "@@max_user_connections")?);
        let has_own_id =
            column::<u64>(facts, "CONNECTION_ID()")? == u64::from(greeting.connection_id);
        Ok(Self {
            is_writable: is_off("read_only")? && is_off("engine_read_only")?,
            // The administrator's connection is beyond `max_connections`, so none is reserved.
            limits: ServerLimits {
                max_connections: column(facts, "@@max_connections")?,
                role_limit: role_limit.ok().filter(|&limit| limit > 0),
                ..ServerLimits::default()
            },
            knows_last_prepared: greeting.is_mariadb(),
            connection_id: greeting.connection_id,
            instance: has_own_id.then_some(column(facts, "instance")?),
        })
    }
}

/// The state that every borrower should find.
pub(crate) struct Baseline {
    /// The statements that restore the variables and the role.
    pub(super) settings: String,
    /// The statement that restores the default database, if there is one.
    pub(super) use_database: Option<String>,
    /// Whether every reset needs that statement. A reset gives `character_set_database`, in which
    /// `LOAD DATA` reads files, the server's value, and only `USE` brings the database's back.
    pub(super) must_use_database: bool,
    /// The answer to [`PROBE`].
    pub(super) probe: Row,
    /// Whether a borrower can change something that `PROBE` sees and that we cannot restore.
    pub(super) must_probe: bool,
}

impl Baseline {
    /// Asks a session that has just logged in. Leaves it in need of its `settings`.
    pub async fn read(
        client: &mut Client,
        greeting: &Greeting,
        pool: &Dialer,
    ) -> Result<(ServerInfo, Self), Failure> {
        let (settings, resets) = (&pool.session_settings, pool.settings.reset);
        let facts = format!(
            "SELECT CONCAT(@@read_only) read_only, CONCAT(@@innodb_read_only) engine_read_only, \
             VERSION(), DATABASE(), CURRENT_ROLE(), {INSTANCE} instance, CONNECTION_ID(), \
             @@collation_database <> @@global.collation_database has_own_collation, \
             @@max_allowed_packet, @@init_connect, @@max_connections, @@max_user_connections LIMIT 1"
        );
        let collations = "SELECT @@collation_connection, @@global.collation_connection LIMIT 1";
        for sql in [collations, "SET NAMES utf8mb4", &facts, PROBE] {
            client.protocol.query(Other, sql);
        }
        if resets {
            client.protocol.query(Other, LIFT_LIMITS);
            client.protocol.query(Other, "SHOW GLOBAL VARIABLES");
            client.protocol.query(Other, "SHOW SESSION VARIABLES");
            client.protocol.query(Other, RESTORE_LIMITS);
        }
        let (own_collation, global_collation): (String, String) = one_row(client).await?;
        client.rows().await?;
        let (facts, probe): (Row, Row) = (one_row(client).await?, one_row(client).await?);
        let version: String = column(&facts, "VERSION()")?;
        let database: Option<String> = column(&facts, "DATABASE()")?;
        let is_mariadb = version.contains("MariaDB");

        // `init_connect` may have chosen a collation. If not, MySQL's sessions get the server's.
        let inherited = match own_collation {
            own if own != HANDSHAKE_COLLATION => Some(own),
            _ => (!is_mariadb).then_some(global_collation),
        };
        let inherited = inherited.filter(|name| name.starts_with("utf8mb4_"));
        let mut sql = String::from("NAMES utf8mb4");
        if let Some(collation) = settings.collation.as_ref().or(inherited.as_ref()) {
            sql += &format!(" COLLATE {}", identifier(collation));
        }
        if resets {
            let init_connect =
                column::<Option<Vec<u8>>>(&facts, "@@init_connect")?.unwrap_or_default();
            sql += &lost_variables(client, &String::from_utf8_lossy(&init_connect)).await?;
        }
        sql += &settings.rest;
        // The server sends a reply for each statement, so MariaDB's role shares the first one.
        let sql = match column::<Option<String>>(&facts, "CURRENT_ROLE()")? {
            name if is_mariadb => {
                let role = name.as_deref().map_or("NONE".into(), identifier);
                format!("SET ROLE {role},{sql}")
            }
            // MySQL returns a list that is quoted already.
            list => format!("SET {sql};SET ROLE {}", list.as_deref().unwrap_or("NONE")),
        };

        let max_packet: usize = column(&facts, "@@max_allowed_packet")?;
        let max_packet = max_packet.clamp(*PACKET_LIMITS.start(), *PACKET_LIMITS.end());
        client.protocol.packets.limit = pool.config.max_packet.unwrap_or(max_packet);
        client.protocol.request_limit = max_packet.min(client.protocol.packets.limit);

        // No command unsets the database, and from MariaDB 12 a session can change its user.
        let major = version
            .split('.')
            .next()
            .and_then(|major| major.parse::<u32>().ok());
        let must_probe = database.is_none() || (is_mariadb && major >= Some(12));
        Ok((
            ServerInfo::new(&facts, greeting)?,
            Self {
                settings: sql,
                use_database: database.map(|name| format!("USE {}", identifier(&name))),
                must_use_database: column(&facts, "has_own_collation")?,
                probe,
                must_probe,
            },
        ))
    }
}

/// Reads the two lists of variables, resets the session, and checks that the reset works. Returns an
/// assignment, with a comma in front, for each variable that it changed.
async fn lost_variables(client: &mut Client, init_connect: &str) -> Result<String, Failure> {
    client.rows().await?;
    let (global, session) = (variables(client).await?, variables(client).await?);
    client.rows().await?;
    let mut names: Vec<String> = (session.iter())
        .filter(|&(name, value)| {
            is_restorable(name) && global.get(name).is_some_and(|it| it != value)
        })
        .map(|(name, _)| name.as_str())
        .chain(LIMITS)
        .map(|name| format!("@@session.{}", identifier(name)))
        .chain(user_variables(init_connect))
        .collect();
    names.sort();
    names.dedup();

    let read_all = |client: &mut Client| {
        for name in &names {
            client
                .protocol
                .query(Other, &format!("SELECT {name} LIMIT 1"));
        }
    };
    read_all(client);
    client.protocol.query(Other, "SET @pinjam_reset = 1");
    client.protocol.reset(Other);
    client.protocol.query(
        Other,
        "SET NAMES utf8mb4; SELECT @pinjam_reset IS NULL LIMIT 1",
    );
    read_all(client);

    let before = literals(client, names.len()).await?;
    client.rows().await?;
    let was_reset = client.rows().await;
    if !(one_row::<bool>(client).await? && was_reset.is_ok()) {
        let why = "the server, or a proxy in front of it, does not clear a session when it is \
                   reset: connect to the server directly, or accept that with `reset = none`";
        return Err(ProtocolError::Unsupported(why.into()).into());
    }
    let after = literals(client, names.len()).await?;
    let lost = (names.iter().zip(before).zip(after)).filter(|((_, before), after)| before != after);
    Ok(lost
        .filter_map(|((name, before), _)| Some(format!(",{name}={}", before?)))
        .collect())
}

/// The character set and `autocommit` are ours to choose, and a session cannot set the others.
fn is_restorable(variable: &str) -> bool {
    const EXCEPTIONS: &[&str] = &[
        "character_set_",
        "collation_",
        "autocommit",
        "max_allowed_packet",
        "max_user_connections",
        "net_buffer_length",
    ];
    !EXCEPTIONS.iter().any(|start| variable.starts_with(start))
}

/// The user variables that `sql` mentions, as it writes them.
fn user_variables(sql: &str) -> impl Iterator<Item = String> {
    let mut tokens = crate::sql::tokens(sql);
    std::iter::from_fn(move || {
        while tokens.seek(&["@"]) {
            if tokens.skip_all(&["@"]) {
                continue;
            }
            // A user variable's name may have dots in it.
            let mut name = tokens.next()?.to_vec();
            while tokens.skip_all(&["."]) {
                name.push(b'.');
                name.extend(tokens.next()?);
            }
            return Some(format!("@{}", String::from_utf8_lossy(&name)));
        }
        None
    })
}

async fn variables(client: &mut Client) -> Result<HashMap<String, Value>, Failure> {
    client.rows().await?.into_iter().map(convert).collect()
}

/// Reads `count` replies of one value each, as SQL. A variable that has no session value, and that
/// only seemed to differ because it was changing, gives `None`.
async fn literals(client: &mut Client, count: usize) -> Result<Vec<Option<String>>, Failure> {
    let mut literals = Vec::new();
    for _ in 0..count {
        literals.push(match client.rows().await {
            Ok(rows) => rows
                .first()
                .and_then(|row| literal(row.columns_ref().first()?, &row[0])),
            Err(Failure::Server(_)) => None,
            Err(failure) => return Err(failure),
        });
    }
    Ok(literals)
}

/// Text is written in hexadecimal, because its escaping would depend on `sql_mode`.
fn literal(column: &Column, value: &Value) -> Option<String> {
    const BINARY: u16 = 63;
    let Value::Bytes(bytes) = value else {
        return Some("NULL".into());
    };
    if column.column_type().is_numeric_type() {
        return String::from_utf8(bytes.clone()).ok();
    }
    let mut text = String::from(if column.character_set() == BINARY {
        "X'"
    } else {
        "_utf8mb4 X'"
    });
    bytes
        .iter()
        .try_for_each(|byte| write!(text, "{byte:02x}"))
        .ok()?;
    Some(text + "'")
}

async fn one_row<T: FromRow>(client: &mut Client) -> Result<T, Failure> {
    let row = client.rows().await?.pop();
    convert(row.ok_or(ProtocolError::Malformed("result"))?)
}

fn convert<T: FromRow>(row: Row) -> Result<T, Failure> {
    Ok(T::from_row_opt(row).map_err(|_| ProtocolError::Malformed("result"))?)
}

fn column<T: FromValue>(row: &Row, name: &str) -> Result<T, Failure> {
    let value = row.get_opt(name).and_then(Result::ok);
    Ok(value.ok_or(ProtocolError::Malformed("result"))?)
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Refuses a value that would need escaping, since the escaping would depend on `sql_mode`.
fn plain<'a>(option: &str, value: &'a str) -> Result<&'a str, ConfigError> {
    let value = value.trim();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_+-:/".contains(letter);
    if value.is_empty() || !value.chars().all(is_plain) {
        return Err(ConfigError::new(format!(
            "{value:.64?} is not a `{option}`"
        )));
    }
    Ok(value)
}
