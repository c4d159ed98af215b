//! An abandoned query is stopped, and its rows go to nobody.

use std::time::Duration;

use pool_mysql::{ErrorKind, MySql, PoolExt, Query};
use testkit::Proxy;
use testkit::mysql::{MySqlServer, url};

use crate::{
    Db, Fixture, abandon, builder, drop_after, session_id, text, until, with_long_timeouts,
};

/// Unlike `SLEEP`, it does not notice a closed socket. It sends nothing for hours.
const SPIN: &str = "SELECT BENCHMARK(100000000000, SLEEP(0.001))";

/// A hundred million rows.
fn flood() -> String {
    let hundred: Vec<String> = (0..100).map(|n| format!("SELECT {n} n")).collect();
    let hundred = hundred.join(" UNION ALL ");
    format!("WITH h AS ({hundred}) SELECT a.n FROM h a, h b, h c, h d")
}

#[tokio::test]
async fn an_abandoned_query_is_stopped_before_its_slot_is_used_again() {
    let fixture = Fixture::new();
    for db in [
        fixture.pool(),
        builder(&fixture.url()).no_reset().build().unwrap(),
    ] {
        abandon(db.execute(SPIN, ()), || fixture.running(SPIN) == 1).await;
        assert_eq!(text(&db, "2").await, "2");
        assert_eq!(fixture.running(SPIN), 0);

        let conn = db.acquire().await.unwrap();
        abandon(conn.batch_execute(SPIN), || fixture.running(SPIN) == 1).await;
        drop(conn);
        assert_eq!(text(&db, "3").await, "3");
        assert_eq!(fixture.running(SPIN), 0);
    }
}

#[tokio::test]
async fn a_write_that_waits_for_a_lock_never_happens_once_abandoned() {
    let fixture = Fixture::new();
    let (holder, db) = (fixture.pool(), fixture.pool());
    let lock = holder.begin().await.unwrap();
    lock.execute("UPDATE t SET n = 1", ()).await.unwrap();
    let call = db.execute("DELETE FROM t", ());
    abandon(call, || fixture.running("DELETE") == 1).await;
    session_id(&db).await;
    lock.commit().await.unwrap();
    assert_eq!(fixture.sql("SELECT COUNT(*) FROM t FOR UPDATE"), "2");
}

#[tokio::test]
async fn a_huge_result_that_is_dropped_halfway_is_not_read_to_its_end() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).reset_timeout(crate::TEST_TIMEOUT * 9);
    let db = db.build().unwrap();
    let mut rows = db.query_stream::<u8>(&flood(), ()).await.unwrap();
    assert!(rows.next().await.unwrap().is_ok());
    drop(rows);
    assert_eq!(text(&db, "2").await, "2");
    assert_eq!(fixture.running("WITH"), 0);

    abandon(db.execute(&flood(), ()), || fixture.running("WITH") == 1).await;
    assert_eq!(text(&db, "3").await, "3");
    assert_eq!(fixture.running("WITH"), 0);
}

#[tokio::test]
async fn a_loan_goes_on_in_step_after_a_dropped_call() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let conn = db.acquire().await.unwrap();
    let id = session_id(&conn).await;
    for polls in 1..=3 {
        let sql = format!("SELECT {polls}, SLEEP(0.05)");
        drop_after(polls, conn.execute(&sql, ())).await;
        assert_eq!(session_id(&conn).await, id);
    }
}

#[tokio::test]
async fn after_an_abandoned_write_a_transaction_ends_at_once_and_keeps_nothing() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    for commits in [false, true] {
        let transaction = db.begin().await.unwrap();
        let sql = format!("INSERT INTO t (n) {SPIN}");
        abandon(transaction.execute(&sql, ()), || {
            fixture.running("INSERT") == 1
        })
        .await;
        match commits {
            true => assert_eq!(
                transaction.commit().await.unwrap_err().kind(),
                ErrorKind::Refused
            ),
            false => transaction.rollback().await.unwrap(),
        }
        assert_eq!(text(&db, "SELECT COUNT(*) FROM t").await, "2");
        assert_eq!(fixture.running("INSERT"), 0);
    }
}

