//! Transactions and savepoints.

use std::time::Duration;

use pinjam::postgres::{Error, ErrorKind, Isolation, Modes, SqlState, Transaction};
use pinjam::prelude::*;

use crate::clean::SPOIL_RESET;
use crate::{
    Database, Db, SLEEPING, TEST_TIMEOUT, abandon_when, ids, pid, poll_times,
    round_trips_when_busy, text, value,
};

#[tokio::test]
async fn only_what_is_committed_stays() -> Result<(), Error> {
    let db = Database::with_table().pool(1);
    let tx = db.begin().await?;
    tx.execute("insert into t values (1)", &[]).await?;
    tokio::spawn(tx.commit()).await.unwrap()?;
    db.begin()
        .await?
        .execute("insert into t values (2)", &[])
        .await?;

    let mut conn = db.acquire().await?;
    conn.transaction()
        .await?
        .execute("insert into t values (3)", &[])
        .await?;
    let tx = conn.transaction().await?;
    tx.execute("insert into t values (4)", &[]).await?;
    tx.rollback().await?;
    assert_eq!(ids(&conn).await, [1]);
    drop(conn);
    assert_eq!(
        (db.stats().returned_in_transaction, db.stats().created),
        (0, 1)
    );
    Ok(())
}

/// Queues for the pool's one connection behind a loan that runs `sql`.
async fn begin_behind(db: &Db, sql: &str) -> Transaction<'static> {
    let conn = db.acquire().await.unwrap();
    let earlier = async move { conn.batch_execute(sql).await.unwrap() };
    tokio::join!(db.begin(), earlier).0.unwrap()
}

#[tokio::test]
async fn a_begin_that_had_to_queue_takes_no_round_trip() {
    let (proxy, db) = Database::new().proxied(1);
    let transaction = async || {
        let tx = begin_behind(&db, "select").await;
        pid(&tx).await;
        tx.commit().await.unwrap();
    };
    // It takes one until the pool has learned that the connection is busy.
    let mut counts = Vec::new();
    for _ in 0..50 {
        counts.push(round_trips_when_busy(&proxy, &db, transaction).await);
    }
    assert_eq!(counts.iter().min(), Some(&3), "the earlier loan's, and two");
}

#[tokio::test]
async fn no_begin_takes_a_round_trip() -> Result<(), Error> {
    let (proxy, db) = Database::new().proxied(1);
    drop(db.acquire().await?);
    // Nothing can be answered from here on.
    proxy.black_hole();
    let begin = db.begin_with(Isolation::Serializable);
    let _tx = tokio::time::timeout(crate::TEST_TIMEOUT, begin)
        .await
        .expect("it waits for nothing")?;
    assert_eq!(db.stats().created, 1);
    Ok(())
}

#[tokio::test]
async fn a_transaction_moves_with_its_modes_and_scope_if_its_connection_proves_dead() {
    const STATE: &str = "select current_setting('transaction_isolation') || current_user";
    let database = Database::with_table();
    let db = database.pool(1);
    let scope = db.scope().max_loans(1).role("pg_write_all_data");
    for way in 0..3 {
        let first = pid(&db).await;
        let mut tx = scope.begin_with(Isolation::Serializable).await.unwrap();
        database.sql(crate::faults::TERMINATE);
        // On this runtime, the connection's task may not yet have seen the server's last message.
        let insert = format!("insert into t values ({way})");
        match way {
            0 => tx.batch_execute(&insert).await.unwrap(),
            1 => drop(tx.execute(&insert, &[]).await.unwrap()),
            _ => drop(tx.savepoint().await.unwrap()),
        }
        assert_eq!(text(&tx, STATE).await, "serializablepg_write_all_data");
        assert_ne!(pid(&tx).await, first);
        match way {
            0 => tx.rollback().await.unwrap(),
            _ => tx.commit().await.unwrap(),
        }
    }
    assert_eq!(ids(&db).await, [1]);
}

#[tokio::test]
async fn a_transaction_moves_off_a_silent_connection_but_not_after_its_first_statement() {
    let database = Database::with_table();
    let (proxy, db) = database.proxied(1);
    let insert = "insert into t values ($1)";
    db.execute(insert, &[&1]).await.unwrap();
    let tx = db.begin().await.unwrap();
    database.wait_for_sessions("query = 'COMMIT'", 1);
    proxy.black_hole();
    tx.execute(insert, &[&2]).await.unwrap();
    proxy.cut();
    tx.execute(insert, &[&3]).await.unwrap_err();
    tx.commit().await.unwrap_err();
    assert_eq!(ids(&db).await, [1]);
}

