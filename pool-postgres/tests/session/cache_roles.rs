//! The statement cache when the role changes.

use pinjam::postgres::{Query, SqlState};
use pinjam::prelude::*;

use crate::{Database, builder, poll_times, text};

/// Ways to run a `SET LOCAL`: each gives the SQL, and whether it is sent as a simple query.
fn ways_to_set(name: &str, value: &str) -> Vec<(String, bool)> {
    let sql = [
        format!("set local {name} = '{value}'"),
        format!("select set_config('{name}', '{value}', true)"),
        format!(
            "select change(reverse('{}'), '{value}')",
            String::from_iter(name.chars().rev())
        ),
        format!("do $$ begin perform change('{name}', '{value}'); end $$"),
    ];
    sql.into_iter()
        .flat_map(|sql| [(sql.clone(), false), (sql, true)])
        .collect()
}

const CHANGE: &str = "create function change(name text, value text) returns text \
    language plpgsql as $$ begin return set_config(name, value, true); end $$";

async fn run(db: &impl Query, (sql, is_simple): &(String, bool)) {
    match is_simple {
        true => db.batch_execute(sql).await.unwrap(),
        false => drop(db.execute(sql, &[]).await.unwrap()),
    }
}

const PRIVATE: &str = "create schema private; \
    create function private.get() returns text language plpgsql as $$ begin return 'secret'; end $$";
const GET: &str = "select private.get()";

async fn assert_denied(db: &impl Query, how: &str) {
    let error = db.query(GET, &[]).await.expect_err(how);
    assert_eq!(
        error.code(),
        Some(&SqlState::INSUFFICIENT_PRIVILEGE),
        "{how}"
    );
}

#[tokio::test]
async fn a_cached_statement_lends_no_privilege_to_another_role() {
    let database = Database::new();
    database.sql(&format!("{CHANGE}; {PRIVATE}"));
    let kept = builder(database.connector(), 1).no_reset().build().unwrap();
    for db in [database.pool(1), kept] {
        for way in ways_to_set("role", "pg_monitor") {
            assert_eq!(text(&db, GET).await, "secret");
            let tx = db.begin().await.unwrap();
            assert_eq!(text(&tx, GET).await, "secret");
            run(&tx, &way).await;
            assert_denied(&tx, &way.0).await;
        }
    }
}

#[tokio::test]
async fn a_role_is_noticed_though_a_commit_or_a_dropped_call_changed_it() {
    const BECOME: &str = "select set_config('role', 'pg_monitor', false)";
    let database = Database::with_table();
    database.sql(&format!(
        "{PRIVATE}; create function become() returns trigger language plpgsql as \
         $$ begin set role pg_monitor; return null; end $$; \
         create constraint trigger become after insert on t initially deferred \
         for each row execute function become()"
    ));
    let db = database.pool(1);
    for turn in 0..12 {
        let conn = db.acquire().await.unwrap();
        assert_eq!(text(&conn, GET).await, "secret");
        match turn % 4 {
            0 => drop(
                conn.execute("insert into t values ($1)", &[&turn])
                    .await
                    .unwrap(),
            ),
            1 => drop(conn.execute(BECOME, &[]).await.unwrap()),
            2 => drop(poll_times(1, conn.batch_execute(BECOME)).await),
            _ => drop(poll_times(1, conn.client().batch_execute(BECOME)).await),
        }
        assert_denied(&conn, &format!("turn {turn}")).await;
    }
}

#[tokio::test]
async fn a_role_is_noticed_by_a_statement_that_is_pipelined_behind_its_script() {
    let database = Database::new();
    database.sql(PRIVATE);
    let db = database.pool(1);
    let tx = db.begin().await.unwrap();
    assert_eq!(text(&tx, GET).await, "secret");
    let script = tx.batch_execute("set local role pg_monitor");
    let (set, ()) = futures_util::future::join(script, assert_denied(&tx, "pipelined")).await;
    set.unwrap();
}

#[tokio::test]
async fn tenants_with_a_role_and_an_enum_each_can_share_their_sql() {
    let database = Database::new();
    let tenants = ["a", "b"].map(|name| format!("{}_{name}", database.0));
    database.sql(CHANGE);
    for it in &tenants {
        database.sql(&format!(
            "create role {it}; create schema authorization {it}; set role {it}; \
             create type mood as enum ('calm'); create table m as select 'calm'::mood"
        ));
    }
    let db = database.pool(1);
    for name in ["role", "search_path"] {
        for index in 0..8 {
            for tenant in &tenants {
                let tx = db.begin().await.unwrap();
                run(&tx, &ways_to_set(name, tenant)[index]).await;
                let row = tx.query_one("select mood from m", &[]).await.unwrap();
                assert_eq!(row.columns()[0].type_().schema(), tenant);
            }
        }
    }
}

#[tokio::test]
async fn a_role_is_noticed_though_it_changes_only_when_a_select_commits() {
    for body in [
        "insert into t values (1)",
        "set role pg_monitor; set local role none",
    ] {
        let database = Database::with_table();
        database.sql(&format!(
            "{PRIVATE}; create function become() returns trigger language plpgsql as \
             $$ begin set role pg_monitor; return null; end $$; \
             create constraint trigger become after insert on t initially deferred \
             for each row execute function become(); \
             create function f() returns void language plpgsql as $$ begin {body}; end $$"
        ));
        let conn = database.pool(1).acquire().await.unwrap();
        assert_eq!(text(&conn, GET).await, "secret");
        conn.execute("select f()", &[]).await.unwrap();
        assert_denied(&conn, body).await;
    }
}

#[tokio::test]
async fn a_statement_that_has_always_come_last_can_still_change_the_role() {
    const ENTER: &str = "select set_config('role', $1, true)";
    let database = Database::new();
    database.sql(PRIVATE);
    let db = database.pool(1);
    for role in ["none"; 40].into_iter().chain(["pg_monitor"; 2]) {
        let tx = db.begin().await.unwrap();
        assert_eq!(text(&tx, GET).await, "secret");
        tx.execute(ENTER, &[&role]).await.unwrap();
        if role != "none" {
            assert_denied(&tx, role).await;
        }
    }
}
