//! MariaDB, or MySQL.

use pinjam::mysql::{Connection, Error, MySql, Query};
use testkit::mysql::{MySqlServer, PASSWORD, url};

sql_server!(MySqlServer);

#[derive(Debug, pinjam::Pool)]
#[pool(setup = set_up)]
pub struct TestConfig {
    #[pool(connector)]
    server: MySql,
    #[pool(max_size)]
    size: usize,
}

const REFUSAL: &str = "Access denied for user";
const SPIN: &str = "SELECT BENCHMARK(100000000000, SLEEP(0.001))";
const CHANGES: &[(&str, &str)] = &[
    (
        "CREATE TEMPORARY TABLE items AS SELECT 1 id",
        "SELECT COUNT(*) FROM items",
    ),
    ("SET @secret = 1", "SELECT @secret IS NULL"),
    (
        "SET div_precision_increment = 9",
        "SELECT @@div_precision_increment",
    ),
    ("USE app", "SELECT DATABASE() = 'app'"),
    ("DO GET_LOCK('shared', 0)", "SELECT IS_FREE_LOCK('shared')"),
];

fn count_spinning(database: &str) -> String {
    format!(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST \
         WHERE DB = '{database}' AND INFO LIKE 'SELECT BENCHMARK%'"
    )
}

async fn echo(db: &impl Query, number: i64) -> Result<i64, Error> {
    db.query_one("SELECT ?", (number,)).await
}

async fn number(db: &impl Query, sql: &str) -> Result<i64, Error> {
    db.query_one(sql, ()).await
}
