//! Abandoned work is stopped, and no cancel strikes another borrower.

use std::time::Duration;

use pinjam::postgres::{Connection, Error, SqlState};
use pinjam::prelude::*;
use testkit::postgres::is_cancel_request;
use testkit::{Arrivals, wait_until};

use crate::{
    Database, SLEEPING, abandon_when, assert_under, count_sessions, ids, pid, poll_times, timed,
    value,
};

const SLEEP: &str = "select pg_sleep(600)";

#[tokio::test]
async fn an_abandoned_query_is_stopped_and_the_next_borrower_served_within_500_ms() {
    let database = Database::new();
    let db = database.pool(1);
    for in_transaction in [false, true] {
        assert_under(Duration::from_millis(500), async || {
            let first = pid(&db).await;
            let sleep = async {
                match in_transaction {
                    true => db.begin().await?.execute(SLEEP, &[]).await,
                    false => db.execute(SLEEP, &[]).await,
                }
            };
            abandon_when(sleep, || database.sessions(SLEEPING) == 1).await;
            let wait = timed(pid(&db)).await;
            database.wait_for_sessions(SLEEPING, 0);
            // A cancel that is seen to strike in time keeps the connection.
            match pid(&db).await == first {
                true => wait,
                false => Duration::MAX,
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_huge_result_dropped_after_one_row_holds_nobody_up() {
    let db = Database::new().pool(1);
    assert_under(Duration::from_secs(1), async || {
        let huge = "select generate_series(1, 1000000000), repeat('x', 200)";
        let mut rows = db.query_stream(huge, &[]).await.unwrap();
        rows.next().await.unwrap().unwrap();
        drop(rows);
        timed(pid(&db)).await
    })
    .await;
}

#[tokio::test]
async fn a_commit_is_never_cancelled() -> Result<(), Error> {
    let database = Database::with_table();
    database.sql(
        "create function slow() returns trigger language plpgsql as \
         $$ begin perform pg_sleep(1); return null; end $$; \
         create constraint trigger slow after insert on t initially deferred \
         for each row execute function slow()",
    );
    let db = database.pool(1);
    let sleeping = || database.sessions(SLEEPING) == 1;
    let tx = db.begin().await?;
    tx.execute("insert into t values (1)", &[]).await?;
    abandon_when(tx.commit(), sleeping).await;

    let conn = db.acquire().await?;
    conn.batch_execute("begin; insert into t values (2)")
        .await?;
    abandon_when(conn.execute("commit", &[]), sleeping).await;
    conn.discard();
    assert_eq!(ids(&db).await, [1, 2]);
    Ok(())
}

#[tokio::test]
async fn a_cancel_that_arrives_late_strikes_nobody() {
    let database = Database::new();
    let (proxy, db) = database.proxied(1);
    let blocker = database.pool(1).acquire().await.unwrap();
    blocker
        .batch_execute("select pg_advisory_lock(1)")
        .await
        .unwrap();
    proxy.hold(is_cancel_request);
    let blocked = db.execute("select pg_advisory_xact_lock(1)", &[]);
    abandon_when(blocked, || {
        database.sessions("wait_event = 'advisory'") == 1
    })
    .await;
    wait_until("the cancel is on its way", || proxy.held() > 0);
    drop(blocker);

    let release = async {
        while database.sessions(SLEEPING) == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        proxy.release();
    };
    let (second, ()) = tokio::join!(db.execute("select pg_sleep(1.5)", &[]), release);
    second.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_never_outnumber_the_pool_while_queries_are_abandoned() {
    // It outlasts the first two cancels, so the connection is closed, and that takes a while.
    const STUBBORN: &str = "do $$ begin for i in 1..2 loop \
        begin perform pg_sleep(600); exception when query_canceled then end; \
        end loop; perform pg_sleep(600); end $$";
    let database = Database::new();
    let (db, watcher) = (database.pool(4), database.pool(1));
    let abandon = async || {
        for _ in 0..2 {
            let conn = db.acquire().await.unwrap();
            let timeout = Duration::from_millis(50);
            let ended = tokio::time::timeout(timeout, conn.batch_execute(STUBBORN)).await;
            assert!(ended.is_err());
        }
    };
    let watch = async {
        loop {
            assert!(value::<i64>(&watcher, &count_sessions("true")).await <= 4);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let load = futures_util::future::join_all((0..6).map(|_| abandon()));
    tokio::select! { _ = load => {}, () = watch => {} }
    db.close(Duration::from_secs(60)).await.unwrap();
    assert!(db.stats().created > 4);
    assert_eq!(database.sessions(SLEEPING), 0);
}

#[tokio::test]
async fn a_handle_cancels_its_own_loan_and_no_later_one() {
    let database = Database::new();
    let db = database.pool(1);
    let old = db.acquire().await.unwrap().cancel_handle();
    let conn = db.acquire().await.unwrap();
    let (own, first) = (conn.cancel_handle(), pid(&conn).await);
    let cancel = async {
        database.wait_for_sessions(SLEEPING, 1);
        old.cancel().await.unwrap();
        assert_eq!(database.sessions(SLEEPING), 1);
        own.cancel().await.unwrap();
    };
    let (slept, ()) = tokio::join!(biased; conn.batch_execute(SLEEP), cancel);
    assert_eq!(slept.unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
    drop(conn);
    assert_ne!(pid(&db).await, first);
}

#[tokio::test]
async fn an_abandoned_do_block_is_stopped_and_keeps_what_it_had_committed() {
    let database = Database::with_table();
    let db = database.pool(1);
    let block = "do $$ begin insert into t values (1); commit; \
                 insert into t values (2); perform pg_sleep(600); end $$";
    abandon_when(db.batch_execute(block), || database.sessions(SLEEPING) == 1).await;
    assert_eq!(ids(&db).await, [1]);
    assert_eq!(database.sessions(SLEEPING), 0);
}

#[tokio::test]
async fn the_slot_is_kept_until_every_abandoned_statement_has_stopped() {
    let database = Database::with_table();
    let db = database.pool(1);
    for discarded in [false, true] {
        let conn = db.acquire().await.unwrap();
        pid(&conn).await;
        for id in 0..20 {
            let insert = format!("insert into t select {id} from pg_sleep(600)");
            poll_times(1, conn.batch_execute(&insert)).await;
        }
        database.wait_for_sessions(SLEEPING, 1);
        match discarded {
            true => conn.discard(),
            false => drop(conn),
        }
        assert_eq!(value::<i64>(&db, &count_sessions("true")).await, 0);
        assert_eq!(database.sessions(SLEEPING), 0);
    }
}

#[tokio::test]
async fn the_slot_is_kept_while_a_cancel_cannot_be_sent() {
    let database = Database::new();
    let (proxy, _) = database.proxied(1);
    let db = crate::builder(database.connector_at(proxy.port()), 1);
    let db = db.build().unwrap();
    abandon_when(db.execute(SLEEP, &[]), || {
        let sleeps = database.sessions(SLEEPING) == 1;
        if sleeps {
            proxy.set_arrivals(Arrivals::Refuse);
        }
        sleeps
    })
    .await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    proxy.set_arrivals(Arrivals::Forward);
    assert_eq!(value::<i64>(&db, &count_sessions("true")).await, 0);
}

#[tokio::test]
async fn abandoned_work_is_stopped_and_rolled_back_before_a_reset_hook_runs() {
    let database = Database::with_table();
    let db = crate::builder(database.connector(), 1)
        .reset_async(async |conn: &mut Connection| {
            let log = "insert into t select coalesce(max(id), 0) + 1 from t";
            conn.batch_execute(log).await
        })
        .build()
        .unwrap();
    for sql in [
        SLEEP,
        "begin; insert into t values (100); select pg_sleep(600)",
    ] {
        let runs_it = format!("{SLEEPING} and query = '{sql}'");
        abandon_when(db.batch_execute(sql), || database.sessions(&runs_it) == 1).await;
    }
    let next = tokio::time::timeout(crate::TEST_TIMEOUT / 3, ids(&db)).await;
    assert_eq!(
        next.expect("the hook does not wait for the statement"),
        [1, 2]
    );
}
