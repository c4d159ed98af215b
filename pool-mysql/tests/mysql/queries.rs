//! The calls of `Query`.

use std::time::Duration;

use pool_mysql::{ErrorKind, MySqlPool, PoolExt, Query, Row, params};
use testkit::mysql::{MySqlServer, is_mariadb};

use crate::{Fixture, builder, session_id, text};

/// Business code, which cannot tell what it was given.
async fn round_trip(db: &impl Query, n: i32) {
    let id = db.insert("INSERT INTO t (n) VALUES (?)", (n,)).await;
    let id = id.unwrap().unwrap();
    let sql = "UPDATE t SET n = n + :step WHERE id = :id";
    let changed = db.execute(sql, params! { id, "step" => 1 }).await;
    assert_eq!(changed.unwrap(), 1);
    let sql = "SELECT id, n FROM t WHERE id = ?";
    let rows: Vec<(u64, i32)> = db.query(sql, (id,)).await.unwrap();
    assert_eq!(rows, [(id, n + 1)]);
    assert_eq!(db.query_opt::<Row>(sql, (0,)).await.unwrap(), None);
}

#[tokio::test]
async fn one_trait_serves_a_pool_a_loan_and_a_transaction() {
    let db = Fixture::new().pool();
    let task = tokio::spawn(async move {
        round_trip(&db, 1).await;
        let mut conn = db.acquire().await.unwrap();
        tokio::join!(round_trip(&conn, 2), round_trip(&conn, 3));
        round_trip(&conn.transaction().await.unwrap(), 4).await;
    });
    task.await.unwrap();
}

#[tokio::test]
async fn a_mistake_is_a_clear_error_and_costs_no_connection() {
    let db = Fixture::new().pool();
    let id = session_id(&db).await;
    let errors = [
        db.query_one::<u8>("SELECT id FROM t", ()).await.err(),
        db.query_one::<u8>("SELECT id FROM t LIMIT 0", ())
            .await
            .err(),
        db.query_opt::<u8>("SELECT id FROM t", ()).await.err(),
        db.query::<u8>("SELECT 'private' word FROM t", ())
            .await
            .err(),
        db.query::<u8>("SELECT NULL n", ()).await.err(),
        db.execute("SELECT ?, ?", (1,)).await.err(),
        db.execute("INSERT INTO t (id) VALUES (1)", ()).await.err(),
        db.execute("DO 1; DO 2", ()).await.err(),
        db.batch_execute("DO 1; SELECT * FROM absent").await.err(),
        db.batch_execute("BEGIN; DELETE FROM t").await.err(),
    ];
    let expected = [
        (ErrorKind::RowCount, "one row, but got 2"),
        (ErrorKind::RowCount, "one row, but got none"),
        (ErrorKind::RowCount, "expected one row, but got 2"),
        (
            ErrorKind::Conversion,
            "(`word` VAR_STRING) cannot be read as `u8`",
        ),
        (ErrorKind::Conversion, "`n` NULL"),
        (ErrorKind::Driver, "takes 2 parameters, but got 1"),
        (ErrorKind::Server, "1062 (23000): Duplicate entry"),
        (ErrorKind::Server, "1064"),
        (ErrorKind::Server, "absent"),
        (ErrorKind::TransactionLeftOpen, "use `begin`"),
    ];
    for (error, (kind, words)) in errors.into_iter().zip(expected) {
        let error = error.expect(words);
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!(text(&db, "SELECT COUNT(*) FROM t").await, "2");
    assert_eq!(session_id(&db).await, id);
}

#[tokio::test]
async fn a_procedure_gives_its_first_result_and_any_later_error() {
    let db = Fixture::new().pool();
    let procedure = "CREATE PROCEDURE p(fails BOOL) BEGIN
        SELECT id FROM t ORDER BY id; SELECT 'second';
        IF fails THEN SIGNAL SQLSTATE '45000'; END IF; END";
    db.batch_execute(procedure).await.unwrap();
    assert_eq!(db.query::<u8>("CALL p(?)", (false,)).await.unwrap(), [1, 2]);
    let error = db.query::<u8>("CALL p(?)", (true,)).await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().state, "45000");
}

#[tokio::test]
async fn a_cached_statement_follows_the_default_database() {
    let (first, second) = (Fixture::new(), Fixture::new());
    second.sql("DELETE FROM t WHERE id = 2");
    let db = first.pool();
    let conn = db.acquire().await.unwrap();
    let count = "SELECT COUNT(*) FROM t";
    assert_eq!(text(&conn, count).await, "2");
    let there = format!("use {}", second.database);
    conn.batch_execute(&there).await.unwrap();
    assert_eq!(text(&conn, count).await, "1");
    let back = format!("USE {}", first.database);
    conn.batch_execute(&back).await.unwrap();
    assert_eq!(text(&conn, count).await, "2");
}

