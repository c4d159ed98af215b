//! Transactions and savepoints.

use pinjam::postgres::{Error, ErrorKind, Isolation, Modes, SqlState};
use pinjam::prelude::*;

use crate::{Database, ids, poll_times, text, value};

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