#[tokio::test]
async fn a_transaction_that_cannot_move_fails_every_call() {
    let database = Database::with_table();
    let db = database.pool(1);
    let tx = db.begin().await.unwrap();
    database.sql(crate::faults::TERMINATE);
    let _ = db.close(Duration::ZERO).await;
    assert_eq!(
        tx.execute("select", &[]).await.unwrap_err().kind(),
        ErrorKind::Pool
    );
    assert!(tx.client().is_closed());
    for error in [
        tx.execute("select", &[]).await.unwrap_err(),
        tx.commit().await.unwrap_err(),
    ] {
        let is_terminated = error.code() == Some(&SqlState::ADMIN_SHUTDOWN);
        assert!(
            is_terminated || error.kind() == ErrorKind::Connection,
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn a_text_commit_as_the_first_statement_ends_the_transaction() {
    let db = Database::with_table().pool(1);
    let tx = db.begin().await.unwrap();
    tx.batch_execute("commit").await.unwrap();
    let error = tx
        .execute("insert into t values (1)", &[])
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TransactionEnded);
}

#[tokio::test]
async fn no_statement_of_a_transaction_runs_outside_it_whenever_its_begin_is_sent() {
    let db = Database::with_table().pool(1);
    for turn in 0..60 {
        pid(&db).await;
        let earlier = match turn % 5 {
            0 => SPOIL_RESET,
            _ => "set work_mem = '77MB'",
        };
        let tx = begin_behind(&db, earlier).await;
        std::thread::sleep(Duration::from_millis(turn % 3 * 8));
        match tx.execute("insert into t values (1)", &[]).await {
            Ok(_) => assert_ne!(text(&tx, "show work_mem").await, "77MB"),
            Err(error) => assert_eq!(
                (earlier, error.kind()),
                (SPOIL_RESET, ErrorKind::Connection)
            ),
        }
    }
    assert_eq!(ids(&db).await, [0; 0]);
}

#[tokio::test]
async fn a_transaction_survives_its_savepoints() -> Result<(), Error> {
    let db = Database::with_table().pool(1);
    let mut tx = db.begin().await?;
    let mut outer = tx.savepoint().await?;
    outer.execute("insert into t values (1)", &[]).await?;
    outer
        .savepoint()
        .await?
        .execute("insert into t values (2)", &[])
        .await?;
    let failed = outer.savepoint().await?;
    failed
        .execute("insert into t values (1)", &[])
        .await
        .unwrap_err();
    failed.commit().await.unwrap_err();
    outer.commit().await?;
    tx.commit().await?;
    assert_eq!(ids(&db).await, [1]);
    Ok(())
}

#[tokio::test]
async fn the_modes_reach_the_server() -> Result<(), Error> {
    let db = Database::new().pool(1);
    let modes = "select concat_ws(' ', current_setting('transaction_isolation'), \
        current_setting('transaction_read_only'), current_setting('transaction_deferrable'))";
    let tx = db.begin_with(Isolation::RepeatableRead).await?;
    assert_eq!(text(&tx, modes).await, "repeatable read off off");
    drop(tx);
    let all = Modes::from(Isolation::Serializable)
        .read_only()
        .deferrable();
    assert_eq!(
        text(&db.begin_with(all).await?, modes).await,
        "serializable on on"
    );
    Ok(())
}

#[tokio::test]
async fn a_commit_that_rolls_back_is_an_error_however_it_is_sent() -> Result<(), Error> {
    let db = Database::new().pool(1);
    for way in 0..3 {
        let tx = db.begin().await?;
        tx.batch_execute("select 1/0").await.unwrap_err();
        let error = match way {
            0 => tx.commit().await.unwrap_err(),
            1 => tx.execute("end", &[]).await.unwrap_err(),
            _ => tx
                .client()
                .batch_execute("commit")
                .await
                .unwrap_err()
                .into(),
        };
        assert_eq!(error.code(), Some(&SqlState::IN_FAILED_SQL_TRANSACTION));
        assert!(error.to_string().contains("rolled back"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_call_on_a_pool_may_not_leave_a_transaction_open() {
    let db = Database::with_table().pool(1);
    let batch = db.batch_execute("begin; insert into t values (1)").await;
    assert_eq!(batch.unwrap_err().kind(), ErrorKind::TransactionLeftOpen);
    let single = db.execute("begin", &[]).await;
    assert_eq!(single.unwrap_err().kind(), ErrorKind::TransactionLeftOpen);
    db.batch_execute("begin; insert into t values (2); commit")
        .await
        .unwrap();
    assert_eq!(ids(&db).await, [2]);
}

#[tokio::test]
async fn a_second_transaction_on_one_connection_is_refused() {
    let db = Database::new().pool(1);
    let mut conn = db.acquire().await.unwrap();
    conn.batch_execute("begin").await.unwrap();
    assert_eq!(
        conn.transaction().await.unwrap_err().kind(),
        ErrorKind::Refused
    );
}

#[tokio::test]
async fn a_begin_dropped_at_any_point_leaves_no_transaction() {
    const OUTSIDE: &str = "select pg_current_xact_id_if_assigned() is null";
    let db = Database::new().pool(1);
    for polls in (1..4).cycle().take(30) {
        poll_times(polls, db.begin()).await;
        let mut conn = db.acquire().await.unwrap();
        poll_times(polls, conn.transaction()).await;
        conn.batch_execute("select pg_current_xact_id()")
            .await
            .unwrap();
        assert!(value::<bool>(&conn, OUTSIDE).await);
    }
}

async fn abandon_insert(database: &Database, tx: &Transaction<'_>, seconds: u32) {
    let insert = format!("insert into t select 9 from pg_sleep({seconds})");
    abandon_when(tx.execute(&insert, &[]), || {
        database.sessions(SLEEPING) == 1
    })
    .await;
}

#[tokio::test]
async fn a_rollback_stops_an_abandoned_statement() -> Result<(), Error> {
    let database = Database::with_table();
    let db = database.pool(1);
    let tx = db.begin().await?;
    abandon_insert(&database, &tx, 600).await;
    let rollback = tokio::time::timeout(TEST_TIMEOUT / 3, tx.rollback()).await;
    rollback.expect("it does not wait for the statement")?;

    let mut tx = db.begin().await?;
    tx.execute("insert into t values (1)", &[]).await?;
    let savepoint = tx.savepoint().await?;
    abandon_insert(&database, &savepoint, 600).await;
    // A thread has no runtime to keep the time.
    let rollback = std::thread::scope(|scope| {
        let thread = scope.spawn(|| pinjam::block_on(savepoint.rollback()));
        thread.join().unwrap()
    });
    rollback?;
    tx.commit().await?;
    assert_eq!(ids(&db).await, [1]);
    Ok(())
}

#[tokio::test]
async fn a_commit_is_refused_after_an_abandoned_statement() -> Result<(), Error> {
    let database = Database::with_table();
    let db = database.pool(1);
    for waits_for_it in [false, true] {
        let mut tx = db.begin().await?;
        tx.execute("insert into t values (1)", &[]).await?;
        abandon_insert(&database, &tx, 2).await;
        if waits_for_it {
            tx.savepoint().await?.rollback().await?;
        }
        let error = tx.commit().await.unwrap_err();
        assert!(error.to_string().contains("abandoned"), "{error}");
        assert_eq!(ids(&db).await, [0; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_that_is_dropped_early_does_not_prevent_the_commit() -> Result<(), Error> {
    let db = Database::with_table().pool(1);
    let tx = db.begin().await?;
    tx.execute("insert into t values (1)", &[]).await?;
    let series = "select generate_series(1, 10000)";
    tx.query_stream(series, &[]).await?.next().await.unwrap()?;
    tx.commit().await?;
    assert_eq!(ids(&db).await, [1]);
    Ok(())
}

#[tokio::test]
async fn a_conflict_is_retried_though_only_the_drivers_client_saw_it() {
    let (db, runs) = (
        Database::new().pool(1),
        std::sync::atomic::AtomicUsize::new(0),
    );
    let work = db.transact(async |tx| {
        if runs.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0 {
            let conflict = "do $$ begin raise serialization_failure; end $$";
            tx.client().batch_execute(conflict).await.unwrap_err();
        }
        tx.execute("select", &[]).await
    });
    assert_eq!(work.await.unwrap(), 1);
    assert_eq!(runs.into_inner(), 2);
}
