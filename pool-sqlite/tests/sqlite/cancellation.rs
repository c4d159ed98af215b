//! A dropped call stops, and leaves nothing behind.

use std::sync::mpsc;
use std::time::Duration;

use futures_lite::future::{or, poll_once};
use pinjam::TimeLimit;
use pinjam::prelude::*;
use pinjam::sqlite::{Error, ErrorKind, Query, Session};
use rusqlite::functions::FunctionFlags;
use tokio::sync::Notify;

use crate::{ENDLESS, File, items, number};

/// Runs `work`, and drops the call once it says that it has started. The tests have one thread, so
/// this also shows that the call does not hold up the executor.
async fn cancel(
    db: &impl Query,
    work: impl FnOnce(&mut Session, Started) -> Result<(), Error> + Send + 'static,
) {
    let started = Started::default();
    let theirs = started.clone();
    let call = async { panic!("it ended: {:?}", db.run(|conn| work(conn, theirs)).await) };
    or(call, started.notified()).await;
}

type Started = std::sync::Arc<Notify>;

/// Runs a statement in which `started()` does as it says.
fn run_announcing(conn: &Session, started: Started, sql: &str) -> Result<(), Error> {
    conn.create_scalar_function("started", 0, FunctionFlags::SQLITE_UTF8, move |_| {
        started.notify_one();
        Ok(0)
    })?;
    conn.batch_execute(sql)
}

#[tokio::test]
async fn a_cancelled_statement_is_interrupted_and_the_next_one_is_not() -> Result<(), Error> {
    let file = File::new();
    let db = file.builder().max_size(1).no_reset().build().unwrap();
    let sql = format!("{ENDLESS} select sum(started()) from r");
    cancel(&db, move |conn, started| {
        run_announcing(conn, started, &sql)
    })
    .await;
    let long = format!("{ENDLESS} select count(*) from (select n from r limit 50000)");
    assert_eq!((number(&db, &long), db.stats().created), (50_000, 1));
    Ok(())
}

#[tokio::test]
async fn a_call_cancelled_between_statements_gets_no_further() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let (go, gone) = mpsc::channel::<()>();
    cancel(&db, move |conn, started| {
        started.notify_one();
        gone.recv().unwrap_err();
        let _ = conn.execute("insert into items values (1)", ());
        Ok(conn.execute_batch(&format!("{ENDLESS} select count(*) from r"))?)
    })
    .await;
    assert!(db.try_acquire().is_err(), "a connection in use is not lent");
    drop(go);
    assert_eq!(items(&db), [0; 0]);
    Ok(())
}

#[tokio::test]
async fn what_a_cancelled_call_changed_does_not_reach_the_next_borrower() {
    let file = File::new();
    let db = file.pool(1);
    let (go, gone) = mpsc::channel::<()>();
    cancel(&db, move |conn, started| {
        conn.batch_execute("create temp table t (n)")?;
        started.notify_one();
        gone.recv().map_err(Error::other)
    })
    .await;
    drop(go);
    assert_eq!(number(&db, "select count(*) from sqlite_temp_master"), 0);
}

#[tokio::test]
async fn a_cancelled_write_ends_its_transaction_for_good() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let tx = db.begin().await?;
    tx.execute("insert into items values (-1)", ()).await?;
    let sql = format!("{ENDLESS} insert into items select n from r where started()");
    cancel(&tx, move |conn, started| {
        run_announcing(conn, started, &sql)
    })
    .await;
    let next = tx.execute("insert into items values (-2)", ()).await;
    assert_eq!(next.unwrap_err().kind(), ErrorKind::RolledBack);
    tx.rollback().await?;
    assert_eq!(items(&db), [0; 0]);
    Ok(())
}

#[tokio::test]
async fn a_call_that_waits_for_a_lock_gives_up_when_cancelled() -> Result<(), Error> {
    let file = File::new();
    let db = file
        .builder()
        .acquire_timeout(TimeLimit::Never)
        .build()
        .unwrap();
    let conn = db.acquire().await?;
    // Late enough that the statement is waiting, though the outcome is the same if it is not.
    let cancel_late = async || {
        let call = conn.execute("insert into items values (1)", ());
        tokio::time::timeout(Duration::from_millis(100), call)
            .await
            .unwrap_err();
        conn.batch_execute("select 1").await
    };
    let ours = db.begin().await?;
    cancel_late().await?;
    ours.rollback().await?;

    let outsider = file.outsider();
    outsider.execute_batch("begin immediate")?;
    cancel_late().await?;
    drop(outsider);
    assert_eq!(items(&db), [0; 0]);
    Ok(())
}

