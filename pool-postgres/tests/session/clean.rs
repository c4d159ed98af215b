//! Nothing of one borrower reaches the next.

use std::time::Duration;

use pinjam::postgres::{ErrorKind, Postgres, Query, SqlState};
use testkit::postgres::PostgresServer;

use crate::{
    Database, TEST_TIMEOUT, assert_under, builder, ids, pid, round_trips_when_busy, text, timed,
    value,
};

/// Each kind of state: how to make it, and a query whose answer it changes.
const STATE: [(&str, &str); 11] = [
    ("set search_path = other", "show search_path"),
    (
        "select set_config('work_mem', '77MB', false)",
        "show work_mem",
    ),
    ("set time zone 'Asia/Jakarta'", "show timezone"),
    ("set role pg_monitor", "select current_user::text"),
    (
        "set session authorization pg_monitor",
        "select session_user::text",
    ),
    (
        "set session characteristics as transaction read only",
        "show transaction_read_only",
    ),
    (
        "select 1 into temp scratch",
        "select (to_regclass('scratch') is null)::text",
    ),
    (
        "select pg_advisory_lock(1)",
        "select count(*)::text from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()",
    ),
    (
        "listen news",
        "select count(*)::text from pg_listening_channels()",
    ),
    (
        "declare c cursor with hold for select 1",
        "select count(*)::text from pg_cursors where name = 'c'",
    ),
    (
        "select set_config('app.tenant', 'a', false)",
        "select coalesce(current_setting('app.tenant', true), '')",
    ),
];

#[tokio::test]
async fn every_kind_of_session_state_is_gone_on_the_same_connection() {
    let db = Database::new().pool(1);
    let first = pid(&db).await;
    // The pause has the reset go alone, and the function hides the change from the wire.
    for (pause, hidden) in [(0, false), (30, false), (0, true)] {
        for (change, probe) in STATE {
            let conn = db.acquire().await.unwrap();
            let baseline = text(&conn, probe).await;
            let in_function = format!("do $$ begin execute $x${change}$x$; end $$")
                .replace("select 1 into temp scratch", "create temp table scratch ()");
            let change = if hidden { &in_function } else { change };
            conn.batch_execute(change).await.unwrap();
            assert_ne!(text(&conn, probe).await, baseline, "{change}");
            drop(conn);
            std::thread::sleep(Duration::from_millis(pause));
            assert_eq!(text(&db, probe).await, baseline, "{change}");
        }
    }
    assert_eq!(pid(&db).await, first);
}

#[tokio::test]
async fn a_sequences_value_and_the_random_seed_are_forgotten() {
    let db = Database::new().pool(1);
    db.batch_execute("create sequence s; select nextval('s')")
        .await
        .unwrap();
    let error = db.query("select lastval()", &[]).await.unwrap_err();
    assert_eq!(error.code().unwrap().code(), "55000");

    let mut draws = Vec::new();
    for _ in 0..2 {
        db.batch_execute("select setseed(0.5)").await.unwrap();
        draws.push(value::<f64>(&db, "select random()").await);
    }
    assert_ne!(draws[0], draws[1]);
}

#[tokio::test]
async fn statements_made_or_dropped_in_sql_retire_the_connection() {
    let db = Database::new().pool(1);
    for sql in ["prepare p as select 1", "deallocate all", "discard all"] {
        let conn = db.acquire().await.unwrap();
        let before = pid(&conn).await;
        conn.batch_execute(sql).await.unwrap();
        assert_eq!(pid(&conn).await, before);
        drop(conn);
        assert_ne!(pid(&db).await, before, "{sql}");
    }
}

#[tokio::test]
async fn a_failure_of_the_next_query_does_not_undo_the_reset() {
    let db = Database::new().pool(1);
    let set = "set work_mem = '77MB'; select";
    db.batch_execute(set).await.unwrap();
    let conn = db.acquire().await.unwrap();
    conn.batch_execute("select 1/0").await.unwrap_err();
    assert_ne!(text(&conn, "show work_mem").await, "77MB");
}

#[tokio::test]
async fn a_statement_that_needs_no_transaction_around_it_can_follow_the_reset() {
    let db = Database::with_table().pool(1);
    for _ in 0..3 {
        db.execute("vacuum t", &[]).await.unwrap();
    }
}

