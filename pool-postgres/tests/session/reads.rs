//! Reads: their isolation, their retries, and how they share a connection.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use pinjam::postgres::{Error, ErrorKind, SqlState};
use pinjam::prelude::*;
use testkit::postgres::{PgBouncer, PostgresServer};

use crate::{Database, Db, SLEEPING, TEST_TIMEOUT, abandon_when, builder, ids, pid, text, value};

const ECHO: &str = "select $1::int";

/// A function that changes the session in every way that a read can.
const CREATE_LEAK: &str = "create function leak() returns text language sql as $$ \
    select concat(set_config('app.leak', 'leak', false), pg_advisory_lock_shared(7, 7), \
    setseed(0.5), set_config('role', 'pg_monitor', false)) $$";

async fn echo(db: &pinjam::Lender<pinjam::postgres::Postgres>, number: i32) {
    let row = db.read().query_one(ECHO, &[&number]).await.unwrap();
    assert_eq!(row.get::<_, i32>(0), number);
}

async fn read_text(db: &Db, sql: &str) -> Result<String, Error> {
    Ok(db.read().query_one(sql, &[]).await?.get(0))
}

/// Makes calls queue for the pool's one connection, in order, and then lets them have it.
async fn queued<F: Future>(db: &Db, calls: F) -> F::Output {
    let loan = db.acquire().await.unwrap();
    let both = async { tokio::join!(biased; calls, async { drop(loan) }).0 };
    let output = tokio::time::timeout(TEST_TIMEOUT, both).await;
    output.expect("the calls end")
}

/// A pool of one connection, and another behind PgBouncer in transaction mode.
fn direct_and_pooled(database: &Database) -> (PgBouncer, [Db; 2]) {
    let bouncer = PgBouncer::start(PostgresServer::shared(), &[]);
    let pooled = builder(database.connector_at(bouncer.port()), 1).build();
    (bouncer, [database.pool(1), pooled.unwrap()])
}

#[tokio::test]
async fn each_call_counts_its_rows() -> Result<(), Error> {
    let db = Database::new().pool(1);
    let (read, sql) = (db.read(), "select generate_series(1, $1::int)");
    assert_eq!(read.query(sql, &[&3]).await?.len(), 3);
    assert_eq!(read.execute(sql, &[&3]).await?, 3);
    assert!(read.query_opt(sql, &[&0]).await?.is_none());
    assert!(read.query_one(sql, &[&0]).await.unwrap_err().is_no_rows());
    let error = read.query_opt(sql, &[&2]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RowCount);
    Ok(())
}

#[test]
fn threads_read_without_a_runtime() {
    let db = Database::new().pool(2);
    std::thread::scope(|scope| {
        for thread in 0..16 {
            let db = &db;
            scope.spawn(move || {
                for number in (0..50).map(|turn| 100 * thread + turn) {
                    let reader = [db.read().blocking(), db.blocking().read()][number as usize % 2];
                    let row = reader.query_one(ECHO, &[&number]).unwrap();
                    assert_eq!(row.get::<_, i32>(0), number);
                }
            });
        }
    });
}

