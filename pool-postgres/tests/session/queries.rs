//! The calls, from tasks and from threads.

use std::sync::Arc;
use std::time::Duration;

use pinjam::postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use pinjam::postgres::{Connection, Error, ErrorKind, Query, SqlState};
use pinjam::prelude::*;
use pinjam::sql::{Origin, Source};
use refinery_core::{Migration, Runner};
use testkit::Authority;
use testkit::postgres::PostgresServer;

use crate::{Database, Db, SLEEPING, abandon_when, builder, count_sessions, ids, pid, value};

async fn add_and_count(db: &impl Query, id: i32) -> Result<i64, Error> {
    db.execute("insert into t values ($1)", &[&id]).await?;
    Ok(db.query_one("select count(*) from t", &[]).await?.get(0))
}

struct Repository(Db);

impl Source for Repository {
    type Resource = Connection;

    fn origin(&self) -> Origin<'_, Connection> {
        self.0.origin()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_function_serves_a_pool_a_loan_a_transaction_and_a_users_type() {
    let db = Arc::new(Database::with_table().pool(2));
    let work = async move {
        assert_eq!(add_and_count(&db, 1).await?, 1);
        assert_eq!(add_and_count(&db.acquire().await?, 2).await?, 2);
        assert_eq!(add_and_count(&db.begin().await?, 3).await?, 3);
        add_and_count(&Repository(Db::clone(&db)), 4).await
    };
    assert_eq!(tokio::spawn(work).await.unwrap().unwrap(), 3);
}

#[tokio::test]
async fn each_call_counts_its_rows() {
    let db = Database::new().pool(1);
    let sql = "select generate_series(1, $1::int)";
    assert_eq!(db.query(sql, &[&3]).await.unwrap().len(), 3);
    assert_eq!(db.execute(sql, &[&3]).await.unwrap(), 3);
    assert!(db.query_opt(sql, &[&0]).await.unwrap().is_none());
    assert!(db.query_opt(sql, &[&1]).await.unwrap().is_some());
    let error = db.query_opt(sql, &[&3]).await.unwrap_err();
    assert_eq!(error.to_string(), "expected one row, but got 3");
    assert_eq!(
        db.query_one(sql, &[&0]).await.unwrap_err().kind(),
        ErrorKind::RowCount
    );
    assert!(db.server_limits().await.is_ok());
}

#[tokio::test]
async fn an_error_says_whose_it_is_and_why() {
    let database = Database::new();
    let db = database.pool(1);
    let error = db.execute("select 1/0", &[]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::DIVISION_BY_ZERO));
    assert_eq!(
        format!("{error:?}"),
        "Server: division by zero (SQLSTATE 22012)"
    );

    let error = db.execute("select $1::int", &[&"one"]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Driver);
    assert!(error.to_string().contains("int4"), "{error}");

    let stranger = builder(database.connector().password("wrong"), 1)
        .build()
        .unwrap();
    let error = stranger.execute("select", &[]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Pool);
    assert_eq!(error.code(), Some(&SqlState::INVALID_PASSWORD));
}

#[tokio::test]
async fn a_timeout_names_the_callers_own_lines() {
    let builder = builder(Database::new().connector(), 1);
    let db = builder
        .acquire_timeout(Duration::from_millis(100))
        .build()
        .unwrap();
    drop(db.acquire_within(Duration::from_secs(60)).await.unwrap());
    let (_holder, line) = (db.begin().await.unwrap(), line!());
    let waiter = db.execute("select", &[]).await.unwrap_err();
    let thread = db.blocking().begin().unwrap_err();
    for error in [waiter, thread] {
        let text = error.as_pool_error().unwrap().to_string();
        assert!(text.contains(&format!("queries.rs:{line}")), "{text}");
        assert!(!text.contains("pool-postgres/src"), "{text}");
    }
}

#[tokio::test]
async fn large_values_and_many_requests_at_once_pass_through_the_fence() {
    echo_all_at_once(&Database::new().pool(1)).await;
}

