//! The statement cache.

use std::time::{Duration, Instant, SystemTime};

use pinjam::postgres::types::Kind;
use pinjam::postgres::{Isolation, Query, SqlState};
use pinjam::prelude::*;

use crate::{
    Database, TEST_TIMEOUT, builder, fill, pid, poll_times, round_trips_when_busy, text, value,
};

/// Longer than a cached statement is believed.
pub const MAX_AGE: Duration = Duration::from_millis(1_010);

const PREPARED: &str = "select count(*) from pg_prepared_statements where name not like 'pinjam%'";

#[tokio::test]
async fn about_as_many_statements_remain_as_the_cache_holds() {
    let database = Database::new();
    for (capacity, distinct, remain) in [(100, 10_000, 100..=101), (0, 10, 1..=1)] {
        let connector = database.connector().statement_cache(capacity);
        let db = builder(connector, 1).build().unwrap();
        let conn = db.acquire().await.unwrap();
        for number in 0..distinct {
            assert_eq!(
                value::<i32>(&conn, &format!("select {number}")).await,
                number
            );
        }
        assert!(remain.contains(&value::<i64>(&conn, PREPARED).await));
    }
}

#[tokio::test]
async fn statements_leaked_by_dropped_calls_are_bounded() {
    let db = builder(Database::new().connector().statement_cache(1), 1)
        .build()
        .unwrap();
    let conn = db.acquire().await.unwrap();
    // Each is new, as one may be prepared and cached within its single poll.
    for number in 0..600 {
        poll_times(1, conn.execute(&format!("select {number}"), &[])).await;
    }
    assert!(value::<i64>(&conn, PREPARED).await > 520);
    drop(conn);
    assert_eq!(value::<i64>(&db, PREPARED).await, 1);
}

#[tokio::test]
async fn a_new_column_is_no_error_outside_a_transaction_and_one_inside() {
    const ALL: &str = "select * from t";
    let database = Database::with_table();
    database.sql("insert into t values (1)");
    let db = database.pool(3);
    fill(&db, 3, ALL).await;
    database.sql("alter table t add a int");
    assert_eq!(db.query_one(ALL, &[]).await.unwrap().len(), 2);

    // Another pool is quick enough to migrate before the statements expire by themselves.
    let (other, start) = (database.pool(1), Instant::now());
    let error = loop {
        assert!(start.elapsed() < TEST_TIMEOUT);
        other
            .batch_execute("alter table t drop if exists b")
            .await
            .unwrap();
        fill(&db, 3, ALL).await;
        other
            .batch_execute("alter table t add b int")
            .await
            .unwrap();
        if let Err(error) = db.begin().await.unwrap().query(ALL, &[]).await {
            break error;
        }
    };
    assert_eq!(error.code(), Some(&SqlState::FEATURE_NOT_SUPPORTED));
    let all = tokio::try_join!(db.begin(), db.begin(), db.begin()).unwrap();
    for tx in <[_; 3]>::from(all) {
        assert_eq!(tx.query_one(ALL, &[]).await.unwrap().len(), 3);
    }
}

#[tokio::test]
async fn tenants_with_a_schema_each_can_share_their_sql() {
    let database = Database::new();
    database.sql(
        "create schema a; create table a.t as select 1 id; \
         create schema b; create table b.t as select 'one' id",
    );
    let db = database.pool(1);
    for schema in ["a", "b", "a"] {
        let tx = db.begin().await.unwrap();
        let enter = "select set_config('SEARCH_PATH', $1, true)";
        tx.execute(enter, &[&schema]).await.unwrap();
        tx.query_one("select id from t", &[]).await.unwrap();
    }
}

#[tokio::test]
async fn a_temporary_table_hides_a_permanent_one_from_a_cached_statement() {
    const COUNT: &str = "select count(*) from t";
    const MAKE: &str = "create temp table t as select 1";
    let database = Database::with_table();
    database.sql(&format!(
        "create function hide() returns void language plpgsql as $$ begin {MAKE}; end $$"
    ));
    // An earlier borrower's plan, and a table that a function makes unseen.
    let db = database.pool(1);
    let conn = db.acquire().await.unwrap();
    conn.batch_execute("select hide(); drop table t")
        .await
        .unwrap();
    assert_eq!(value::<i64>(&conn, COUNT).await, 0);
    drop(conn);
    for _ in 0..3 {
        let conn = db.acquire().await.unwrap();
        conn.batch_execute("select hide()").await.unwrap();
        assert_eq!(value::<i64>(&conn, COUNT).await, 1);
        drop(conn);
        assert_eq!(value::<i64>(&db, COUNT).await, 0);
    }

    // The borrower's own plan, with or without a reset.
    let kept = builder(database.connector(), 1).no_reset().build().unwrap();
    kept.batch_execute("create temp table other ()")
        .await
        .unwrap();
    for (db, afterwards) in [(db, 0), (kept, 1)] {
        let conn = db.acquire().await.unwrap();
        assert_eq!(value::<i64>(&conn, COUNT).await, 0);
        conn.batch_execute(MAKE).await.unwrap();
        assert_eq!(value::<i64>(&conn, COUNT).await, 1);
        drop(conn);
        assert_eq!(value::<i64>(&db, COUNT).await, afterwards);
    }
}

