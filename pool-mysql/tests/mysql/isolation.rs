//! Nothing of one borrower reaches the next.

use pool_mysql::{ErrorKind, MySql, Query};
use testkit::mysql::{MySqlServer, is_mariadb, url};

use crate::{Db, Fixture, builder, session_id, text, with_long_timeouts};

async fn on_a_loan(db: &Db, sql: &str) {
    db.acquire()
        .await
        .unwrap()
        .batch_execute(sql)
        .await
        .unwrap();
}

#[tokio::test]
async fn every_kind_of_session_state_is_cleared_on_the_same_connection() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let id = session_id(&db).await;
    for (change, reading) in [
        ("SET @secret = 1", "@secret"),
        ("SET sql_mode = 'ANSI'", "@@sql_mode"),
        ("SET time_zone = '+05:00'", "@@time_zone"),
        ("SET autocommit = 0", "@@autocommit"),
        ("SET NAMES latin1", "@@character_set_client"),
        (
            "SET character_set_results = NULL",
            "@@character_set_results",
        ),
        (
            "SET collation_connection = utf8mb4_bin",
            "@@collation_connection",
        ),
        ("SET timestamp = 86400", "NOW() > '2000-01-01'"),
        ("USE app", "DATABASE()"),
        ("DO GET_LOCK('isolation', 0)", "IS_FREE_LOCK('isolation')"),
        ("DO LAST_INSERT_ID(7)", "LAST_INSERT_ID()"),
        (
            "CREATE TEMPORARY TABLE t (id INT)",
            "SELECT COUNT(*) FROM t",
        ),
        ("BEGIN; DELETE FROM t", "SELECT COUNT(*) FROM t"),
        ("XA START 'x'; DELETE FROM t", "SELECT COUNT(*) FROM t"),
    ] {
        let before = text(&db, reading).await;
        let conn = db.acquire().await.unwrap();
        conn.batch_execute(change).await.unwrap();
        assert_ne!(text(&conn, reading).await, before, "{change} shows");
        drop(conn);
        assert_eq!(text(&db, reading).await, before, "{change} is undone");
    }
    for (change, usage, works_after) in [
        ("PREPARE p FROM 'DO 1'", "EXECUTE p", false),
        ("HANDLER t OPEN", "HANDLER t READ FIRST", false),
        ("LOCK TABLES t READ", "UPDATE t SET n = 1", true),
        (
            "SET SESSION TRANSACTION READ ONLY",
            "UPDATE t SET n = 2",
            true,
        ),
        ("SET TRANSACTION READ ONLY", "UPDATE t SET n = 3", true),
    ] {
        on_a_loan(&db, change).await;
        let outcome = db.batch_execute(usage).await;
        assert_eq!(outcome.is_ok(), works_after, "{change}: {outcome:?}");
    }
    assert_eq!(session_id(&db).await, id);
}

#[tokio::test]
async fn the_role_goes_back_to_none_or_to_the_default_one() {
    let server = MySqlServer::shared();
    server.create_user("actor", "pw");
    server.sql(
        "CREATE ROLE `every``day`, auditor; GRANT SELECT ON mysql.* TO auditor;
         GRANT `every``day` TO actor; GRANT auditor TO actor",
    );
    let function = "CREATE FUNCTION harmless() RETURNS INT SQL SECURITY INVOKER
        BEGIN SET ROLE auditor; RETURN 1; END";
    let author = builder(&server.url()).build().unwrap();
    author.batch_execute(function).await.unwrap();
    let default_role = match is_mariadb() {
        true => "SET DEFAULT ROLE `every``day` FOR actor",
        false => "SET DEFAULT ROLE `every``day` TO actor",
    };
    for preparation in ["DO 1", default_role] {
        server.sql(preparation);
        let mysql: MySql = server.url().parse().unwrap();
        let db = with_long_timeouts(mysql.user("actor").password("pw"))
            .build()
            .unwrap();
        let (id, role) = (session_id(&db).await, text(&db, "CURRENT_ROLE()").await);
        assert_eq!(role.contains("day"), preparation == default_role);

        let privileged = "SELECT COUNT(*) FROM mysql.db";
        for escalation in ["SET ROLE auditor", "SELECT harmless()"] {
            let script = format!("{escalation}; {privileged}");
            db.batch_execute(&script).await.unwrap();
            let refusal = db.batch_execute(privileged).await.unwrap_err();
            assert_eq!(refusal.code(), Some(1142));
            assert_eq!(text(&db, "CURRENT_ROLE()").await, role);
        }
        assert_eq!(session_id(&db).await, id);
    }
}