#[tokio::test]
async fn a_read_has_no_effect() -> Result<(), Error> {
    let database = Database::with_table();
    let kept = builder(database.connector(), 1).no_reset().build().unwrap();
    for (db, locks_left) in [(database.pool(1), 0), (kept, 1)] {
        for write in [
            "insert into t values (1)",
            "create table u ()",
            "do $$ begin insert into t values (1); end $$",
        ] {
            let error = db.read().execute(write, &[]).await.unwrap_err();
            assert_eq!(error.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
        }
        for sql in ["commit", "; BEGIN", "prepare p as select", "set role a"] {
            let error = db.read().execute(sql, &[]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Refused, "{sql}");
        }
        let change = "select set_config('work_mem', '77MB', false), pg_advisory_lock(1), 1";
        db.read().execute(change, &[]).await?;
        assert_ne!(text(&db, "show work_mem").await, "77MB");
        let locks = "select count(*) from pg_locks where pid = pg_backend_pid() and objid = 1";
        assert_eq!(value::<i64>(&db, locks).await, locks_left);
        assert_eq!(ids(&db).await, [0; 0]);
        db.execute("delete from t", &[]).await?;
        let stats = db.stats();
        assert_eq!((stats.created, stats.returned_in_transaction), (1, 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_read_leaves_no_transaction_open_on_an_idle_connection() {
    let database = Database::with_table();
    let kept = builder(database.connector(), 1).no_reset().build().unwrap();
    for db in [database.pool(1), kept] {
        db.read().query("table t", &[]).await.unwrap();
        database.sql("set lock_timeout = '30s'; truncate t");
        database.wait_for_sessions("state <> 'idle'", 0);
    }
}

#[tokio::test]
async fn a_read_that_has_run_keeps_no_lock_while_its_caller_is_busy() -> Result<(), Error> {
    let database = Database::with_table();
    let (_bouncer, pools) = crate::scopes::every_route(&database);
    let sql = "select current_setting('app.tenant') from t right join pg_sleep(0.05) on true";
    for db in pools {
        let scope = db.scope().setting("app.tenant", "a");
        let mut reads = [0, 1].map(|_| Box::pin(scope.read().query_one(sql, &[])));
        let loan = db.acquire().await?;
        for read in &mut reads {
            crate::poll_times(1, read).await;
        }
        drop(loan);
        // The second read shares the loan, and keeps it from ending until it is polled again.
        let [first, second] = reads;
        assert_eq!(first.await?.get::<_, &str>(0), "a");
        let migration = "set lock_timeout = '20s'; truncate t";
        database.pool(1).batch_execute(migration).await?;
        assert_eq!(second.await?.get::<_, &str>(0), "a");
    }
    Ok(())
}

#[tokio::test]
async fn reads_that_queue_share_one_round_trip_however_far_the_server_is() {
    let (proxy, db) = Database::new().proxied(1);
    proxy.set_delay(Duration::from_millis(50));
    // A loaded machine can stall a read, so this takes the best of several attempts.
    crate::assert_under(Duration::from_millis(100), async || {
        echo(&db, 0).await;
        let reads = join_all((0..30).map(|number| echo(&db, number)));
        crate::timed(queued(&db, reads)).await
    })
    .await;
    assert_eq!(db.stats().abandoned_waits, 0);
}

#[tokio::test]
async fn no_read_sees_the_state_or_the_error_of_another() {
    const CHANGE: &str = "select leak()";
    const STATE: &str = "select concat(current_setting('app.leak', true), current_user, \
        (select count(*) from pg_locks where pid = pg_backend_pid() and objid = 7))";
    const RANDOM: &str = "select random()::text";
    let database = Database::new();
    database.sql(CREATE_LEAK);
    let (_bouncer, pools) = direct_and_pooled(&database);
    for db in pools {
        let mut draws = Vec::new();
        for _ in 0..5 {
            let sql = [
                CHANGE,
                STATE,
                CHANGE,
                RANDOM,
                "select 1/0",
                STATE,
                "nonsense",
                STATE,
            ];
            let results = queued(&db, join_all(sql.map(|sql| read_text(&db, sql)))).await;
            for (sql, result) in sql.into_iter().zip(results) {
                match sql {
                    STATE => assert_eq!(result.unwrap(), "pinjam0"),
                    RANDOM => draws.push(result.unwrap()),
                    CHANGE => drop(result.unwrap()),
                    _ => assert_eq!(result.unwrap_err().kind(), ErrorKind::Server),
                }
            }
        }
        draws.sort();
        draws.dedup();
        assert_eq!(draws.len(), 5);
    }
}

#[tokio::test]
async fn reads_share_only_with_those_of_an_equal_scope() {
    let (_bouncer, pools) = direct_and_pooled(&Database::new());
    for db in pools {
        let as_tenant = async |number: usize| {
            let tenant = ["", "a", "b"][number % 3];
            let scope = match tenant {
                "" => db.scope(),
                _ => db.scope().setting("app.tenant", tenant),
            };
            let sql = "select coalesce(current_setting('app.tenant', true), '')";
            let row = scope.read().query_one(sql, &[]).await.unwrap();
            assert_eq!(row.get::<_, &str>(0), tenant);
        };
        queued(&db, join_all((0..30).map(as_tenant))).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_under_max_loans_use_no_other_loan() {
    let db = Database::new().pool(2);
    let limited = db.scope().max_loans(1);
    let _permit = limited.acquire().await.unwrap();
    let read = async { limited.read().execute(ECHO, &[&1]).await };
    let others = async {
        for _ in 0..10 {
            queued(&db, join_all((0..5).map(|number| echo(&db, number)))).await;
        }
    };
    tokio::select! {
        biased;
        _ = read => panic!("the scope's only loan is taken"),
        () = others => {}
    }
}

#[tokio::test]
async fn a_read_that_is_stuck_behind_another_moves_to_another_connection() -> Result<(), Error> {
    let database = Database::with_table();
    let db = database.pool(2);
    let other = db.acquire().await?;
    let lock = database.pool(1).begin().await?;
    db.read().query("table t", &[]).await?;
    echo(&db, 0).await;
    lock.batch_execute("lock t").await?;

    // The first read can end only after the second has, so sharing would deadlock.
    let blocked = db.read().query("table t", &[]);
    let behind = async {
        echo(&db, 7).await;
        lock.commit().await
    };
    let free_other = async {
        while database.sessions("wait_event = 'relation'") == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        drop(other);
        Ok(())
    };
    queued(&db, async {
        tokio::try_join!(biased; blocked, behind, free_other)
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_slow_read_is_not_cancelled_when_those_behind_it_leave() {
    let db = Database::new().pool(1);
    let sleep = "select pg_sleep($1)";
    db.read().execute(sleep, &[&0.0]).await.unwrap();
    let slow = async { db.read().execute(sleep, &[&0.5]).await };
    let endless = async { db.read().execute(sleep, &[&600.0]).await };
    let leaves = tokio::time::timeout(Duration::from_millis(5), endless);
    let (slow, left, ()) = queued(&db, async {
        tokio::join!(biased; slow, leaves, echo(&db, 1))
    })
    .await;
    assert_eq!((slow.unwrap(), left.is_err()), (1, true));
}

#[tokio::test]
async fn a_slow_read_does_not_start_again_when_its_task_wakes_for_another_reason() {
    let database = Database::new();
    crate::assert_under(Duration::from_secs(1), async || {
        let (db, sleep) = (database.pool(1), "select pg_sleep($1)");
        db.read().execute(sleep, &[&0.0]).await.unwrap();
        let loan = db.acquire().await.unwrap();
        let mut slow = std::pin::pin!(db.read().execute(sleep, &[&0.6]));
        crate::poll_times(1, &mut slow).await;
        let other = db.clone();
        let behind = tokio::spawn(async move { echo(&other, 1).await });
        tokio::task::yield_now().await;
        drop(loan);
        tokio::task::yield_now().await;
        let wait = crate::timed(async {
            let half_a_second = tokio::time::timeout(Duration::from_millis(500), &mut slow);
            match half_a_second.await {
                Ok(result) => result.unwrap(),
                Err(_) => slow.await.unwrap(),
            }
        })
        .await;
        behind.await.unwrap();
        wait
    })
    .await;
}

#[tokio::test]
async fn an_abandoned_read_is_stopped_and_those_behind_it_succeed() {
    let database = Database::new();
    let db = database.pool(1);
    let sleep = db.read().execute("select pg_sleep(600)", &[]);
    let abandoned = abandon_when(sleep, || database.sessions(SLEEPING) == 1);
    let behind = join_all((0..5).map(|number| echo(&db, number)));
    queued(&db, async { tokio::join!(biased; abandoned, behind) }).await;
    database.wait_for_sessions(SLEEPING, 0);
}

#[tokio::test]
async fn a_read_whose_task_does_not_run_holds_up_no_other() {
    let db = Database::new().pool(2);
    let loans = (db.acquire().await.unwrap(), db.acquire().await.unwrap());
    let mut first = std::pin::pin!(echo(&db, 1));
    let mut neglected = Box::pin(echo(&db, 2));
    crate::poll_times(1, &mut first).await;
    crate::poll_times(1, &mut neglected).await;
    drop(loans);
    tokio::time::timeout(TEST_TIMEOUT, first).await.unwrap();
    neglected.await;
}

#[tokio::test]
async fn a_huge_result_fails_no_other_read() -> Result<(), Error> {
    let db = Database::new().pool(1);
    let counts = [1, 300_000, 2, 100_000, 3];
    let sql = "select generate_series(1, $1::int), repeat('x', 50)";
    let read = async |count: i32| db.read().execute(sql, &[&count]).await;
    let found = queued(&db, try_join_all(counts.map(read))).await?;
    assert_eq!(found, counts.map(|count| count as u64));
    Ok(())
}

#[tokio::test]
async fn a_read_is_retried_when_its_connection_dies() {
    let database = Database::new();
    let (proxy, db) = database.proxied(1);
    let lock = database.pool(1).begin().await.unwrap();
    let take = "select pg_advisory_xact_lock_shared(1)";
    lock.batch_execute("select pg_advisory_xact_lock(1)")
        .await
        .unwrap();
    let cut = async {
        while database.sessions("wait_event = 'advisory'") == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        proxy.cut();
        lock.rollback().await
    };
    tokio::try_join!(db.read().execute(take, &[]), cut).unwrap();
    assert_eq!(db.stats().created, 2);
}

#[tokio::test]
async fn a_read_that_kills_every_connection_fails_alone() {
    let db = Database::new().pool(1);
    let kill = db
        .read()
        .execute("select pg_terminate_backend(pg_backend_pid())", &[]);
    let behind = join_all((0..5).map(|number| echo(&db, number)));
    let (killed, _) = queued(&db, async { tokio::join!(biased; kill, behind) }).await;
    assert_eq!(killed.unwrap_err().code(), Some(&SqlState::ADMIN_SHUTDOWN));
}

#[tokio::test(flavor = "multi_thread")]
async fn endless_reads_starve_no_other_caller() {
    let db = Database::with_table().pool(1);
    let reader = |number| {
        let db = db.clone();
        tokio::spawn(async move {
            loop {
                echo(&db, number).await;
            }
        })
    };
    let readers: Vec<_> = (0..100).map(reader).collect();
    for id in 0..20 {
        let tx = db.begin().await.unwrap();
        tx.execute("insert into t values ($1)", &[&id])
            .await
            .unwrap();
        tx.commit().await.unwrap();
    }
    for reader in readers {
        reader.abort();
        assert!(reader.await.unwrap_err().is_cancelled());
    }
}

#[tokio::test]
async fn a_scopes_timeout_ends_a_read() {
    let database = Database::new();
    let db = database.pool(1);
    pid(&db).await;
    let hurried = db.scope().timeout(Duration::from_millis(500));
    let sleep = hurried.read().execute("select pg_sleep(600)", &[]).await;
    assert_eq!(sleep.unwrap_err().kind(), ErrorKind::TimedOut);
    database.wait_for_sessions(SLEEPING, 0);
}

/// Each read reports its own number and what it finds of other reads' state, and then leaves state
/// of its own. It may also fail, sleep, wait for a lock, kill its backend or be dropped.
#[tokio::test(flavor = "multi_thread")]
async fn random_reads_among_writers_get_their_own_replies_and_see_no_state() {
    const READ: &str = "select $1::int, \
        concat(current_setting('app.leak', true), current_setting('app.tenant', true)), \
        (select count(*) from pg_locks where pid = pg_backend_pid() and classid = 7), \
        1 / ($2::int - 1), case $2 when 2 then pg_sleep(0.02) end, \
        case $2 when 3 then pg_advisory_xact_lock_shared(1) end, \
        case $2 when 4 then pg_terminate_backend(pg_backend_pid()) end, leak()";
    let database = Database::new();
    database.sql(CREATE_LEAK);
    let bouncer = PgBouncer::start(PostgresServer::shared(), &[]);
    for port in [PostgresServer::shared().port(), bouncer.port()] {
        let db = builder(database.connector_at(port), 3).build().unwrap();
        let caller = async |db: Db, seed: u64| {
            let (mut random, start) = (fastrand::Rng::with_seed(seed), Instant::now());
            for _ in 0..100 {
                assert!(start.elapsed() < 3 * TEST_TIMEOUT);
                let (number, fate) = (random.i32(0..i32::MAX), random.i32(0..60));
                let fate = if fate == 4 && random.u8(..8) > 0 {
                    0
                } else {
                    fate
                };
                if fate == 5 {
                    let tx = db.begin().await.unwrap();
                    let hold = "set local app.leak = 'writer'; select pg_advisory_xact_lock(1), pg_sleep(0.02)";
                    tx.batch_execute(hold).await.unwrap();
                    tx.commit().await.unwrap();
                    continue;
                }
                let tenant = ["", "", "a"][random.usize(..3)];
                let scope = match tenant {
                    "" => db.scope(),
                    _ => db.scope().setting("app.tenant", tenant),
                };
                let params: &pinjam::postgres::Params<'_> = &[&number, &fate];
                let polls = if fate > 50 {
                    random.usize(1..4)
                } else {
                    usize::MAX
                };
                let read = crate::poll_times(polls, scope.read().query_one(READ, params));
                match (
                    fate,
                    tokio::time::timeout(TEST_TIMEOUT, read).await.unwrap(),
                ) {
                    (_, None) => {}
                    (1, Some(failed)) => {
                        assert_eq!(
                            failed.unwrap_err().code(),
                            Some(&SqlState::DIVISION_BY_ZERO)
                        );
                    }
                    (4, Some(killed)) => drop(killed.unwrap_err()),
                    (_, Some(row)) => {
                        let row = row.unwrap();
                        let found: (i32, &str, i64) = (row.get(0), row.get(1), row.get(2));
                        assert_eq!(found, (number, tenant, 0));
                    }
                }
            }
        };
        let callers = (0..40).map(|seed| tokio::spawn(caller(db.clone(), seed)));
        try_join_all(callers).await.unwrap();
    }
}

#[tokio::test]
async fn a_reset_hook_runs_outside_the_reads_transaction() {
    let database = Database::with_table();
    let bouncer = PgBouncer::start(PostgresServer::shared(), &[]);
    for port in [PostgresServer::shared().port(), bouncer.port()] {
        database.sql("truncate t");
        let db = builder(database.connector_at(port), 1)
            .reset_async(async |conn: &mut pinjam::postgres::Connection| {
                let log = "insert into t select coalesce(max(id), 0) + 1 from t";
                conn.batch_execute(log).await
            })
            .build()
            .unwrap();
        echo(&db, 1).await;
        read_text(&db, "select (1 / 0)::text").await.unwrap_err();
        assert_eq!((ids(&db).await, db.stats().created), (vec![1, 2], 1));
    }
}

#[tokio::test]
async fn no_shared_read_runs_if_its_scope_failed() {
    let server = PostgresServer::start();
    // A rollback does not take back a count of scans.
    server.sql("create table t (id int)");
    let scan = "select count(*) from t";
    let db = builder(server.url().parse().unwrap(), 1).build().unwrap();
    let failing = db.scope().setting("statement_timeout", "soon");
    db.read().execute(scan, &[]).await.unwrap();
    let reads = join_all((0..4).map(|_| failing.read().execute(scan, &[])));
    assert!(queued(&db, reads).await.iter().all(Result::is_err));
    db.close(TEST_TIMEOUT).await.unwrap();
    testkit::wait_until("the sessions have ended", || {
        server.sql(&crate::count_sessions("true")) == "0"
    });
    let scans = "select seq_scan from pg_stat_user_tables where relname = 't'";
    assert_eq!(server.sql(scans), "1");
}
