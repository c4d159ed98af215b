//! Servers that die, fall silent or are demoted.

use std::process::Command;
use std::time::{Duration, Instant};

use pinjam::postgres::{ErrorKind, Modes, Postgres, SqlState};
use pinjam::prelude::*;
use testkit::postgres::{DATABASE, PostgresServer, url};
use testkit::{Proxy, wait_until};

use crate::{
    Database, Db, SLEEPING, abandon_when, assert_under, builder, fill, ids, pid, timed, value,
};

pub const TERMINATE: &str = "select pg_terminate_backend(pid, 60000) from pg_stat_activity \
    where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()";

#[tokio::test]
async fn no_query_fails_after_a_restart_or_after_terminated_backends() {
    let server = PostgresServer::start();
    let db = builder(server.url().parse().unwrap(), 5).build().unwrap();
    for round in 0..4 {
        fill(&db, 5, "select").await;
        match round {
            0 => server.restart(),
            _ => drop(server.sql(TERMINATE)),
        }
        futures_util::future::join_all((0..20).map(|_| pid(&db))).await;
    }
}

#[tokio::test]
async fn no_call_fails_right_after_a_backend_that_was_just_used_is_terminated() {
    let database = Database::new();
    let (db, admin) = (database.pool(1), database.pool(1));
    let terminate = async || {
        let kill = "select pg_terminate_backend($1)";
        admin.execute(kill, &[&pid(&db).await]).await.unwrap();
    };
    for _ in 0..30 {
        pid(&db).await;
        terminate().await;
        pid(&db.begin().await.unwrap()).await;
        terminate().await;
    }
}

#[tokio::test]
async fn a_statement_that_may_have_run_is_not_sent_again() {
    let database = Database::new();
    database.sql("create sequence runs");
    let (proxy, db) = database.proxied(1);
    let cut = async {
        while database.sessions(SLEEPING) == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        proxy.cut();
    };
    let (result, ()) = tokio::join!(
        db.execute("select nextval('runs'), pg_sleep(600)", &[]),
        cut
    );
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Connection);
    database.wait_for_sessions(SLEEPING, 0);

    let suicide = "select nextval('runs'), pg_terminate_backend(pg_backend_pid())";
    let error = db.execute(suicide, &[]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::ADMIN_SHUTDOWN));
    assert_eq!(error.kind(), ErrorKind::Connection);
    assert_eq!(database.sql("select last_value from runs"), "2");
}

/// Ten idle connections that have each run `select`, and fall silent this long after their resets.
/// With no time, the resets are still held.
async fn silenced(database: &Database, idle: Duration) -> (Proxy, Db) {
    let (proxy, db) = database.proxied(10);
    fill(&db, 10, "select").await;
    if !idle.is_zero() {
        database.wait_for_sessions("query = 'select'", 0);
        tokio::time::sleep(idle).await;
    }
    proxy.black_hole();
    (proxy, db)
}

#[tokio::test]
async fn with_ten_idle_connections_silenced_a_query_succeeds_within_5_s() {
    let after = async |idle, sql| {
        let database = Database::new();
        assert_under(Duration::from_secs(5), async || {
            let (_proxy, db) = silenced(&database, Duration::from_millis(idle)).await;
            timed(async {
                match sql {
                    "begin" => drop(db.begin().await.unwrap()),
                    sql => drop(db.query(sql, &[]).await.unwrap()),
                }
            })
            .await
        })
        .await;
    };
    tokio::join!(
        after(1_200, "select"),
        after(200, "select 'not cached'"),
        after(0, "select 'not cached'"),
        after(200, "begin"),
    );
}

#[tokio::test]
async fn a_cached_statement_sent_into_silence_fails_within_5_s() {
    let database = Database::new();
    assert_under(Duration::from_secs(5), async || {
        let (proxy, db) = database.proxied(1);
        let was_reset = format!("pid = {} and query = 'COMMIT'", pid(&db).await);
        let conn = db.acquire().await.unwrap();
        database.wait_for_sessions(&was_reset, 1);
        proxy.black_hole();
        let start = Instant::now();
        let error = conn
            .query("select pg_backend_pid()", &[])
            .await
            .unwrap_err();
        assert!(error.to_string().contains("fell silent"), "{error}");
        start.elapsed()
    })
    .await;
}

#[tokio::test]
async fn a_slow_statement_is_not_taken_for_silence() {
    let (_proxy, db) = Database::new().proxied(1);
    db.batch_execute("select pg_sleep(2.5)").await.unwrap();
}

#[tokio::test]
async fn capacity_is_back_within_the_clean_up_limit_when_loans_fall_silent() {
    let database = Database::new();
    assert_under(Duration::from_secs(5), async || {
        let (proxy, db) = database.proxied(2);
        let (idle, busy) = (db.begin().await.unwrap(), db.acquire().await.unwrap());
        proxy.black_hole();
        abandon_when(busy.batch_execute("select"), || true).await;
        drop((idle, busy));
        timed(fill(&db, 2, "select")).await
    })
    .await;
}