#[tokio::test]
async fn the_tap_works_above_tls() -> Result<(), Error> {
    let authority = Authority::new("sessions");
    let server = PostgresServer::builder().tls(&authority, &authority.server());
    let server = server.start();
    server.sql("create table t (id int)");
    let url = server.url() + "?sslmode=require&channel_binding=require";
    let db = builder(url.parse().unwrap(), 1).build().unwrap();
    echo_all_at_once(&db).await;
    crate::copy::fail_in_every_way(&db).await?;

    let sleepers = || server.sql(&count_sessions(SLEEPING));
    abandon_when(db.batch_execute("select pg_sleep(600)"), || {
        sleepers() == "1"
    })
    .await;
    pid(&db).await;
    assert_eq!(sleepers(), "0");
    Ok(())
}

async fn echo_all_at_once(db: &Db) {
    let large = vec![7_u8; 3_000_000];
    for _ in 0..3 {
        let conn = db.acquire().await.unwrap();
        let echo = async |size: usize| {
            let row = conn.query_one("select $1::bytea", &[&&large[..size]]).await;
            assert_eq!(row.unwrap().get::<_, &[u8]>(0), &large[..size]);
        };
        futures_util::future::join_all([1, large.len(), 70_000, 2, 500_000].map(echo)).await;
    }
}

#[test]
fn a_thread_needs_no_runtime() -> Result<(), Error> {
    let db = Database::with_table().pool(2);
    db.blocking().execute("insert into t values ($1)", &[&1])?;

    let mut tx = std::sync::Arc::new(db.clone()).blocking().begin()?;
    let mut copy = tx.copy_in("copy t from stdin")?;
    copy.send("2\n")?;
    assert_eq!(copy.finish()?, 1);
    let savepoint = tx.savepoint()?;
    savepoint.batch_execute("delete from t")?;
    savepoint.rollback()?;
    tx.commit()?;

    let mut conn = db.pinjam()?;
    conn.transaction_blocking()?
        .batch_execute("delete from t")?;
    let rows = conn
        .blocking()
        .query_stream("select id from t order by id", &[])?;
    assert_eq!(
        Vec::<i32>::from_iter(rows.map(|row| row.unwrap().get(0))),
        [1, 2]
    );

    let mut listener = pinjam::block_on(db.listen(["a"]))?.blocking();
    conn.blocking().batch_execute("notify a")?;
    assert!(listener.next().unwrap().is_ok());
    Ok(())
}

#[test]
fn one_pool_outlives_the_runtimes_that_use_it() {
    let db = Database::new().pool(2);
    for round in 0..8 {
        let mut runtime = match round % 4 {
            0 => tokio::runtime::Builder::new_current_thread(),
            _ => tokio::runtime::Builder::new_multi_thread(),
        };
        runtime.enable_all().build().unwrap().block_on(async {
            db.clear();
            tokio::join!(pid(&db), pid(&db));
            if round % 4 == 0 {
                db.blocking().execute("select", &[]).unwrap();
            }
        });
        db.blocking().execute("select", &[]).unwrap();
    }
}

/// A parameter that runs a user's code while the call is being made.
#[derive(Debug)]
struct LookedUp(Db);

