use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::dsl::sql;
use diesel::r2d2::ConnectionManager;
use diesel::sql_types::{Bool, Integer};
use diesel::{PgConnection, QueryResult, RunQueryDsl, select};
use pinjam::prelude::*;
use pinjam::r2d2::R2d2;
use pinjam::{ErrorKind, blocking};
use testkit::postgres::{PASSWORD, PostgresServer};

use crate::{CLEAN, DIRTY, IS_DIRTY, TEST_TIMEOUT};

type Manager = R2d2<ConnectionManager<PgConnection>>;

#[derive(Pool)]
#[pool(blocking, max_size = 1, reset = clean)]
#[pool(acquire_timeout = TEST_TIMEOUT, connect_timeout = TEST_TIMEOUT, reset_timeout = TEST_TIMEOUT)]
struct DbConfig {
    #[pool(connector)]
    server: Manager,
}

fn clean(connection: &mut PgConnection) -> QueryResult<()> {
    connection.batch_execute(CLEAN)
}

fn manager() -> Manager {
    R2d2(ConnectionManager::new(PostgresServer::shared().url()))
}

fn is_dirty(connection: &mut PgConnection) -> bool {
    select(sql::<Bool>(IS_DIRTY))
        .get_result(connection)
        .unwrap()
}

fn backend(connection: &mut PgConnection) -> i32 {
    select(sql::<Integer>("pg_backend_pid()"))
        .get_result(connection)
        .unwrap()
}

#[test]
fn the_reset_hook_cleans_a_connection_that_is_then_reused() {
    let db = DbPool::new(DbConfig { server: manager() }).unwrap();
    let mut first = db.pinjam().unwrap();
    let pid = backend(&mut first);
    first.batch_execute(DIRTY).unwrap();
    drop(first);

    let mut second = db.pinjam().unwrap();
    assert_eq!((backend(&mut second), is_dirty(&mut second)), (pid, false));
}

#[test]
fn the_manuals_hook_keeps_utc_and_ends_a_transaction_begun_in_sql() {
    let manual = include_str!("../../../docs/bridges.md");
    let hooks = manual.split("conn.batch_execute(").skip(1);
    let hooks: Vec<&str> = hooks.map(|rest| rest.split('"').nth(1).unwrap()).collect();
    assert!(!hooks.is_empty());

    let server = PostgresServer::builder().setting("timezone", "Asia/Jakarta");
    let server = server.start();
    for hook in hooks {
        let db = blocking::Pool::builder(R2d2(ConnectionManager::new(server.url())))
            .max_size(1)
            .reset(move |connection: &mut PgConnection| connection.batch_execute(hook))
            .build()
            .unwrap();
        let begin = "BEGIN; CREATE TABLE uncommitted ()";
        db.pinjam().unwrap().batch_execute(begin).unwrap();
        let is_clean = "current_setting('timezone') = 'UTC' AND to_regclass('uncommitted') IS NULL";
        let is_clean = select(sql::<Bool>(is_clean)).get_result(&mut *db.pinjam().unwrap());
        assert_eq!((is_clean, db.stats().created), (Ok(true), 1));
    }
}

#[test]
fn a_builder_is_refused_until_it_is_told_that_nothing_is_reset() {
    let builder = || {
        blocking::Pool::builder(manager())
            .max_size(1)
            .acquire_timeout(TEST_TIMEOUT)
    };
    let error = builder().build().unwrap_err().to_string();
    assert!(
        error.contains("between borrowers") && error.contains("no_reset"),
        "{error}"
    );

    let db = builder().no_reset().build().unwrap();
    db.pinjam().unwrap().batch_execute(DIRTY).unwrap();
    assert!(is_dirty(&mut db.pinjam().unwrap()));
}

#[test]
fn a_connection_left_in_diesels_transaction_is_closed() {
    let db = DbPool::new(DbConfig { server: manager() }).unwrap();
    let mut first = db.pinjam().unwrap();
    let pid = backend(&mut first);
    AnsiTransactionManager::begin_transaction(&mut *first).unwrap();
    drop(first);
    assert_ne!(backend(&mut db.pinjam().unwrap()), pid);
}

#[test]
fn a_failed_connect_gives_the_managers_words_and_no_password() {
    let url = PostgresServer::shared()
        .url()
        .replace(&format!(":{PASSWORD}@"), ":hunter2@");
    let server = R2d2(ConnectionManager::new(url));
    assert_eq!(format!("{server:?}"), "R2d2(..)");
    let error = DbPool::new(DbConfig { server })
        .unwrap()
        .warm_up_blocking()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
    let text = error.to_string();
    assert!(
        text.contains("password authentication failed") && !text.contains("hunter2"),
        "{text}"
    );
}