#[tokio::test]
async fn the_first_refused_write_takes_the_pool_off_a_demoted_server() {
    let old = PostgresServer::start();
    old.sql("create table t (id int)");
    let new = old.standby();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", old.port(), new.port());
    let both = old
        .url()
        .replace(&format!("127.0.0.1:{}", old.port()), &hosts);
    let moving_name = Proxy::start(old.port());
    let urls = [
        both + "?target_session_attrs=read-write",
        url(moving_name.port(), DATABASE),
    ];
    let pools = urls.map(|url| {
        builder(url.parse::<Postgres>().unwrap(), 4)
            .build()
            .unwrap()
    });
    for db in &pools {
        fill(db, 4, "select").await;
    }
    old.set_read_only(true);
    new.promote();
    moving_name.redirect(new.port());

    let insert = "insert into t values (1)";
    let one_shot = pools[0].execute(insert, &[]).await;
    let in_transaction = pools[1].begin().await.unwrap().execute(insert, &[]).await;
    for (db, refused) in pools.iter().zip([one_shot, in_transaction]) {
        assert_eq!(
            refused.unwrap_err().code(),
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION)
        );
        fill(db, 4, insert).await;
    }
    assert_eq!(new.sql("select count(*) from t"), "8");
}

#[tokio::test]
async fn a_connection_that_reached_a_standby_by_mistake_is_dropped_at_its_first_write() {
    let primary = PostgresServer::start();
    primary.sql("create table t (id int)");
    let standby = primary.standby();
    let name = Proxy::start(standby.port());
    let db = builder(url(name.port(), DATABASE).parse().unwrap(), 1)
        .build()
        .unwrap();
    for _ in 0..3 {
        assert!(value::<bool>(&db, "select pg_is_in_recovery()").await);
    }
    assert_eq!(db.stats().created, 1, "the reset works on a standby");
    name.redirect(primary.port());
    db.execute("insert into t values (1)", &[])
        .await
        .unwrap_err();
    db.execute("insert into t values (2)", &[]).await.unwrap();
    assert_eq!(ids(&db).await, [2]);
}

#[tokio::test]
async fn read_only_by_choice_is_no_failover() {
    let database = Database::with_table();
    let insert = "insert into t values (1)";
    let db = database.pool(1);
    let tx = db.begin_with(Modes::new().read_only()).await.unwrap();
    tx.execute(insert, &[]).await.unwrap_err();
    drop(tx);
    let conn = db.acquire().await.unwrap();
    conn.batch_execute("set default_transaction_read_only = on")
        .await
        .unwrap();
    conn.execute(insert, &[]).await.unwrap_err();
    drop(conn);
    db.execute(insert, &[]).await.unwrap();
    assert_eq!(db.stats().created, 1);

    let replica = builder(database.connector(), 1)
        .read_only()
        .build()
        .unwrap();
    replica
        .batch_execute("set default_transaction_read_only = off; select")
        .await
        .unwrap();
    for _ in 0..2 {
        let error = replica.execute("delete from t", &[]).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
    }
    assert_eq!(replica.stats().created, 1);
}

#[tokio::test]
async fn when_close_returns_the_sessions_are_gone() {
    let database = Database::new();
    let (proxy, db) = database.proxied(3);
    fill(&db, 3, "create temp table scratch ()").await;
    db.close(Duration::from_secs(60)).await.unwrap();
    assert_eq!(database.sessions("true"), 0);
    wait_until("the sockets are closed", || proxy.open() == 0);
}

#[tokio::test]
async fn the_error_with_which_the_server_ends_an_idle_session_reaches_the_next_call() {
    let database = Database::new();
    let limit = "set local idle_in_transaction_session_timeout = '10ms'";
    let tx = database.pool(1).begin().await.unwrap();
    tx.batch_execute(limit).await.unwrap();
    database.wait_for_sessions("true", 0);
    let query = tx.execute("select", &[]).await.unwrap_err();
    for error in [query, tx.commit().await.unwrap_err()] {
        let expected = SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT;
        assert_eq!(error.code(), Some(&expected), "{error}");
    }
}

/// The test runs itself again as the client, since it has to stop a whole process.
#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_was_stopped_does_not_take_the_server_for_silent() {
    const URL: &str = "PINJAM_TEST_STOPPED_CLIENT_URL";
    if let Ok(url) = std::env::var(URL) {
        let db = Pool::builder(url.parse::<Postgres>().unwrap());
        let db = db.acquire_timeout(crate::TEST_TIMEOUT).build().unwrap();
        let insert = "insert into log select where not exists (select from stop)";
        let writer = async |_| {
            // The pause lets the reset go alone, so that the next insert has a probe in front.
            while db.execute(insert, &[]).await.unwrap() == 1 {
                tokio::time::sleep(Duration::from_millis(40)).await;
            }
        };
        futures_util::future::join_all((0..8).map(writer)).await;
        return;
    }

    let database = Database::new();
    database.sql("create table log (); create table stop ()");
    let proxy = Proxy::start(PostgresServer::shared().port());
    proxy.set_delay(Duration::from_millis(20));
    let mut client = Command::new(std::env::current_exe().unwrap())
        .arg("a_client_that_was_stopped")
        .env(URL, url(proxy.port(), &database.0))
        .spawn()
        .unwrap();
    let id = client.id();
    let signal = |name: &str| {
        testkit::run(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]));
    };
    for _ in 0..3 {
        database.sql("delete from log");
        wait_until("the client is writing", || {
            database.sql("select count(*) > 50 from log") == "t"
                || client.try_wait().unwrap().is_some()
        });
        assert_eq!(client.try_wait().unwrap(), None, "an insert failed");
        signal("STOP");
        std::thread::sleep(Duration::from_millis(2_500));
        signal("CONT");
    }
    database.sql("insert into stop default values");
    assert!(client.wait().unwrap().success());
}