impl ToSql for LookedUp {
    fn to_sql(&self, kind: &Type, out: &mut bytes::BytesMut) -> Result<IsNull, pinjam::BoxError> {
        pinjam::block_on(value::<i32>(&self.0, "select 7")).to_sql(kind, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

#[test]
fn a_query_may_be_made_in_the_middle_of_another() {
    let (db, (end, ended)) = (Database::new().pool(2), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        for _ in 0..3 {
            let row = (db.blocking()).query_one("select $1::int", &[&LookedUp(db.clone())]);
            end.send(row.unwrap().get::<_, i32>(0)).unwrap();
        }
    });
    assert_eq!(
        [(); 3].map(|()| ended.recv_timeout(Duration::from_secs(30))),
        [Ok(7); 3]
    );
}

#[tokio::test]
async fn a_task_that_never_yields_to_its_runtime_gets_its_replies() {
    let db = Database::new().pool(1);
    let (conn, started) = (db.acquire().await.unwrap(), std::time::Instant::now());
    // Well past the polls that tokio allows a task between yields.
    for _ in 0..300 {
        let mut query = std::pin::pin!(value::<i32>(&conn, "select 7"));
        while futures_util::FutureExt::now_or_never(&mut query).is_none() {
            assert!(started.elapsed() < Duration::from_secs(30));
            std::thread::yield_now();
        }
    }
}

#[test]
fn a_request_goes_out_while_its_connections_runtime_is_busy() {
    let database = Database::with_table();
    let (db, watcher) = (database.pool(1), database.pool(1));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
    let conn = runtime.block_on(db.acquire()).unwrap();
    runtime.block_on(conn.batch_execute("select")).unwrap();
    let (free, freed) = std::sync::mpsc::channel::<()>();
    let (busy, is_busy) = std::sync::mpsc::channel();
    runtime.spawn(async move { (busy.send(()), freed.recv()) });
    is_busy.recv().unwrap();

    let insert = conn.batch_execute("insert into t values (1)");
    assert!(futures_util::FutureExt::now_or_never(insert).is_none());
    let sent = std::time::Instant::now();
    while pinjam::block_on(ids(&watcher)).is_empty() {
        assert!(sent.elapsed() < Duration::from_secs(30));
    }
    drop(free);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_blocking_call_on_the_only_worker_does_not_starve_its_own_connection() {
    let db = Database::new().pool(1);
    pid(&db).await;
    let blocked = tokio::spawn(async move { db.blocking().execute("select", &[]) });
    assert_eq!(blocked.await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn refinery_migrates_through_the_drivers_client() {
    let db = Database::new().pool(1);
    let sql = "create table t (id int); insert into t values (1); set work_mem = '77MB'";
    let runner = Runner::new(&[Migration::unapplied("V1__start", sql).unwrap()]);
    let mut conn = db.acquire().await.unwrap();
    let report = runner.run_async(conn.client_mut()).await.unwrap();
    assert_eq!(report.applied_migrations().len(), 1);
    drop(conn);
    assert_eq!(ids(&db).await, [1]);
    assert_ne!(value::<String>(&db, "show work_mem").await, "77MB");
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn a_detached_connection_outlives_its_pool() {
    let database = Database::new();
    let db = database.pool(1);
    let conn = db.acquire().await.unwrap().detach();
    drop(db);
    assert_eq!(value::<i32>(&conn, "select 1").await, 1);
    drop(conn);
    database.wait_for_sessions("true", 0);
}

#[tokio::test]
async fn a_call_on_a_pool_that_only_changes_the_session_is_refused() -> Result<(), Error> {
    let database = Database::new();
    let db = database.pool(1);
    let kept = builder(database.connector(), 1).no_reset().build().unwrap();
    for (sql, remedy) in [
        ("select pg_try_advisory_lock(1)", "pg_advisory_xact_lock"),
        ("SET search_path = app", "SET LOCAL"),
        ("select set_config('app.id', '7', false)", "SET LOCAL"),
        ("listen news", "`listen`"),
        ("create temp table scratch (id int)", "`acquire`"),
    ] {
        let errors = [
            db.query(sql, &[]).await.unwrap_err(),
            db.batch_execute(sql).await.unwrap_err(),
            db.query_stream(sql, &[]).await.unwrap_err(),
            db.blocking().execute(sql, &[]).unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Refused, "{sql}");
            assert!(error.to_string().contains(remedy), "{error}");
        }
        db.acquire().await?.execute(sql, &[]).await?;
        kept.execute(sql, &[]).await?;
    }
    db.batch_execute("create schema app; set search_path = app; create table t as select 7")
        .await?;
    assert_eq!(value::<i32>(&db, "select * from app.t").await, 7);
    Ok(())
}

#[tokio::test]
async fn a_flood_of_notices_stalls_neither_the_caller_nor_other_connections() {
    const FLOOD: &str = "do $$ begin while clock_timestamp() < now() + interval '20 s' loop \
                         raise notice 'again'; end loop; end $$";
    let database = Database::new();
    let (db, other) = (database.pool(1), database.pool(1));
    let mut times = Vec::new();
    for _ in 0..5 {
        tokio::join!(pid(&db), pid(&other));
        let flood = tokio::time::timeout(Duration::from_millis(500), db.query(FLOOD, &[]));
        let bystander = async {
            for _ in 0..10 {
                tokio::time::sleep(Duration::from_millis(20)).await;
                pid(&other).await;
            }
        };
        times.push(crate::timed(async { tokio::join!(flood, bystander) }).await);
    }
    let total: Duration = times.iter().sum();
    assert!(total < Duration::from_secs(10), "{times:?}");
}