#[tokio::test]
async fn a_transaction_dropped_at_any_point_is_whole_or_absent() -> Result<(), Error> {
    let file = File::new();
    let db = crate::Db::builder(file.sqlite().pragma("synchronous", "off"))
        .max_size(1)
        .build()
        .unwrap();
    let mut random = fastrand::Rng::with_seed(6);
    for n in 1..1000 {
        let transfer = async {
            let mut conn;
            let tx = if n % 2 == 0 {
                db.begin().await?
            } else {
                conn = db.acquire().await?;
                conn.transaction().await?
            };
            tx.execute("insert into items values (?)", [n]).await?;
            tx.execute("insert into items values (?)", [-n]).await?;
            tx.commit().await
        };
        let mut transfer = Box::pin(transfer);
        for _ in 0..random.u32(1..12) {
            if let Some(result) = poll_once(&mut transfer).await {
                result?;
                break;
            }
            std::thread::sleep(Duration::from_micros(random.u64(0..40)));
        }
        drop(transfer);
        assert!(db.run(|conn| Ok(conn.is_autocommit())).await?);
    }
    assert_eq!(items(&db).iter().sum::<i64>(), 0);
    let stats = db.stats();
    assert_eq!((stats.created, stats.in_use), (1, 0));
    Ok(())
}

#[derive(Pool)]
#[pool(blocking, max_size = 1, setup = set_commit_hook)]
struct Hooked {
    #[pool(connector)]
    file: pinjam::sqlite::Sqlite,
}

fn set_commit_hook(conn: &mut pinjam::sqlite::Connection) -> Result<(), Error> {
    (conn.blocking()).run(|conn| Ok(conn.driver_mut().commit_hook(Some(|| false))?))
}

#[tokio::test]
async fn a_cancelled_closure_that_ignores_errors_commits_nothing() {
    async fn check(db: &impl Query) {
        let (go, gone) = mpsc::channel::<()>();
        cancel(db, move |conn, started| {
            let tx = conn.transaction()?;
            let mut insert = tx.prepare("insert into items values (?)")?;
            let endless = format!("{ENDLESS} insert into items select -n from r");
            insert.execute([0])?;
            started.notify_one();
            gone.recv().unwrap_err();
            // SQLite rolls the transaction back when it interrupts this.
            let _ = tx.prepare(&endless).and_then(|mut it| it.execute(()));
            (1..500).for_each(|n| _ = insert.execute([n]));
            drop(insert);
            tx.commit()
        })
        .await;
        drop(go);
        assert_eq!(items(db), [0; 0]);
    }
    let file = File::new();
    check(&file.pool(1)).await;
    check(
        &HookedPool::new(Hooked {
            file: file.sqlite(),
        })
        .unwrap(),
    )
    .await;
}

#[tokio::test]
async fn a_transaction_does_not_commit_half_of_a_cancelled_call() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    for first_half in ["insert into items values (1)", "drop table items"] {
        let tx = db.begin().await?;
        let (go, gone) = mpsc::channel::<()>();
        cancel(&tx, move |conn, started| {
            conn.execute(first_half, ())?;
            started.notify_one();
            gone.recv().unwrap_err();
            conn.execute("update counter set n = 1", ()).map(drop)
        })
        .await;
        drop(go);
        assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
    }
    assert_eq!(items(&db), [0; 0]);
    Ok(())
}

#[tokio::test]
async fn a_write_whose_result_was_never_read_is_not_committed() -> Result<(), Error> {
    const INSERT: &str = "insert into items values (1) returning n";
    let file = File::new();
    let db = file.pool(1);
    for is_closure in [true, false] {
        let tx = db.begin().await?;
        let (go, gone) = mpsc::channel::<()>();
        let wait = move || _ = gone.recv();
        let mut call = match is_closure {
            true => tx.run(move |conn| conn.batch_execute(INSERT).map(|()| wait())),
            false => tx.query_one(INSERT, (), move |_| Ok(()).map(|()| wait())),
        };
        assert!(poll_once(&mut call).await.is_none());
        drop(go);
        assert_eq!(items(&tx), [1]);
        drop(call);
        assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
        assert_eq!(items(&db), [0; 0]);
    }
    Ok(())
}
