//! PostgreSQL.

use pinjam::postgres::{Connection, Error, Postgres, Query};
use testkit::postgres::{PASSWORD, PostgresServer, url};

sql_server!(PostgresServer);

#[derive(Debug, pinjam::Pool)]
#[pool(setup = set_up)]
pub struct TestConfig {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_size)]
    size: usize,
}

const REFUSAL: &str = "password authentication failed";
const SPIN: &str = "SELECT pg_sleep(3600)";
const CHANGES: &[(&str, &str)] = &[
    (
        "CREATE TEMPORARY TABLE scratch ()",
        "SELECT count(to_regclass('scratch'))",
    ),
    (
        "SET work_mem = 777",
        "SELECT setting::int8 FROM pg_settings WHERE name = 'work_mem'",
    ),
    ("SET ROLE pg_monitor", "SELECT length(current_user)::int8"),
    (
        "LISTEN news",
        "SELECT count(*) FROM pg_listening_channels()",
    ),
    (
        "SELECT pg_advisory_lock(7)",
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'",
    ),
];

fn count_spinning(database: &str) -> String {
    format!(
        "SELECT count(*) FROM pg_stat_activity \
         WHERE datname = '{database}' AND wait_event = 'PgSleep'"
    )
}

async fn echo(db: &impl Query, number: i64) -> Result<i64, Error> {
    Ok(db.query_one("SELECT $1::int8", &[&number]).await?.get(0))
}

async fn number(db: &impl Query, sql: &str) -> Result<i64, Error> {
    Ok(db.query_one(sql, &[]).await?.get(0))
}
