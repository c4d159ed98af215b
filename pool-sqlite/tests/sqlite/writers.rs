//! Writers wait their turn, and readers run beside them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures_lite::future::poll_once;
use metrics_exporter_prometheus::PrometheusBuilder;
use pinjam::prelude::*;
use pinjam::sqlite::{Error, ErrorKind, Session, Sqlite};
use pinjam::{CheckoutFailure, EventKind};

use crate::{Db, File, SCHEMA, items, number};

fn increment(conn: &Session, pause: bool) -> Result<(), Error> {
    let n: i64 = conn.query_one("select n from counter", (), |row| row.get(0))?;
    if pause {
        std::thread::sleep(Duration::from_secs(1));
    }
    conn.execute("update counter set n = ?", [n + 1]).map(drop)
}

/// Each thread mixes every way to begin a transaction, and reads between them.
fn contend(db: &Db, each: i64, long_ones: i64) {
    let transact = |way: i64, pause: bool| match way {
        0 => {
            let tx = db.blocking().begin()?;
            tx.run(|conn| increment(conn, pause))?;
            tx.commit()
        }
        1 => db.blocking().run(|conn| {
            let tx = conn.transaction()?;
            increment(&tx, pause)?;
            tx.commit()
        }),
        _ => db.blocking().run(|conn| {
            let drivers_own = conn.unchecked_transaction()?;
            increment(conn, pause)?;
            Ok(drivers_own.commit()?)
        }),
    };
    std::thread::scope(|scope| {
        for thread in 0..16 {
            scope.spawn(move || {
                for round in 0..each {
                    let pause = thread < long_ones && round == (thread + 1) * each / 5;
                    transact((thread + round) % 3, pause).unwrap();
                    assert!(number(db, "select n from counter") > round);
                }
            });
        }
    });
    assert_eq!(number(db, "select n from counter"), 16 * each);
}

#[test]
fn sixteen_threads_lose_no_update_and_never_find_the_database_locked() {
    let file = File::new();
    contend(&file.builder().build().unwrap(), 625, 4);
}

#[test]
fn the_same_holds_in_memory() {
    let db = Db::builder(Sqlite::memory()).build().unwrap();
    db.blocking().batch_execute(SCHEMA).unwrap();
    contend(&db, 100, 1);
}

#[tokio::test]
async fn writers_go_in_order_and_leave_the_connections_to_readers() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(2);
    let first = db.begin().await?;
    first.execute("insert into items values (0)", ()).await?;
    let mut waiting = Vec::new();
    for n in 1..20 {
        let db = db.clone();
        let mut write =
            Box::pin(async move { db.execute("insert into items values (?)", [n]).await });
        assert!(poll_once(&mut write).await.is_none());
        waiting.push(write);
    }
    let writes: Vec<_> = waiting.into_iter().rev().map(tokio::spawn).collect();

    let reader = db.begin_read().await?;
    assert_eq!(items(&reader), [0; 0]);
    first.commit().await?;
    for write in writes {
        write.await.unwrap()?;
    }
    assert_eq!(
        items(&reader),
        [0; 0],
        "a read transaction keeps its snapshot"
    );
    let refused = reader.execute("delete from items", ()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Refused);
    assert_eq!(items(&db), Vec::from_iter(0..20));
    Ok(())
}

