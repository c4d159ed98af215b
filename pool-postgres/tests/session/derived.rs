//! Pools from the derive.

use std::process::Command;

use pinjam::postgres::{Connection, Error, Postgres, SqlState};
use pinjam::prelude::*;
use testkit::postgres::PostgresServer;

use crate::{Database, SLEEPING, abandon_when, pid, text};

#[derive(Pool)]
#[pool(max_size = 10, acquire_timeout = "5s")]
#[pool(budget(server = 100, reserved = 3, instances = 8))]
struct DbConfig {
    #[pool(connector, env = "DATABASE_URL")]
    server: Postgres,
}

/// Safe code cannot set a variable in its own process, so this runs itself again in another.
#[tokio::test]
async fn the_first_example_runs() -> Result<(), Box<dyn std::error::Error>> {
    const IN_CHILD: &str = "PINJAM_FIRST_EXAMPLE";
    if std::env::var_os(IN_CHILD).is_none() {
        let output = testkit::run(
            Command::new(std::env::current_exe()?)
                .args(["--exact", "derived::the_first_example_runs"])
                .env("DATABASE_URL", PostgresServer::shared().url())
                .env(IN_CHILD, "1"),
        );
        assert!(output.contains("1 passed"), "{output}");
        return Ok(());
    }
    let db = DbPool::from_env()?;
    let row = db.query_one("select $1::int", &[&1]).await?;
    let mut conn = db.acquire().await?;
    let tx = conn.transaction().await?;
    tx.commit().await?;
    let tx = db.begin().await?;
    tx.commit().await?;
    assert_eq!(db.blocking().execute("select", &[])?, 1);
    assert_eq!(conn.blocking().execute("select", &[])?, 1);
    assert_eq!(row.get::<_, i32>(0), 1);
    Ok(())
}

#[tokio::test]
async fn a_refused_login_keeps_its_code() {
    let server = Database::new().connector().password("wrong");
    let db = DbPool::new(DbConfig { server }).unwrap();
    let error = db.execute("select", &[]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::INVALID_PASSWORD));
}

#[derive(Pool)]
#[pool(max_size = 1, acquire_timeout = "60s", setup = set_up)]
struct TunedConfig {
    #[pool(connector)]
    server: Postgres,
}

async fn set_up(conn: &mut Connection) -> Result<(), Error> {
    conn.batch_execute("set work_mem = '66MB'; set time zone 'Asia/Jakarta'")
        .await
}

#[tokio::test]
async fn every_borrower_finds_what_setup_made() {
    let database = Database::new();
    let server = database.connector();
    let db = TunedPool::new(TunedConfig { server }).unwrap();
    let first = pid(&db).await;
    for change in ["set work_mem = '77MB'", "begin; select 1/0", "select"] {
        let _ = db.batch_execute(change).await;
        assert_eq!(text(&db, "show work_mem").await, "66MB");
    }
    assert_eq!(pid(&db).await, first);
    let cached =
        "select count(*)::text from pg_prepared_statements where statement = 'show work_mem'";
    assert_eq!(text(&db, cached).await, "1");

    let sleep = db.batch_execute("select pg_sleep(600)");
    abandon_when(sleep, || database.sessions(SLEEPING) == 1).await;
    assert_eq!(text(&db, "show work_mem").await, "66MB");
}

#[derive(Pool)]
#[pool(acquire_timeout = "2s", setup = forget_to_commit)]
struct CarelessConfig {
    #[pool(connector)]
    server: Postgres,
}

async fn forget_to_commit(conn: &mut Connection) -> Result<(), Error> {
    conn.batch_execute("begin").await
}

#[tokio::test]
async fn a_setup_that_leaves_a_transaction_open_fails_the_connect() {
    let server = Database::with_table().connector();
    let db = CarelessPool::new(CarelessConfig { server }).unwrap();
    let error = db.acquire_within(crate::TEST_TIMEOUT).await.unwrap_err();
    assert!(error.to_string().contains("`setup`"), "{error}");
}