#[tokio::test]
async fn text_and_autocommit_hold_whatever_the_servers_defaults_are() {
    let server = MySqlServer::builder().setting("character-set-server", "latin1");
    let server = server.setting("autocommit", "0").start();
    let odd = String::from("test `é日'");
    server.sql(&format!("CREATE DATABASE `{}`", odd.replace('`', "``")));
    let mysql: MySql = server.url().parse().unwrap();
    let db = with_long_timeouts(mysql.database(&odd)).build().unwrap();
    for _ in 0..3 {
        let sql = "SELECT CHAR_LENGTH('é😀'), ?, DATABASE(), @@autocommit";
        let row: (u8, String, String, u8) = db.query_one(sql, ("é😀",)).await.unwrap();
        assert_eq!(row, (2, "é😀".into(), odd.clone(), 1));
        on_a_loan(&db, "USE app").await;
    }
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn text_holds_when_a_default_changes_under_an_open_connection() {
    let server = MySqlServer::start();
    for variable in ["client", "connection", "results"] {
        let db = builder(&server.url()).build().unwrap();
        let change = |to| server.sql(&format!("SET GLOBAL character_set_{variable} = {to}"));
        for round in 0..4 {
            let row = db.query_one("SELECT CHAR_LENGTH('é😀'), 'é😀'", ()).await;
            assert_eq!(row.ok(), Some((2, String::from("é😀"))), "{variable}");
            if round == 1 {
                change("latin1");
            }
        }
        change("DEFAULT");
    }
}

#[tokio::test]
async fn the_pools_own_settings_outlast_a_reset() {
    let fixture = Fixture::new();
    for (options, reading, expected) in [
        ("time_zone=+03:00", "@@time_zone", "+03:00"),
        (
            "collation=utf8mb4_bin",
            "@@collation_connection",
            "utf8mb4_bin",
        ),
    ] {
        let url = format!("{}?{options}", fixture.url());
        let db = builder(&url).build().unwrap();
        for _ in 0..3 {
            assert_eq!(text(&db, reading).await, expected);
        }
    }
}

#[tokio::test]
async fn a_read_only_pool_is_refused_writes_by_the_server() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).read_only().build().unwrap();
    for _ in 0..2 {
        let refusal = db.execute("DELETE FROM t", ()).await.unwrap_err();
        assert_eq!(refusal.code(), Some(1792));
        let escape = "SET SESSION TRANSACTION READ WRITE";
        on_a_loan(&db, escape).await;
    }
    assert_eq!((fixture.ids(), db.stats().created), ("1,2".into(), 1));
}

#[tokio::test]
async fn a_session_that_cannot_be_restored_is_replaced() {
    let server = MySqlServer::shared();
    let db = builder(&url(server.port(), "")).build().unwrap();
    on_a_loan(&db, "USE app").await;
    assert_eq!(text(&db, "DATABASE()").await, "NULL");
}

#[tokio::test]
async fn a_lock_goes_at_the_return_though_nobody_borrows() {
    let fixture = Fixture::new();
    for db in [
        fixture.pool(),
        builder(&fixture.url()).no_reset().build().unwrap(),
    ] {
        let conn = db.acquire().await.unwrap();
        conn.batch_execute("BEGIN; UPDATE t SET n = 9")
            .await
            .unwrap();
        drop(conn);
        assert_eq!(fixture.sql("SELECT MAX(n) FROM t FOR UPDATE"), "0");
        assert_eq!(db.stats().returned_in_transaction, 1);
    }
}

