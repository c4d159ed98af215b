//! Passwords: odd, wrong and rotating.

use std::future::{pending, ready};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pool_core::ErrorKind;
use pool_postgres::Postgres;
use testkit::Proxy;
use testkit::postgres::{PASSWORD, PostgresServer};

use crate::{all_words, ask, assert_says, at, builder, pool, refusal, shared};

#[tokio::test]
async fn the_parts_can_be_set_one_by_one_with_any_characters() {
    let server = PostgresServer::shared();
    let odd = r"a b@c:d/e?f=g&h%i,j\k'é";
    server.sql(&format!(r#"CREATE ROLE "{odd}" LOGIN PASSWORD $${odd}$$"#));
    server.sql(&format!(r#"CREATE DATABASE "{odd}""#));
    let postgres = Postgres::new().host("127.0.0.1").port(server.port());
    let db = pool(postgres.user(odd).password(odd).database(odd));
    assert_eq!(
        ask(&db, "session_user || current_database()").await,
        odd.repeat(2)
    );
}

#[tokio::test]
async fn a_wrong_password_fails_after_one_attempt_and_is_shown_nowhere() {
    let proxy = Proxy::start(PostgresServer::shared().port());
    let events = Arc::new(Mutex::new(String::new()));
    let log = events.clone();
    let db = builder(at(&[proxy.port(), proxy.port()], "password=SECRET"))
        .on_event(move |event| log.lock().unwrap().push_str(&format!("{event:?}")))
        .build()
        .unwrap();
    let words = refusal(&db).await;
    assert_says(
        &words,
        "password authentication failed for user \"pinjam\" (SQLSTATE 28P01)",
    );
    let message = words.lines().next().unwrap();
    assert_eq!(message.matches("authentication").count(), 1, "{message}");
    assert_eq!(proxy.accepted(), 1);

    testkit::wait_until("the failure is reported", || {
        events.lock().unwrap().contains("28P01")
    });
    let shown = format!(
        "{words} {db:?} {:?} {}",
        db.connector(),
        events.lock().unwrap()
    );
    assert!(!shown.contains("SECRET"), "{shown}");
}

#[tokio::test]
async fn a_missing_database_or_password_is_permanent() {
    assert_says(&refusal(&pool(shared().database("nothing"))).await, "3D000");
    let without = shared()
        .password("")
        .param("passfile", "/no/such/file")
        .unwrap();
    assert_says(
        &refusal(&pool(without)).await,
        "asks for a password, but none is given",
    );
}

#[tokio::test]
async fn too_many_connections_is_waited_out() {
    let server = PostgresServer::shared();
    server.sql("CREATE ROLE crowded LOGIN PASSWORD 'x' CONNECTION LIMIT 0");
    let db = pool(shared().user("crowded").password("x"));
    assert_says(&all_words(&db.warm_up().await.unwrap_err()), "53300");
    let error = db
        .acquire_within(Duration::from_secs(2))
        .await
        .map(drop)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);

    server.sql("ALTER ROLE crowded CONNECTION LIMIT 1");
    assert_eq!(ask(&db, "session_user").await, "crowded");
}

#[tokio::test]
async fn a_rotated_password_serves_new_connections_and_leaves_the_old_alone() {
    let server = PostgresServer::shared();
    server.sql("CREATE ROLE rotating LOGIN PASSWORD 'first'");
    let vault = Arc::new(Mutex::new("first"));
    let current = vault.clone();
    let provider = move || ready(Ok::<_, io::Error>(*current.lock().unwrap()));
    let db = pool(shared().user("rotating").password_provider(provider));
    let held = db.acquire().await.unwrap();

    server.sql("ALTER ROLE rotating PASSWORD 'second'");
    *vault.lock().unwrap() = "second";
    assert_eq!(ask(&db, "session_user").await, "rotating");
    assert_eq!((db.stats().created, db.stats().closed), (2, 0));
    drop(held);
}

#[tokio::test]
async fn a_providers_error_reaches_the_caller_and_is_not_the_end() {
    let sealed = Arc::new(Mutex::new(true));
    let is_sealed = sealed.clone();
    let db = pool(
        shared().password_provider(move || match *is_sealed.lock().unwrap() {
            true => ready(Err(io::Error::other("the vault is sealed"))),
            false => ready(Ok(PASSWORD)),
        }),
    );
    let error = db.warm_up().await.unwrap_err();
    assert_says(
        &error.to_string(),
        "the password provider failed: the vault is sealed",
    );
    let mut sources = std::iter::successors(error.connector_error(), |&error| error.source());
    assert!(sources.any(|source| source.is::<io::Error>()));

    *sealed.lock().unwrap() = false;
    assert_eq!(ask(&db, "1").await, "1");
}

#[tokio::test]
async fn a_provider_that_hangs_is_given_up_on() {
    let postgres = shared().password_provider(pending::<io::Result<String>>);
    let db = builder(postgres).connect_timeout(Duration::from_millis(200));
    let error = db.build().unwrap().warm_up().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
}
