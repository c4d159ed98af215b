//! Inspects a new session: the kind of server, whether a pooler is in front, and its limits.

use pool_core::adapter::ServerLimits;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::{Cause, Dialer};
use crate::config::{Pooler, SessionSettings, TargetAttrs};

const IDENTITY: &str = "SELECT pg_catalog.pg_backend_pid()::int8, pg_catalog.pg_is_in_recovery(), \
    pg_catalog.current_setting('transaction_read_only') = 'off'";

/// `set_config` returns the wanted value in the spelling of `current_setting`, so that the two can
/// be compared. The change lasts only for this statement.
///
/// Unless `$3` is true, a name that the server cannot know gives two nulls. Hosted services put such
/// names in `options` to route the connection.
const IN_FORCE: &str = "SELECT pg_catalog.current_setting($1, true), \
    CASE WHEN $3 OR $1 LIKE '%.%' OR pg_catalog.current_setting($1, true) IS NOT NULL \
    THEN pg_catalog.set_config($1, $2, true) END";

/// The limits of roles and databases do not apply to a superuser. Other users may not see
/// `backend_type`, but only client sessions have both a user and a database.
const LIMITS: &str = "SELECT pg_catalog.current_setting('max_connections')::int8, \
    pg_catalog.current_setting('superuser_reserved_connections')::int8 \
        + coalesce(pg_catalog.current_setting('reserved_connections', true)::int8, 0), \
    CASE WHEN rolsuper THEN -1 ELSE rolconnlimit END::int8, \
    CASE WHEN rolsuper THEN -1 ELSE datconnlimit END::int8, \
    (SELECT pg_catalog.count(*) FROM pg_catalog.pg_stat_activity \
        WHERE datid IS NOT NULL AND usesysid IS NOT NULL \
        AND coalesce(backend_type, 'client backend') = 'client backend') \
    FROM pg_catalog.pg_roles, pg_catalog.pg_database \
    WHERE rolname = session_user AND datname = pg_catalog.current_database()";

pub(super) struct ServerInfo {
    pub pooler: Option<Pooler>,
    pub writable: bool,
}

impl Dialer {
    /// Takes one round trip, and more only for a budget or for settings behind a pooler.
    pub(super) async fn inspect(
        &self,
        client: &Client,
        process_id: i32,
        target: TargetAttrs,
        sent_settings: bool,
    ) -> Result<ServerInfo, Cause> {
        let row = client.query_typed_one(IDENTITY, &[]).await?;
        let (backend, standby, writable): (i64, bool, bool) =
            (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        match target {
            TargetAttrs::ReadWrite if !writable => return Err(Cause::WrongKind("is read-only")),
            TargetAttrs::ReadOnly if writable => return Err(Cause::WrongKind("takes writes")),
            TargetAttrs::Primary if standby => return Err(Cause::WrongKind("is a standby")),
            TargetAttrs::Standby if !standby => return Err(Cause::WrongKind("is not a standby")),
            _ => {}
        }

        // A pooler makes up a process id, so that cancel requests come to it.
        let detected = backend != i64::from(process_id) || !sent_settings;
        let pooler = match self.config.pooler {
            Some(Pooler::Session) => detected.then_some(Pooler::Session),
            declared => declared.or(detected.then_some(Pooler::Transaction)),
        };
        if pooler.is_some() {
            self.check_in_force(client).await?;
        }
        // Behind a pooler the fleet's connections are not the server's.
        let limits = match (self.budget, pooler) {
            (Some(_), None) => Some(server_limits(client).await?),
            _ => None,
        };
        *self.limits.lock() = limits;
        Ok(ServerInfo { pooler, writable })
    }

    /// Checks that the settings are in force, because a pooler may silently drop them at login.
    async fn check_in_force(&self, client: &Client) -> Result<(), Cause> {
        for (name, value) in SessionSettings::from_options(&self.options).iter() {
            let is_required = self.config.settings.contains(name);
            let params = [
                (&name as _, Type::TEXT),
                (&value as _, Type::TEXT),
                (&is_required as _, Type::BOOL),
            ];
            let row = client.query_typed_one(IN_FORCE, &params).await?;
            let (found, wanted): (Option<&str>, Option<&str>) = (row.try_get(0)?, row.try_get(1)?);
            // The server stores a list of names with only the quotes that it needs.
            let plain = |text: &str| match name {
                "search_path" => text.replace(['"', ' '], ""),
                _ => text.to_owned(),
            };
            if found.map(plain) != wanted.map(plain) {
                return Err(Cause::misconfigured(format!(
                    "the pooler in front of the server does not pass on the setting `{name}`: give \
                     it the same value with `ALTER ROLE .. SET {name}`, or connect to the server \
                     directly"
                )));
            }
        }
        Ok(())
    }
}

/// Asks the server for its limits, and how many connections it has now.
pub(crate) async fn server_limits(client: &Client) -> Result<ServerLimits, Error> {
    let row = client.query_typed_one(LIMITS, &[]).await?;
    // No limit is written -1.
    let number = |column: usize| Ok(usize::try_from(row.try_get::<_, i64>(column)?).ok());
    Ok(ServerLimits {
        max_connections: number(0)?.unwrap_or(usize::MAX),
        reserved: number(1)?.unwrap_or(0),
        role_limit: number(2)?,
        database_limit: number(3)?,
        used: number(4)?.unwrap_or(0),
    })
}
