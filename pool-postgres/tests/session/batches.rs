//! Several statements as one transaction.

use std::time::Duration;

use pinjam::postgres::{Error, ErrorKind, SqlState};
use pinjam::prelude::*;

use crate::scopes::every_route;
use crate::{Database, SLEEPING, abandon_when, ids, poll_times, round_trips_when_busy, value};

const INSERT: &str = "insert into t values ($1)";

#[tokio::test(flavor = "multi_thread")]
async fn each_statement_has_its_own_result() -> Result<(), Error> {
    let db = Database::with_table().pool(1);
    let work = async move {
        let values = Vec::from_iter(0..3_000);
        let batch = values
            .iter()
            .fold(db.batch(), |batch, id| batch.add(INSERT, &[id]));
        let large = "select repeat('x', 1000) from t";
        let results = batch
            .add(large, &[])
            .add(large, &[])
            .add("", &[])
            .run()
            .await?;
        assert!(
            results[..3_000]
                .iter()
                .all(|it| it.rows_affected == 1 && it.rows.is_empty())
        );
        assert_eq!(
            Vec::from_iter(results[3_000..].iter().map(|it| it.rows.len())),
            [3_000, 3_000, 0]
        );
        assert!(db.batch().run().await?.is_empty());
        let results = db.blocking().batch().add("delete from t", &[]).run()?;
        assert_eq!(results[0].rows_affected, 3_000);
        Ok(())
    };
    tokio::spawn(work).await.unwrap()
}

#[tokio::test]
async fn a_failure_commits_nothing_and_names_its_statement() -> Result<(), Error> {
    let database = Database::with_table();
    database.sql("create table u (id int unique deferrable initially deferred)");
    let (_bouncer, pools) = every_route(&database);
    let scopes = pools
        .iter()
        .flat_map(|db| [db.scope(), db.scope().setting("app.a", "b")]);
    for scope in scopes {
        let conn = scope.acquire().await?;
        for (sql, index, code) in [
            ("insert into t values (1)", Some(1), Some("23505")),
            ("select from missing", Some(1), Some("42P01")),
            ("select $1::int", Some(1), None),
            ("insert into u values (1), (1)", None, Some("23505")),
            ("do $$ begin commit; end $$", Some(1), Some("2D000")),
            ("vacuum t", Some(1), Some("25001")),
        ] {
            let batch = conn
                .batch()
                .add(INSERT, &[&1])
                .add(sql, &[])
                .add(INSERT, &[&2]);
            let error = batch.run().await.unwrap_err();
            assert_eq!(error.statement_index(), index, "{error}");
            assert_eq!(
                error.to_string().contains("index 1"),
                index.is_some(),
                "{error}"
            );
            assert_eq!(error.code().map(SqlState::code), code, "{error}");
            assert_eq!(ids(&conn).await, [0; 0], "{sql}");
        }
        let batch = conn
            .batch()
            .add("lock t", &[])
            .add(INSERT, &[&1])
            .add("delete from t", &[]);
        assert_eq!(batch.run().await?[2].rows_affected, 1);
    }
    Ok(())
}

#[tokio::test]
async fn transaction_control_and_calls_with_no_lasting_effect_are_refused() {
    let db = Database::with_table().pool(1);
    for sql in [
        "commit",
        "/**/ BEGIN",
        "savepoint a",
        "rollback to a",
        "copy t from stdin",
    ] {
        let error = db
            .batch()
            .add(INSERT, &[&1])
            .add(sql, &[])
            .run()
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.statement_index()),
            (ErrorKind::Refused, Some(1))
        );
    }
    let error = db
        .batch()
        .add("set work_mem = '7MB'", &[])
        .run()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert_eq!(ids(&db).await, [0; 0]);
}

#[tokio::test]
async fn in_a_transaction_a_batch_is_part_of_it() -> Result<(), Error> {
    let db = Database::with_table().pool(1);
    for commits in [false, true] {
        let tx = db.begin().await?;
        tx.batch()
            .add("lock t", &[])
            .add(INSERT, &[&1])
            .run()
            .await?;
        // A value that does not fit is found before anything is sent.
        tx.batch()
            .add(INSERT, &[&9])
            .add(INSERT, &[&"nine"])
            .run()
            .await
            .unwrap_err();
        tx.batch()
            .add(INSERT, &[&2])
            .add(INSERT, &[&3])
            .run()
            .await?;
        match commits {
            true => tx.commit().await?,
            false => tx.rollback().await?,
        }
        assert_eq!(ids(&db).await.len(), if commits { 3 } else { 0 });
    }
    Ok(())
}