#[tokio::test]
async fn the_statement_cache_is_bounded_and_outlives_a_schema_change() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).no_reset().build().unwrap();
    let width = async || db.query::<Row>("SELECT * FROM t", ()).await.unwrap()[0].len();
    assert_eq!(width().await, 2);
    fixture.sql("ALTER TABLE t ADD extra INT");
    assert_eq!(width().await, 3);

    for n in 0..200 {
        assert_eq!(text(&db, &n.to_string()).await, n.to_string());
    }
    let sql = "SHOW SESSION STATUS LIKE 'Com_stmt_close'";
    let (_, closed): (String, u32) = db.query_one(sql, ()).await.unwrap();
    assert!(closed > 160, "{closed}");
}

#[tokio::test]
async fn a_timeout_names_the_callers_line() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).acquire_timeout(Duration::from_secs(2));
    let db = db.build().unwrap();
    let (held, line) = (db.begin().await.unwrap(), line!());
    let error = db.execute("DO 1", ()).await.unwrap_err();
    assert!(error.as_pool_error().is_some());
    let site = format!("queries.rs:{line}");
    assert!(error.to_string().contains(&site), "{error}");
    drop(held);
}

#[tokio::test]
async fn a_named_parameter_may_have_capitals_and_a_missing_one_fails_only_its_call() {
    let db = Fixture::new().pool();
    let conn = db.acquire().await.unwrap();
    let sql = "SELECT id FROM t WHERE id = :userId";
    let missing = conn
        .query::<u8>(sql, params! { "other" => 2 })
        .await
        .unwrap_err();
    assert!(missing.to_string().contains("`:userId`"), "{missing}");
    assert_eq!(
        conn.query::<u8>(sql, params! { "userId" => 2 })
            .await
            .unwrap(),
        [2]
    );
}

#[tokio::test]
async fn a_request_over_max_allowed_packet_is_one_error_and_costs_no_connection() {
    const LIMIT: usize = 64 * 1024;
    let server = MySqlServer::builder()
        .setting("max-allowed-packet", "64K")
        .start();
    let db = builder(&server.url()).build().unwrap();
    let script = |length: usize| format!("DO 1{}", " ".repeat(length - 5));
    for error in [
        db.batch_execute(&script(LIMIT)).await.unwrap_err(),
        db.execute(&script(LIMIT), ()).await.unwrap_err(),
        db.execute("DO ?", (script(LIMIT),)).await.unwrap_err(),
    ] {
        assert!(
            error.to_string().contains("`max_allowed_packet` is 65536"),
            "{error}"
        );
    }
    db.batch_execute(&script(LIMIT - 1)).await.unwrap();
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn a_write_counts_its_rows_even_if_it_returns_them() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    assert_eq!(db.execute("SELECT id FROM t", ()).await.unwrap(), 0);
    let unchanged = "UPDATE t SET n = 0";
    let finding = builder(&format!("{}?client_found_rows=true", fixture.url()))
        .build()
        .unwrap();
    assert_eq!(db.execute(unchanged, ()).await.unwrap(), 0);
    assert_eq!(finding.execute(unchanged, ()).await.unwrap(), 2);

    // MySQL has no `RETURNING`.
    let returning = if is_mariadb() { "RETURNING id" } else { "" };
    assert_eq!(
        db.execute(&format!("DELETE FROM t {returning}"), ())
            .await
            .unwrap(),
        2
    );
}

#[tokio::test]
async fn execute_many_runs_each_set_up_to_the_first_error() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let sets = |ids: &[u8]| Vec::from_iter(ids.iter().map(|&id| params! { id }));
    let sql = "INSERT INTO t (id) VALUES (:id)";
    assert_eq!(db.execute_many(sql, sets(&[])).await.unwrap(), 0);
    assert_eq!(db.execute_many(sql, sets(&[3, 4])).await.unwrap(), 2);
    let duplicate = db.execute_many(sql, sets(&[5, 1, 6])).await.unwrap_err();
    assert_eq!(
        (duplicate.code(), &*fixture.ids()),
        (Some(1062), "1,2,3,4,5")
    );
    assert_eq!(
        db.blocking()
            .execute_many("DELETE FROM t WHERE id = ?", [(1,), (9,)])
            .unwrap(),
        1
    );
}

#[tokio::test]
async fn a_stream_has_its_connection_until_it_ends_or_is_dropped() {
    let db = Fixture::new().pool();
    let sql = "SELECT id FROM t ORDER BY id";
    let conn = db.acquire().await.unwrap();
    let mut rows = conn.query_stream::<u8>(sql, ()).await.unwrap();
    assert_eq!(rows.next().await.unwrap().unwrap(), 1);
    assert_eq!(
        conn.execute("DO 1", ()).await.unwrap_err().kind(),
        ErrorKind::Refused
    );
    drop(rows);
    assert_eq!(text(&conn, "7").await, "7");
    let rows = conn.blocking().query_stream::<u8>(sql, ()).unwrap();
    assert_eq!(Vec::from_iter(rows.map(Result::unwrap)), [1, 2]);
    drop(conn);

    let mut owned = db.query_stream_owned::<(u8, u8)>(sql, ()).await.unwrap();
    let unfit = tokio::spawn(async move { owned.next().await })
        .await
        .unwrap();
    assert_eq!(unfit.unwrap().unwrap_err().kind(), ErrorKind::Conversion);
    assert_eq!(text(&db, "8").await, "8");
}
