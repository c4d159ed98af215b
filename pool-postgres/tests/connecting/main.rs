//! Getting a connection, from real servers.

mod budget;
mod fuzz;
mod hosts;
mod like_psql;
mod passwords;
mod pooler;
mod settings;
mod strings;
mod tls;

use std::time::Duration;

use pool_core::{Builder, ErrorKind, Pool};
use pool_postgres::{Postgres, Query};
use testkit::postgres::{DATABASE, PASSWORD, PostgresServer, USER};

/// For a loaded machine, in tests that are not about time.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

fn parse(text: &str) -> Postgres {
    text.parse().unwrap()
}

/// The superuser's connector for these loopback ports, with further `key=value` pairs.
fn at(ports: &[u16], more: &str) -> Postgres {
    let hosts = vec!["127.0.0.1"; ports.len()].join(",");
    let ports: Vec<String> = ports.iter().map(u16::to_string).collect();
    let login = format!("user={USER} password={PASSWORD} dbname={DATABASE}");
    parse(&format!(
        "host={hosts} port={} {login} {more}",
        ports.join(",")
    ))
}

fn shared() -> Postgres {
    parse(&PostgresServer::shared().url())
}

fn builder(postgres: Postgres) -> Builder<Pool<Postgres>> {
    Pool::builder(postgres)
        .connect_timeout(TEST_TIMEOUT)
        .acquire_timeout(TEST_TIMEOUT)
}

fn pool(postgres: Postgres) -> Pool<Postgres> {
    builder(postgres).build().unwrap()
}

/// The value of an SQL expression, as text.
async fn ask(pool: &Pool<Postgres>, expression: &str) -> String {
    let sql = format!("SELECT ({expression})::text");
    let loan = pool.acquire().await.unwrap();
    loan.query_one(&sql, &[]).await.unwrap().get(0)
}

/// The text of an error that the pool takes for permanent, and so does not wait out.
async fn refusal(pool: &Pool<Postgres>) -> String {
    let error = pool.acquire().await.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed, "{error}");
    all_words(&error)
}

/// Everything that an error and its sources can print.
fn all_words(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| match error.downcast_ref() {
        Some(pool) => pool_core::Error::connector_error(pool),
        None => error.source(),
    });
    let texts: Vec<String> = chain.map(|error| format!("{error}\n{error:?}")).collect();
    texts.join("\n")
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in: {text}");
}