#[tokio::test]
async fn a_users_reset_hook_runs_only_once_the_borrowers_work_has_ended() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).reset_timeout(crate::TEST_TIMEOUT * 9);
    let db = db.reset_async(async |conn| conn.batch_execute("INSERT INTO t (n) VALUES (1)").await);
    let db = db.build().unwrap();
    let conn = db.acquire().await.unwrap();
    conn.batch_execute("BEGIN; DELETE FROM t").await.unwrap();
    drop(conn);
    let conn = db.acquire().await.unwrap();
    assert_eq!(fixture.ids(), "1,2,3");
    abandon(conn.execute(SPIN, ()), || fixture.running(SPIN) == 1).await;
    drop(conn);
    let _next = db.acquire().await.unwrap();
    assert_eq!(fixture.running(SPIN), 0);
}

#[tokio::test]
async fn an_abandoned_commit_is_never_stopped() {
    let fixture = Fixture::new();
    let proxy = Proxy::start(fixture.server.port());
    let db = builder(&url(proxy.port(), &fixture.database));
    let db = db.reset_timeout(crate::TEST_TIMEOUT).build().unwrap();
    let id = session_id(&db).await;
    let transaction = db.begin().await.unwrap();
    let inserted = transaction.execute("INSERT INTO t (id) VALUES (3)", ());
    inserted.await.unwrap();
    proxy.set_delay(Duration::from_millis(300));
    assert!(!drop_after(1, transaction.commit()).await);
    assert_eq!(session_id(&db).await, id);
    assert_eq!(fixture.ids(), "1,2,3");
}

#[tokio::test]
async fn the_same_id_on_another_server_is_not_killed() {
    let (old, new) = (MySqlServer::start(), MySqlServer::start());
    let proxy = Proxy::start(old.port());
    let db = builder(&url(proxy.port(), "app")).build().unwrap();
    // Both have numbered as many sessions so far.
    let bystander = builder(&new.url()).build().unwrap();
    let (conn, bystander) = (
        db.acquire().await.unwrap(),
        bystander.acquire().await.unwrap(),
    );
    let id = session_id(&conn).await;
    assert_eq!(session_id(&bystander).await, id);

    proxy.redirect(new.port());
    assert!(!drop_after(1, conn.batch_execute(SPIN)).await);
    drop(conn);
    assert_eq!(text(&db, "@@port").await, new.port().to_string());
    assert_eq!(session_id(&bystander).await, id);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn stopping_queries_takes_one_session_beyond_the_pools_size() {
    let server = MySqlServer::shared();
    server.create_user("impatient", "pw");
    let mysql: MySql = server.url().parse().unwrap();
    let db = with_long_timeouts(mysql.user("impatient").password("pw")).max_size(4);
    let db = db.reset_timeout(crate::TEST_TIMEOUT).build().unwrap();
    let count = |condition: &str| -> usize {
        let sessions = "information_schema.PROCESSLIST WHERE USER = 'impatient'";
        let sql = format!("SELECT COUNT(*) FROM {sessions} AND {condition}");
        server.sql(&sql).parse().unwrap()
    };
    let callers: Vec<_> = (0..8)
        .map(|_| tokio::spawn(give_up_often(db.clone())))
        .collect();
    let mut peak = 0;
    until("the callers are done", || {
        // One that has said goodbye may be listed for a moment longer.
        peak = peak.max(count("COMMAND NOT IN ('Quit', 'Killed')"));
        callers.iter().all(|caller| caller.is_finished())
    })
    .await;
    assert!((2..=5).contains(&peak), "{peak}");
    db.close(crate::TEST_TIMEOUT).await.unwrap();
    assert_eq!(count("INFO IS NOT NULL"), 0);
}

async fn give_up_often(db: Db) {
    for _ in 0..4 {
        let conn = db.acquire().await.unwrap();
        drop_after(1, conn.batch_execute(SPIN)).await;
    }
}
