//! A scope's role, search path and settings.

use pinjam::postgres::{Error, ErrorKind, SqlState};
use pinjam::prelude::*;
use testkit::postgres::PgBouncer;

use crate::pooler::behind;
use crate::{Database, Db, builder, ids, pid, round_trips_when_busy, text, value};

const WHO: &str = "select concat_ws(' ', current_user, current_setting('search_path'), \
    nullif(current_setting('app.tenant', true), ''))";
const NOBODY: &str = r#"pinjam "$user", public"#;

/// Pools of one session: direct and behind a pooler, each with and without a reset.
pub fn every_route(database: &Database) -> (PgBouncer, [Db; 4]) {
    let (bouncer, _) = behind(&["default_pool_size = 1"], database);
    let pools = [0, 1, 2, 3].map(|route| {
        let connector = match route / 2 {
            0 => database.connector(),
            _ => database.connector_at(bouncer.port()),
        };
        match route % 2 {
            0 => builder(connector, 1).build().unwrap(),
            _ => builder(connector, 1).no_reset().build().unwrap(),
        }
    });
    (bouncer, pools)
}

#[tokio::test]
async fn the_values_hold_for_the_whole_loan_and_end_with_it() -> Result<(), Error> {
    const INSIDE: &str = r#"pg_monitor "A, ""b""" 4'2"#;
    let (_bouncer, pools) = every_route(&Database::new());
    for db in pools {
        let outer = db.scope().role("pg_monitor").setting("App.Tenant", "1");
        // Only the login role may change this setting.
        let outer = outer.setting("log_min_messages", "error");
        let scope = outer
            .scope()
            .search_path([r#"A, "b""#])
            .setting("app.tenant", "4'2");
        for pause in [0, 30] {
            assert_eq!(text(&scope, WHO).await, INSIDE);
            std::thread::sleep(std::time::Duration::from_millis(pause));
            assert_eq!(text(&db, WHO).await, NOBODY);

            let mut conn = scope.acquire().await?;
            conn.batch_execute("select 1/0").await.unwrap_err();
            assert_eq!(text(&conn, WHO).await, INSIDE);
            let tx = conn.transaction().await?;
            assert_eq!(text(&tx, WHO).await, INSIDE);
            tx.rollback().await?;
            let tx = conn.client_mut().transaction().await?;
            assert_eq!(tx.query_one(WHO, &[]).await?.get::<_, &str>(0), INSIDE);
            tx.commit().await?;
            assert_eq!(text(&conn, WHO).await, INSIDE);
            drop(conn);

            assert_eq!(text(&scope.begin().await?, WHO).await, INSIDE);
            drop(scope.acquire().await?);
            assert_eq!(text(&db, WHO).await, NOBODY);
        }
        assert_eq!(db.stats().created, 1);
    }
    Ok(())
}

#[tokio::test]
async fn without_a_reset_a_scope_puts_back_what_it_replaced() -> Result<(), Error> {
    let db = builder(Database::new().connector(), 1)
        .no_reset()
        .build()
        .unwrap();
    db.batch_execute("set app.tenant = 'kept'; set search_path = a")
        .await?;
    let scope = db.scope().setting("app.tenant", "scoped");
    assert_eq!(text(&scope, WHO).await, "pinjam a scoped");
    assert_eq!(text(&db, WHO).await, "pinjam a kept");
    Ok(())
}

#[tokio::test]
async fn nothing_runs_if_the_server_refuses_a_value() {
    let (_bouncer, pools) = every_route(&Database::with_table());
    for db in pools {
        let scope = db.scope().role("no such role");
        let insert = "insert into t values (1)";
        for error in [
            scope.batch_execute(insert).await.unwrap_err(),
            scope.execute(insert, &[]).await.unwrap_err(),
        ] {
            assert_eq!(
                error.code(),
                Some(&SqlState::INVALID_PARAMETER_VALUE),
                "{error}"
            );
        }
        assert_eq!(ids(&db).await, [0; 0]);
        assert!(db.stats().created <= 3, "the call is not tried again");
    }
}

#[tokio::test]
async fn a_value_that_can_never_work_fails_the_checkout() {
    let db = Database::new().pool(1);
    for (scope, words) in [
        (db.scope().role("none"), "login role"),
        (db.scope().setting("ROLE", "none"), "login role"),
        (db.scope().setting("app.a", "hunter2\0"), "NUL"),
        (
            db.scope().setting("transaction_read_only", "on"),
            "default_",
        ),
        (
            db.scope().setting("app.a", "hunter2".repeat(200_000)),
            "limit",
        ),
    ] {
        let error = scope.acquire().await.unwrap_err();
        assert_eq!(error.kind(), pinjam::ErrorKind::ScopeRejected);
        let error = error.to_string();
        assert!(
            error.contains(words) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn behind_a_pooler_sql_may_not_end_a_scopes_transaction() -> Result<(), Error> {
    let database = Database::with_table();
    database.sql("create table u (id int unique deferrable initially deferred)");
    let (_bouncer, db) = behind(&[], &database);
    let scope = db.scope().setting("app.tenant", "a");
    let escape = "commit; insert into t values (1)";
    let error = scope.batch_execute(escape).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    let error = scope
        .acquire()
        .await?
        .client()
        .batch_execute(escape)
        .await
        .unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::FEATURE_NOT_SUPPORTED));
    assert_eq!(ids(&db).await, [0; 0]);

    let error = scope
        .execute("insert into u values (1), (1)", &[])
        .await
        .unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION));
    let mut copy = scope.copy_in("copy t from stdin").await?;
    copy.send("2\n").await?;
    copy.finish().await?;
    assert_eq!(database.sql("select id from t"), "2");
    Ok(())
}

#[tokio::test]
async fn a_scoped_query_takes_one_round_trip_whichever_tenant_it_is_for() {
    let (proxy, db) = Database::new().proxied(1);
    let tenant = std::cell::Cell::new(0);
    let query = async || {
        let scope = db.scope().role("pg_monitor").search_path(["a"]);
        pid(&scope.setting("app.tenant", tenant.replace(tenant.get() + 1).to_string())).await;
    };
    let mut counts = Vec::new();
    for _ in 0..50 {
        counts.push(round_trips_when_busy(&proxy, &db, query).await);
    }
    assert!(
        counts.iter().filter(|&&count| count == 1).count() > 40,
        "{counts:?}"
    );
}

#[tokio::test]
async fn two_hundred_schemas_take_turns_in_a_bounded_cache() {
    let database = Database::new();
    database.sql(
        "do $$ begin for n in 0..199 loop execute format('create schema s%1$s; \
         create type s%1$s.mood as enum (''calm''); \
         create table s%1$s.t as select %1$s id, null::s%1$s.mood', n); end loop; end $$",
    );
    let db = builder(database.connector().statement_cache(50), 1)
        .build()
        .unwrap();
    for number in (0..200).cycle().take(400) {
        let tx = db
            .scope()
            .search_path([format!("s{number}")])
            .begin()
            .await
            .unwrap();
        assert_eq!(value::<i32>(&tx, "select * from t").await, number);
    }
    let prepared =
        "select count(*) from pg_prepared_statements where statement = 'select * from t'";
    assert!(value::<i64>(&db, prepared).await <= 50);
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn a_read_only_scope_is_no_failover() {
    let db = Database::with_table().pool(1);
    let scope = db.scope().setting("default_transaction_read_only", "on");
    scope
        .execute("insert into t values (1)", &[])
        .await
        .unwrap_err();
    db.execute("insert into t values (1)", &[]).await.unwrap();
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn behind_a_pooler_a_scope_cannot_set_the_modes_of_transactions() {
    let (_bouncer, db) = behind(&[], &Database::new());
    let scope = db.scope().setting("default_transaction_read_only", "on");
    let error = scope.acquire().await.unwrap_err().to_string();
    assert!(error.contains("begin_with"), "{error}");
}

#[tokio::test]
async fn a_setting_that_the_server_refuses_gives_its_error_for_a_cached_statement() {
    let (_bouncer, pools) = every_route(&Database::new());
    let sql = "select $1::int";
    for db in pools {
        let scope = db.scope().setting("no_such_setting", "1");
        for call in ["plain", "batch", "read"] {
            db.execute(sql, &[&1]).await.unwrap();
            let error = match call {
                "plain" => scope.execute(sql, &[&1]).await.err(),
                "batch" => scope.batch().add(sql, &[&1]).run().await.err(),
                _ => scope.read().execute(sql, &[&1]).await.err(),
            };
            let error = error.expect(call);
            let code = Some(&SqlState::UNDEFINED_OBJECT);
            assert_eq!(error.code(), code, "{call}: {error}");
        }
    }
}