#[tokio::test]
async fn a_batch_of_cached_statements_takes_one_round_trip() {
    let (proxy, db) = Database::with_table().proxied(1);
    let batch = async || {
        db.batch()
            .add(INSERT, &[&1])
            .add("delete from t", &[])
            .run()
            .await
            .unwrap();
    };
    let mut counts = Vec::new();
    for _ in 0..50 {
        counts.push(round_trips_when_busy(&proxy, &db, batch).await);
    }
    assert!(
        counts.iter().filter(|&&count| count == 1).count() > 40,
        "{counts:?}"
    );
}

#[tokio::test]
async fn a_batch_follows_a_migration_and_never_runs_twice() -> Result<(), Error> {
    let database = Database::with_table();
    database.sql("create sequence runs");
    let (db, other) = (database.pool(1), database.pool(1));
    let (count, all) = ("select nextval('runs')", "select * from t");
    db.batch()
        .add(all, &[])
        .add(INSERT, &[&1_i32])
        .add(count, &[])
        .run()
        .await?;
    other
        .batch_execute("alter table t alter id type bigint")
        .await?;
    db.batch()
        .add(count, &[])
        .add(INSERT, &[&2_i64])
        .add(all, &[])
        .run()
        .await?;
    other.batch_execute("alter table t add a int").await?;
    db.batch().add(all, &[]).add(count, &[]).run().await?;
    other.batch_execute("alter table t add b int").await?;
    if let Err(error) = db.batch().add(count, &[]).add(all, &[]).run().await {
        assert_eq!(error.code(), Some(&SqlState::FEATURE_NOT_SUPPORTED));
    }
    assert_eq!(value::<i64>(&db, count).await, 5);
    Ok(())
}

#[tokio::test]
async fn an_abandoned_batch_is_stopped_and_rolled_back() {
    let database = Database::with_table();
    let db = database.pool(1);
    let batch = db
        .batch()
        .add(INSERT, &[&1])
        .add("select pg_sleep(600)", &[])
        .run();
    abandon_when(batch, || database.sessions(SLEEPING) == 1).await;
    assert_eq!(ids(&db).await, [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_and_calls_on_one_loan_do_not_mix_whenever_they_are_dropped() {
    let database = Database::with_table();
    let conn = std::sync::Arc::new(database.pool(1).acquire().await.unwrap());
    let caller = |caller: i32| {
        let conn = std::sync::Arc::clone(&conn);
        std::thread::spawn(move || {
            for id in (1..400).map(|turn| turn * 4 + caller) {
                let (other, divisor) = (-id, id / 4 % 3);
                let batch = conn
                    .batch()
                    .add(INSERT, &[&id])
                    .add("select 1 / $1", &[&divisor]);
                let batch = batch.add(INSERT, &[&other]).run();
                match caller {
                    0 => pinjam::block_on(conn.batch_execute("select")).unwrap(),
                    1 => drop(pinjam::block_on(poll_times(1, batch))),
                    _ => assert_eq!(pinjam::block_on(batch).is_ok(), divisor != 0),
                }
            }
        })
    };
    let threads = [0, 1, 2, 3].map(caller);
    while !threads.iter().all(|thread| thread.is_finished()) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
    assert_eq!(value::<i64>(&conn, "select sum(id) from t").await, 0);
    assert!(ids(&conn).await.len() >= 1_000);
}

#[tokio::test]
async fn an_abandoned_batch_is_stopped_although_it_has_returned_rows() {
    let database = Database::with_table();
    let db = database.pool(1);
    let insert = "insert into t select generate_series(1, 2000) returning id";
    let batch = db.batch().add(insert, &[]).add("select pg_sleep(600)", &[]);
    crate::abandon_when(batch.run(), || database.sessions(crate::SLEEPING) == 1).await;
    assert_eq!(ids(&db).await, [0; 0]);
}
