//! Logging in, and the budget.

use std::sync::Arc;

use parking_lot::Mutex;
use pool_core::{Budget, ErrorKind};
use pool_mysql::{MySql, Query, ServerLimits};
use testkit::mysql::{MySqlServer, PASSWORD, USER};

use crate::{builder, session_id, text, with_long_timeouts};

fn shared() -> MySql {
    MySqlServer::shared().url().parse().unwrap()
}

#[tokio::test]
async fn the_parts_take_any_characters_one_by_one() {
    let server = MySqlServer::shared();
    server.create_user("a@b:c", "p@ss/w?rd#% é");
    let mysql = MySql::new().port(server.port()).host("127.0.0.1");
    let mysql = mysql.user("a@b:c").password("p@ss/w?rd#% é");
    let db = with_long_timeouts(mysql.database("app")).build().unwrap();
    assert_eq!(text(&db, "USER()").await, "a@b:c@127.0.0.1");
}

#[tokio::test]
async fn a_unix_socket_is_used_when_asked_for() {
    let socket = MySqlServer::shared().socket();
    let url = format!("mysql://{USER}:{PASSWORD}@/app?socket={}", socket.display());
    let db = builder(&url).build().unwrap();
    assert_eq!(text(&db, "USER()").await, "pinjam@localhost");
}

#[tokio::test]
async fn a_permanent_error_comes_back_after_one_attempt() {
    for (mysql, code) in [
        (shared().password("wrong"), 1045),
        (shared().database("test_absent"), 1049),
        (shared().database("mysql"), 1044),
        (shared().collation("latin1_bin"), 1253),
        (shared().time_zone("Nowhere/Town"), 1298),
    ] {
        let db = with_long_timeouts(mysql).build().unwrap();
        let error = db.execute("DO 1", ()).await.unwrap_err();
        let kind = error.as_pool_error().unwrap().kind();
        assert_eq!((kind, error.code()), (ErrorKind::ConnectFailed, Some(code)));
        assert_eq!(db.stats().connect_failures, 1);
    }
}

#[test]
fn a_setting_that_would_not_stay_text_is_refused() {
    for (mysql, words) in [
        (MySql::new().time_zone("'; DROP TABLE t"), "`time_zone`"),
        (MySql::new().collation(""), "`collation`"),
        (MySql::new().user("app\0root"), "NUL"),
    ] {
        let error = with_long_timeouts(mysql).build().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_provider_serves_a_rotated_password_to_new_connections() {
    let server = MySqlServer::shared();
    server.create_user("rotating", "first");
    let current = Arc::new(Mutex::new(Ok("first")));
    let vault = Arc::clone(&current);
    let mysql = shared().user("rotating");
    let mysql = mysql.password_provider(move || std::future::ready(*vault.lock()));
    let db = with_long_timeouts(mysql).max_size(3).build().unwrap();
    let held = db.acquire().await.unwrap();

    server.sql("ALTER USER rotating IDENTIFIED BY 'second'");
    *current.lock() = Ok("second");
    let fresh = db.acquire().await.unwrap();
    assert_ne!(session_id(&held).await, session_id(&fresh).await);

    *current.lock() = Err("the vault is sealed");
    held.discard();
    fresh.discard();
    let error = db.warm_up().await.unwrap_err().to_string();
    assert!(
        error.contains("provider failed: the vault is sealed"),
        "{error}"
    );
}

#[tokio::test]
async fn the_budget_is_checked_against_the_server_and_the_user() {
    let server = MySqlServer::shared();
    server.create_user("limited", "pw");
    server.sql("ALTER USER limited WITH MAX_USER_CONNECTIONS 8");
    let pool = |server, instances| {
        let budget = Budget {
            server,
            reserved: 0,
            instances,
        };
        let builder = with_long_timeouts(shared().user("limited").password("pw"));
        builder.budget(budget).build().unwrap()
    };
    // Each has one connection, and one more while it stops a query.
    let fitting = pool(300, 4);
    fitting.warm_up().await.unwrap();
    let limits = fitting.server_limits().await.unwrap();
    let expected = ServerLimits {
        max_connections: 300,
        role_limit: Some(8),
        used: limits.used.max(1),
        ..ServerLimits::default()
    };
    assert_eq!(limits, expected);

    for (db, words) in [(pool(301, 1), "allows 300"), (pool(300, 5), "allows 8")] {
        let error = db.warm_up().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OverBudget);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_budget_must_have_room_for_the_session_that_stops_queries() {
    let build = |server| {
        let builder = with_long_timeouts(MySql::new()).max_size(10);
        builder.budget(Budget::server(server).instances(2)).build()
    };
    assert!(build(22).is_ok());
    let refusal = build(21).unwrap_err().to_string();
    assert!(refusal.contains("`max_size` 9 or less"), "{refusal}");
}

#[tokio::test]
async fn too_many_connections_is_waited_out() {
    let server = MySqlServer::shared();
    server.create_user("single", "pw");
    server.sql("ALTER USER single WITH MAX_USER_CONNECTIONS 1");
    let pool = || with_long_timeouts(shared().user("single").password("pw"));
    // Once a session has been reset, MariaDB no longer counts it towards the user's limit.
    let (first, second) = (pool().no_reset().build().unwrap(), pool().build().unwrap());
    first.warm_up().await.unwrap();
    let (answer, ()) = tokio::join!(text(&second, "1"), async {
        crate::until("a connect fails", || second.stats().connect_failures > 0).await;
        drop(first);
    });
    assert_eq!(answer, "1");
}