#[tokio::test]
async fn a_parameter_follows_its_columns_type() {
    const FIND: &str = "select from t where id = $1";
    let database = Database::with_table();
    let db = database.pool(1);
    db.execute(FIND, &[&1_i32]).await.unwrap();
    database.sql("alter table t alter id type bigint");
    db.execute(FIND, &[&1_i64]).await.unwrap();
    database.sql("alter table t alter id type text");
    db.execute(FIND, &[&"one"]).await.unwrap();
}

#[tokio::test]
async fn a_statement_that_fails_while_it_runs_is_not_run_again() {
    let database = Database::new();
    database.sql(
        "create sequence runs; create function f() returns void language plpgsql as \
         $$ begin perform nextval('runs'); raise feature_not_supported; end $$",
    );
    let db = database.pool(1);
    for _ in 0..3 {
        db.execute("select f()", &[]).await.unwrap_err();
    }
    assert_eq!(database.sql("select last_value from runs"), "3");
}

#[tokio::test]
async fn a_literal_means_what_it_would_to_this_borrower_now() {
    const EPOCH: &str = "select extract(epoch from timestamptz '1970-01-01 12:00')::int / 3600";
    const NOW: &str = "select 'now'::timestamptz::text";
    let db = Database::new().pool(1);
    for _ in 0..2 {
        let conn = db.acquire().await.unwrap();
        conn.batch_execute("set time zone 'Asia/Jakarta'")
            .await
            .unwrap();
        assert_eq!(value::<i32>(&conn, EPOCH).await, 5);
        drop(conn);
        pid(&db).await;
        assert_eq!(value::<i32>(&db, EPOCH).await, 12);
    }
    assert_ne!(
        value::<String>(&db, NOW).await,
        value::<String>(&db, NOW).await
    );
}

#[tokio::test]
async fn a_setting_that_the_server_does_not_report_leaves_no_mark_on_a_statement() {
    for (setting, sql) in [
        ("array_nulls = off", "select ('{NULL}'::text[])[1] is null"),
        ("transform_null_equals = on", "select (1 = null) is null"),
        (
            "timezone_abbreviations = 'Australia'",
            "select timestamptz '2000-01-01 00:00 EST' = '2000-01-01 05:00 UTC'",
        ),
    ] {
        let db = Database::new().pool(1);
        for _ in 0..2 {
            let conn = db.acquire().await.unwrap();
            conn.batch_execute(&format!("set {setting}")).await.unwrap();
            assert!(!value::<bool>(&conn, sql).await, "own {setting}");
            drop(conn);
            assert!(value::<bool>(&db, sql).await, "another's {setting}");
        }
    }
}

#[tokio::test]
async fn a_large_result_with_a_type_of_the_users_arrives() {
    let database = Database::new();
    database.sql("create type mood as enum ('calm')");
    let sql = "select 'calm'::mood from generate_series(1, 50000)";
    assert_eq!(
        database.pool(1).query(sql, &[]).await.unwrap().len(),
        50_000
    );
}

#[tokio::test]
async fn a_statement_that_waits_for_a_migration_runs_with_the_new_types() {
    const INSERT: &str = "insert into events values ($1)";
    let database = Database::new();
    database.sql("create table events (at timestamp)");
    let connector = database.connector().setting("timezone", "Asia/Jakarta");
    let db = builder(connector, 2).build().unwrap();
    let (conn, migration) = (db.acquire().await.unwrap(), db.begin().await.unwrap());
    let insert = async || conn.execute(INSERT, &[&SystemTime::UNIX_EPOCH]).await;
    insert().await.unwrap();
    let alter = "delete from events; alter table events alter at type timestamptz";
    migration.batch_execute(alter).await.unwrap();
    let commit = async {
        while database.sessions("wait_event_type = 'Lock'") == 0 {
            tokio::task::yield_now().await;
        }
        migration.commit().await
    };
    tokio::try_join!(insert(), commit).unwrap();
    assert_eq!(database.sql("select at = 'epoch' from events"), "t");
}