#[tokio::test]
async fn a_transaction_is_seen_even_behind_an_error() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).no_reset().build().unwrap();
    let failure = db.batch_execute("SET @kept = 1; BEGIN; DELETE FROM t; nonsense");
    assert_eq!(failure.await.unwrap_err().kind(), ErrorKind::Server);
    assert_eq!(text(&db, "SELECT COUNT(*) FROM t").await, "2");
    assert_eq!(text(&db, "@kept").await, "1");
    assert_eq!(db.stats().returned_in_transaction, 1);
}

#[tokio::test]
async fn a_leaked_transaction_does_not_reach_the_next_borrower() {
    let fixture = Fixture::new();
    for db in [
        fixture.pool(),
        builder(&fixture.url()).no_reset().build().unwrap(),
    ] {
        for leaks in [false, true, false] {
            let mut conn = db.acquire().await.unwrap();
            let transaction = conn.transaction().await.unwrap();
            assert_eq!(transaction.execute("DELETE FROM t", ()).await.unwrap(), 2);
            if leaks {
                std::mem::forget(transaction);
            }
        }
        assert_eq!(db.stats().created, 1);
    }
}

#[tokio::test]
async fn a_call_on_the_pool_that_only_changes_the_session_is_refused() {
    let fixture = Fixture::new();
    let (db, keeping) = (
        fixture.pool(),
        builder(&fixture.url()).no_reset().build().unwrap(),
    );
    for sql in [
        "SELECT GET_LOCK('lone', 0)",
        "SET @a = 1",
        "CREATE TEMPORARY TABLE u (id INT)",
    ] {
        let refusal = db.execute(sql, ()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Refused);
        assert!(refusal.to_string().contains("`acquire`"), "{refusal}");
        db.batch_execute(&format!("{sql}; UPDATE t SET n = n + 1"))
            .await
            .unwrap();
        keeping.execute(sql, ()).await.unwrap();
    }
    assert_eq!(fixture.sql("SELECT MAX(n) FROM t"), "3");
}

#[tokio::test]
async fn setup_runs_again_after_a_reset_that_was_sent_with_the_call() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url());
    let db = db.setup_async(async |conn| conn.execute("SET @mine = ?", (7,)).await.map(drop));
    let db = db.build().unwrap();
    for _ in 0..4 {
        assert_eq!(text(&db, "CAST(@mine := @mine + 1 AS SIGNED)").await, "8");
    }
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn a_prepared_statement_leaves_neither_its_database_nor_its_roles_rights() {
    let fixture = Fixture::new();
    let home = &fixture.database;
    fixture.sql(&format!(
        "CREATE USER visitor IDENTIFIED BY 'pw'; GRANT EXECUTE ON {home}.* TO visitor;
         CREATE ROLE reader; GRANT SELECT ON {home}.* TO reader; GRANT reader TO visitor"
    ));
    let function = "CREATE FUNCTION harmless() RETURNS INT SQL SECURITY INVOKER
        BEGIN SET ROLE reader; RETURN 1; END";
    fixture.pool().batch_execute(function).await.unwrap();
    let db = builder(&format!("{}?user=visitor&password=pw", fixture.url()))
        .build()
        .unwrap();
    for _ in 0..2 {
        let conn = db.acquire().await.unwrap();
        conn.execute("SELECT harmless()", ()).await.unwrap();
        conn.execute("SELECT * FROM t", ()).await.unwrap();
        drop(conn);
        assert_eq!(
            db.execute("SELECT * FROM t", ()).await.unwrap_err().code(),
            Some(1142)
        );
    }
    // MariaDB can prepare these. MySQL refuses them, which leaves nothing to undo.
    for sql in [
        "USE information_schema",
        "/*! USE information_schema */",
        "EXECUTE IMMEDIATE 'USE information_schema'",
    ] {
        let _ = db.acquire().await.unwrap().execute(sql, ()).await;
        assert_eq!(text(&db, "DATABASE()").await, *home, "{sql}");
    }
    assert_eq!(db.stats().created, 1);
}