#[tokio::test]
async fn the_pools_own_settings_survive() {
    let database = Database::new();
    let connector = (database.connector().search_path(["a", "b"]))
        .statement_timeout(Duration::from_secs(77))
        .role("pg_monitor")
        .application_name("shop");
    let db = builder(connector, 1).build().unwrap();
    let probe = "select concat_ws(' ', pg_backend_pid(), current_user, current_setting('search_path'), \
                 current_setting('statement_timeout'), current_setting('application_name'))";
    let baseline = text(&db, probe).await;
    assert!(
        baseline.contains("pg_monitor") && baseline.ends_with("77s shop"),
        "{baseline}"
    );
    for change in [
        "set role none; set search_path = c; set statement_timeout = 0; set application_name = x",
        "set session authorization pg_read_all_data",
    ] {
        (db.acquire().await.unwrap().batch_execute(change).await).unwrap();
        assert_eq!(text(&db, probe).await, baseline);
    }
}

#[tokio::test]
async fn an_open_or_failed_transaction_is_rolled_back_and_counted_with_or_without_a_reset() {
    let database = Database::with_table();
    let plain = builder(database.connector(), 1).no_reset().build().unwrap();
    for db in [database.pool(1), plain] {
        let first = pid(&db).await;
        for sql in ["begin; insert into t values (1)", "begin; select 1/0"] {
            let _ = db.acquire().await.unwrap().batch_execute(sql).await;
            assert_eq!(ids(&db).await, [0; 0]);
        }
        assert_eq!(db.stats().returned_in_transaction, 2);
        assert_eq!(pid(&db).await, first);
    }
}

#[tokio::test]
async fn without_a_reset_the_session_is_kept() {
    let db = builder(Database::new().connector(), 1)
        .no_reset()
        .build()
        .unwrap();
    db.batch_execute("set work_mem = '77MB'").await.unwrap();
    assert_eq!(text(&db, "show work_mem").await, "77MB");
}

#[tokio::test]
async fn locks_go_within_50_ms_though_nobody_borrows() {
    let database = Database::with_table();
    database.sql("insert into t values (1)");
    let (db, other) = (database.pool(1), database.pool(1));
    for lock in [
        "select pg_advisory_lock(7)",
        "begin; select from t for update",
    ] {
        assert_under(Duration::from_millis(50), async || {
            // The second of two loans in a row ends without waking the connection's task.
            pid(&db).await;
            let conn = db.acquire().await.unwrap();
            conn.batch_execute(lock).await.unwrap();
            drop(conn);
            let take_both = "select pg_advisory_xact_lock(7) from t for update";
            timed(async { other.execute(take_both, &[]).await.unwrap() }).await
        })
        .await;
    }
    database.wait_for_sessions("state = 'idle'", 2);
}

/// It drops the reset's own statements where no command tag tells of it.
pub const SPOIL_RESET: &str = "do $$ begin execute 'deallocate all'; end $$";

#[tokio::test]
async fn nothing_runs_after_a_reset_that_fails() {
    let database = Database::with_table();
    let db = database.pool(1);
    let mut refused = 0;
    let mut id = 0;
    // A loan meets the failure only if it comes before the reset has gone alone.
    while id < 10 || refused == 0 {
        assert!(id < 1_000, "no loan met the failed reset");
        pid(&db).await;
        let spoil = format!("set app.tenant = 'a'; {SPOIL_RESET}");
        db.batch_execute(&spoil).await.unwrap();
        let insert = format!(
            "insert into t select {id} where current_setting('app.tenant', true) is distinct from 'a'"
        );
        let inserted = match id % 2 {
            0 => db.batch_execute(&insert).await,
            _ => db.acquire().await.unwrap().batch_execute(&insert).await,
        };
        if let Err(error) = inserted {
            assert_eq!((id % 2, error.kind()), (1, ErrorKind::Connection));
            assert!(error.to_string().contains("its reset failed"), "{error}");
            db.batch_execute(&insert).await.unwrap();
            refused += 1;
        }
        id += 1;
    }
    assert_eq!(ids(&db).await, Vec::from_iter(0..id));
}

#[tokio::test]
async fn a_borrow_takes_one_round_trip_and_only_one_after_idleness_is_pinged() {
    let (proxy, db) = Database::new().proxied(1);
    for _ in 0..1_000 {
        assert_eq!(
            round_trips_when_busy(&proxy, &db, async || _ = pid(&db).await).await,
            1
        );
    }
    std::thread::sleep(Duration::from_millis(1_200));
    let before = proxy.round_trips();
    pid(&db).await;
    assert!((2..=3).contains(&(proxy.round_trips() - before)));
}

#[tokio::test]
async fn what_the_driver_was_left_to_send_is_also_undone() {
    let db = Database::new().pool(1);
    for _ in 0..50 {
        let conn = db.acquire().await.unwrap();
        let set = conn.client().batch_execute("set work_mem = '77MB'; begin");
        crate::poll_times(1, set).await;
        drop(conn);
        assert_ne!(text(&db, "show work_mem").await, "77MB");
    }
}