#[tokio::test]
async fn a_temporary_view_that_is_replaced_has_its_new_columns() {
    let db = Database::new().pool(1);
    let tx = db.begin().await.unwrap();
    tx.batch_execute("create temp view v as select 1 a")
        .await
        .unwrap();
    for _ in 0..3 {
        assert_eq!(tx.query_one("table v", &[]).await.unwrap().len(), 1);
    }
    let replace = "create or replace temp view v as select 1 a, 2 b";
    tx.batch_execute(replace).await.unwrap();
    assert_eq!(tx.query_one("table v", &[]).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_migration_counts_at_its_commit_if_the_pool_ran_it_and_else_within_a_second() {
    const INSERT: &str = "insert into log values ($1)";
    for way in 0..3 {
        let database = Database::new();
        database.sql("create table log (at timestamp); create type mood as enum ('calm')");
        let connector = database.connector().setting("timezone", "Asia/Jakarta");
        let db = builder(connector, 2).build().unwrap();
        let moods = async |db: &pinjam::postgres::Connection| {
            db.execute(INSERT, &[&SystemTime::UNIX_EPOCH])
                .await
                .unwrap();
            let row = db.query_one("select null::mood", &[]).await.unwrap();
            row.columns()[0].type_().kind().clone()
        };
        let (mut first, second) = (db.acquire().await.unwrap(), db.acquire().await.unwrap());
        tokio::join!(moods(&first), moods(&second));

        let migration = "truncate log; alter table log alter at type timestamptz; \
                         alter type mood rename value 'calm' to 'still'";
        match way {
            0 => first.batch_execute(migration).await.unwrap(),
            1 => {
                let tx = first.transaction().await.unwrap();
                tx.batch_execute(migration).await.unwrap();
                tx.execute(INSERT, &[&SystemTime::UNIX_EPOCH])
                    .await
                    .unwrap();
                tx.commit().await.unwrap();
            }
            _ => {
                database.sql(migration);
                tokio::time::sleep(MAX_AGE).await;
            }
        }
        for conn in [first, second] {
            assert_eq!(moods(&conn).await, Kind::Enum(vec!["still".into()]));
        }
        assert_eq!(database.sql("select bool_and(at = 'epoch') from log"), "t");
    }
}

#[tokio::test]
async fn a_statement_in_constant_use_finds_a_table_that_hides_its_own_within_a_second() {
    let database = Database::with_table();
    database.sql("create schema pinjam");
    let db = database.pool(1);
    let count = async || value::<i64>(&db, "select count(*) from t").await;
    assert_eq!(count().await, 0);
    database.sql("create table pinjam.t as select 1");
    let start = Instant::now();
    while start.elapsed() < MAX_AGE {
        count().await;
    }
    assert_eq!(count().await, 1);
}

#[tokio::test]
async fn the_current_time_in_a_literal_is_not_kept_in_any_quoting() {
    let db = Database::new().pool(1);
    for literal in ["$$now$$", r"e'n\x6fw'", r"u&'n\006fw'", "'n'\n'ow'"] {
        let sql = format!("select (timestamptz {literal})::text");
        assert_ne!(text(&db, &sql).await, text(&db, &sql).await, "{literal}");
    }
}

#[tokio::test]
async fn a_fetch_has_the_columns_of_its_current_cursor() {
    let db = Database::new().pool(1);
    for kind in ["int4", "float4"] {
        let tx = db.begin().await.unwrap();
        let declare = format!("declare c cursor for select 1::{kind}");
        tx.execute(&declare, &[]).await.unwrap();
        let row = tx.query_one("fetch c", &[]).await.unwrap();
        assert_eq!(row.columns()[0].type_().name(), kind);
    }
}

#[tokio::test]
async fn inspecting_the_session_takes_no_snapshot_before_the_borrower_does() {
    let database = Database::with_table();
    let db = database.pool(1);
    let tx = db.begin_with(Isolation::RepeatableRead).await.unwrap();
    tx.execute("set local work_mem = '7MB'", &[]).await.unwrap();
    tx.batch_execute("savepoint a; rollback to a; lock t in access share mode")
        .await
        .unwrap();
    database.sql("insert into t values (1)");
    assert_eq!(value::<i64>(&tx, "select count(*) from t").await, 1);
}

#[tokio::test]
async fn each_hot_statement_of_a_loan_takes_one_round_trip() {
    let (proxy, db) = Database::with_table().proxied(1);
    let work = async || {
        let conn = db.acquire().await.unwrap();
        pid(&conn).await;
        conn.execute("delete from t", &[]).await.unwrap();
        pid(&conn).await;
        conn.batch_execute("set role pg_monitor").await.unwrap();
        pid(&conn).await;
    };
    let mut counts = Vec::new();
    for _ in 0..20 {
        counts.push(round_trips_when_busy(&proxy, &db, work).await);
    }
    assert_eq!(counts.iter().min(), Some(&5));
}
