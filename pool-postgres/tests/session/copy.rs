//! COPY and row streams.

use std::time::Duration;

use futures_util::TryStreamExt;
use pinjam::postgres::PoolExt as _;
use pinjam::postgres::{Error, ErrorKind, Query, SqlState};

use crate::{Database, ids, value};

const COPY: &str = "copy t from stdin";

/// Each way in which a COPY can fail, with a query after it that must get its own reply.
pub async fn fail_in_every_way(db: &impl Query) -> Result<(), Error> {
    db.batch_execute(
        "create view v as select 1; create table u (id int unique initially deferred)",
    )
    .await?;
    for (sql, data) in [
        ("copy missing from stdin", ""),
        ("copy t (missing) from stdin", ""),
        ("copy v from stdin", "1\n"),
        ("select 111", ""),
        (COPY, "one\n"),
        ("copy u from stdin", "1\n1\n"),
    ] {
        let copy = async {
            let mut copy = db.copy_in(sql).await?;
            copy.send(data).await?;
            copy.finish().await
        };
        copy.await.expect_err(sql);
        assert_eq!(value::<i32>(db, "select 222").await, 222, "{sql}");
    }
    db.copy_in(COPY).await?.send("1\n").await?;
    assert_eq!(ids(db).await, [0; 0]);
    Ok(())
}

#[tokio::test]
async fn a_failed_copy_shifts_no_reply() -> Result<(), Error> {
    fail_in_every_way(&Database::with_table().pool(1)).await?;
    fail_in_every_way(&Database::with_table().pool(1).acquire().await?).await
}

#[tokio::test]
async fn data_goes_in_and_comes_out() -> Result<(), Error> {
    let db = Database::with_table().pool(1);
    let lines: String = (0..100_000).map(|id| format!("{id}\n")).collect();
    let mut copy = db.copy_in(COPY).await?;
    for piece in lines.as_bytes().chunks(1_001) {
        copy.send(piece.to_vec()).await?;
    }
    assert_eq!(copy.finish().await?, 100_000);
    let out: Vec<_> = db.copy_out("copy t to stdout").await?.try_collect().await?;
    assert_eq!(out.concat(), lines.as_bytes());
    assert_eq!(db.stats().created, 1);
    Ok(())
}

#[tokio::test]
async fn a_copy_out_whose_commit_fails_is_an_error() -> Result<(), Error> {
    let db = Database::new().pool(1);
    db.batch_execute("create table u (id int unique initially deferred)")
        .await?;
    let out = db.copy_out("copy (insert into u values (1), (1) returning id) to stdout");
    let error = out.await?.try_collect::<Vec<_>>().await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION));
    Ok(())
}

#[tokio::test]
async fn a_copy_sent_as_a_plain_statement_fails_and_harms_nobody() {
    let db = Database::with_table().pool(1);
    db.execute(COPY, &[]).await.unwrap_err();
    db.batch_execute(COPY).await.unwrap_err();
    assert_eq!(value::<i32>(&db, "select 222").await, 222);
}

#[tokio::test]
async fn a_stream_returns_its_loan_at_its_end_and_keeps_other_calls_off_until_then()
-> Result<(), Error> {
    const SERIES: &str = "select generate_series(1, $1::int)";
    let db = Database::new().pool(1);
    let mut rows = db.query_stream(SERIES, &[&1]).await?;
    assert!(rows.next().await.is_some() && rows.next().await.is_none());

    let conn = db.acquire().await?;
    let many = conn.query_stream(SERIES, &[&100_000]).await?;
    assert_eq!(
        conn.execute("select", &[]).await.unwrap_err().kind(),
        ErrorKind::Refused
    );
    drop(many);
    assert_eq!(value::<i32>(&conn, "select 222").await, 222);
    Ok(())
}

#[tokio::test]
async fn a_stream_of_the_drivers_that_outlives_its_loan_blocks_nobody() -> Result<(), Error> {
    let db = Database::with_table().pool(1);
    let conn = db.acquire().await?;
    let huge = "select generate_series(1, 1000000000)";
    let _rows = conn.client().query_raw(huge, [0; 0]).await?;
    drop(conn);
    let conn = db.acquire().await?;
    let _sink = conn.client().copy_in::<_, &[u8]>(COPY).await?;
    drop(conn);
    assert_eq!(value::<i32>(&db, "select 222").await, 222);
    Ok(())
}

#[tokio::test]
async fn a_copy_may_wait_for_a_lock_for_longer_than_the_tcp_user_timeout() -> Result<(), Error> {
    let database = Database::new();
    database.sql("create table t (id int primary key, padding text)");
    let db = database.pool(2);
    let blocker = db.begin().await?;
    blocker.execute("insert into t values (0)", &[]).await?;
    let copy = async {
        let mut copy = db.copy_in(COPY).await?;
        for id in 0..3_000 {
            copy.send(format!("{id}\t{}\n", "x".repeat(10_000))).await?;
        }
        copy.finish().await
    };
    let release = async {
        tokio::time::sleep(Duration::from_secs(40)).await;
        blocker.rollback().await
    };
    assert_eq!(tokio::try_join!(copy, release)?.0, 3_000);
    Ok(())
}