#[tokio::test]
async fn a_statement_that_a_function_prepares_is_gone_for_the_next_borrower() {
    for restriction in ["", "revoke usage on language plpgsql from public"] {
        let database = Database::new();
        database.sql(&format!(
            "create function f() returns void language plpgsql as \
             $$ begin execute 'prepare p as select 1'; end $$; {restriction}"
        ));
        let db = builder(as_plain_user(&database), 1).build().unwrap();
        for _ in 0..4 {
            db.execute("select f()", &[]).await.unwrap();
            let error = db.batch_execute("execute p").await.unwrap_err();
            assert_eq!(error.code(), Some(&SqlState::INVALID_SQL_STATEMENT_NAME));
        }
    }
}

/// Logs in as a new role that is no superuser.
fn as_plain_user(database: &Database) -> Postgres {
    database.sql(&format!(
        "create role {} login password 'plain'",
        database.0
    ));
    database.connector().user(&database.0).password("plain")
}

#[tokio::test]
async fn a_step_that_the_server_forbids_fails_the_connect_unless_it_is_not_needed() {
    let database = Database::new();
    let connector = as_plain_user(&database);
    let revoke = |pattern: &str| {
        database.sql(&format!(
            "do $$ begin execute (select 'revoke execute on function ' \
             || string_agg(oid::regprocedure::text, ', ') || ' from public' \
             from pg_proc where proname ~ '{pattern}'); end $$"
        ))
    };
    revoke("^pg_advisory_unlock_all$");
    let db = builder(connector.clone(), 1).build().unwrap();
    let error = db.acquire().await.unwrap_err().to_string();
    for part in [
        "advisory locks",
        "pg_advisory_unlock_all",
        "GRANT",
        "reset = none",
    ] {
        assert!(error.contains(part), "{error}");
    }
    pid(&builder(connector.clone(), 1).no_reset().build().unwrap()).await;

    revoke("advisory_lock|^gen_random_uuid$");
    let db = builder(connector, 1).build().unwrap();
    let mut draws = Vec::new();
    for _ in 0..2 {
        db.batch_execute("select setseed(0.5)").await.unwrap();
        draws.push(value::<f64>(&db, "select random()").await);
    }
    assert_ne!(draws[0], draws[1]);
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn the_reset_inherits_no_transaction_mode() {
    let database = Database::with_table();
    let (db, writer) = (database.pool(1), database.pool(1).acquire().await.unwrap());
    let write = "begin isolation level serializable; insert into t values (1)";
    writer.batch_execute(write).await.unwrap();
    let modes = "set session characteristics as transaction isolation level serializable, \
                 read only, deferrable";
    database.sql(&format!(
        "create function f() returns void language plpgsql as $$ begin {modes}; end $$"
    ));
    for (sql, is_simple) in [(modes, true), ("select f()", true), ("select f()", false)] {
        let work = async {
            let conn = db.acquire().await.unwrap();
            match is_simple {
                true => conn.batch_execute(sql).await.unwrap(),
                false => drop(conn.execute(sql, &[]).await.unwrap()),
            }
            drop(conn);
            pid(&db).await
        };
        tokio::time::timeout(TEST_TIMEOUT / 3, work)
            .await
            .expect("nobody waits for the writer");
    }
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn the_servers_log_does_not_have_the_seed() {
    let server = PostgresServer::builder()
        .setting("log_statement", "all")
        .start();
    let db = builder(server.url().parse().unwrap(), 1).build().unwrap();
    pid(&db).await;
    pid(&db).await;
    let log = server.log();
    assert!(log.contains("setseed"), "{log}");
    assert!(!log.to_lowercase().contains("parameters: $1"), "{log}");
}

#[tokio::test]
async fn a_session_that_is_not_utf8_is_not_lent_again() {
    let db = builder(Database::new().connector(), 1)
        .no_reset()
        .build()
        .unwrap();
    db.batch_execute("set client_encoding = latin1")
        .await
        .unwrap();
    assert_eq!(value::<i32>(&db, "select length('é')").await, 1);
}

#[tokio::test]
async fn the_reset_discards_cached_sequence_values() {
    let database = Database::new();
    database.sql("create sequence s cache 1000");
    let db = database.pool(1);
    for expected in [1, 1001] {
        assert_eq!(value::<i64>(&db, "select nextval('s')").await, expected);
    }
    database.sql("alter sequence s cache 1");
    for expected in [2001, 2002] {
        assert_eq!(value::<i64>(&db, "select nextval('s')").await, expected);
    }
}