#[test]
fn a_writer_that_waits_too_long_is_told_who_is_writing() -> Result<(), Error> {
    let file = File::new();
    let db = file
        .builder()
        .min_idle(2)
        .acquire_timeout(Duration::from_secs(1))
        .build()
        .unwrap();
    db.warm_up_blocking()?;
    let (_tx, line) = (db.blocking().begin()?, line!());
    for error in [
        db.blocking().execute("delete from items", ()).unwrap_err(),
        db.pinjam()?
            .blocking()
            .execute("delete from items", ())
            .unwrap_err(),
    ] {
        assert_eq!(
            error.as_pool_error().unwrap().kind(),
            pinjam::ErrorKind::TimedOut
        );
        assert!(
            error.to_string().contains(&format!("{}:{line}", file!())),
            "{error}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn all_the_waits_of_one_write_share_one_deadline() -> Result<(), Error> {
    const LIMIT: Duration = Duration::from_secs(3);
    let file = File::new();
    let db = file.builder().acquire_timeout(LIMIT).build().unwrap();
    // First it waits behind another writer, and then for a loan's turn or another process's lock.
    for is_ours in [true, false] {
        let (mut conn, outsider) = (db.acquire().await?, file.outsider());
        let mut _writing = None;
        match is_ours {
            true => _writing = Some(conn.transaction().await?),
            false => outsider.execute_batch("begin immediate")?,
        }
        let started = Instant::now();
        let ahead = tokio::time::timeout(LIMIT * 5 / 6, db.begin());
        let (_, behind) = tokio::join!(biased; ahead, db.begin());
        let waited = started.elapsed();
        assert!(behind.is_err());
        assert!((LIMIT..LIMIT * 5 / 3).contains(&waited), "{waited:?}");
    }
    Ok(())
}

#[test]
fn a_writer_that_gives_up_is_reported_under_the_pools_own_label() -> Result<(), Error> {
    let (file, (report, reports)) = (File::new(), mpsc::channel());
    let builder = file.builder().label("notes").max_waiters(0);
    let builder = builder.on_event(move |event| {
        if let EventKind::CheckoutFailed { reason, .. } = event.kind {
            report.send((event.pool.to_owned(), reason)).unwrap();
        }
    });
    let db = builder.build().unwrap();
    let _writing = db.blocking().begin()?;
    db.blocking().begin().unwrap_err();
    let reason = CheckoutFailure::Error(pinjam::ErrorKind::QueueFull);
    assert_eq!(
        Vec::from_iter(reports.try_iter()),
        [("notes".into(), reason)]
    );
    Ok(())
}

#[test]
fn the_queues_are_no_pools_in_the_metrics() {
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let db = Db::builder(Sqlite::memory()).label("measured").build();
    db.unwrap().blocking().batch_execute(SCHEMA).unwrap();
    let page = recorder.render();
    assert!(
        page.contains("\"measured\"") && !page.contains("measured/"),
        "{page}"
    );
}

#[tokio::test]
async fn waiting_writers_obey_max_waiters_and_fail_when_the_pool_closes() -> Result<(), Error> {
    let file = File::new();
    let db = file.builder().max_waiters(1).build().unwrap();
    let kind = |error: Error| error.as_pool_error().unwrap().kind();
    let _writing = db.begin().await?;
    let mut waiting = Box::pin(db.begin());
    assert!(poll_once(&mut waiting).await.is_none());
    assert_eq!(
        kind(db.begin().await.unwrap_err()),
        pinjam::ErrorKind::QueueFull
    );
    drop(db.close(Duration::from_secs(1)));
    assert_eq!(kind(waiting.await.unwrap_err()), pinjam::ErrorKind::Closed);
    Ok(())
}

#[test]
fn another_process_is_waited_for_up_to_the_deadline() -> Result<(), Error> {
    let file = File::new();
    let db = file
        .builder()
        .acquire_timeout(Duration::from_secs(2))
        .build()
        .unwrap();
    db.warm_up_blocking()?;
    let outsider = file.outsider();
    outsider.execute_batch("begin immediate; insert into items values (1)")?;
    let write = || db.blocking().execute("insert into items values (2)", ());
    assert_eq!(
        write().unwrap_err().code(),
        Some(rusqlite::ErrorCode::DatabaseBusy)
    );

    std::thread::scope(|scope| {
        let waiting = scope.spawn(write);
        crate::wait_until(|| db.stats().in_use == 1);
        outsider.execute_batch("commit")?;
        waiting.join().unwrap()
    })?;
    assert_eq!(items(&db), [1, 2]);
    Ok(())
}
