//! A scope's limits, together with the queues for writers.

use std::time::Duration;

use futures_lite::future::poll_once;
use pinjam::prelude::*;
use pinjam::sqlite::{Error, ErrorKind};

use crate::{ENDLESS, File, items};

const BRIEF: Duration = Duration::from_millis(300);

#[tokio::test]
async fn a_timeout_stops_a_statement_of_a_task_or_a_thread() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let request = db.scope().timeout(BRIEF);
    let sql = format!("{ENDLESS} insert into items select n from r");
    for blocking in [true, false] {
        drop(db.acquire().await?);
        let result = match blocking {
            true => request.blocking().execute(&sql, ()),
            false => request.execute(&sql, ()).await,
        };
        assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
    }
    drop(db.acquire().await?);
    let in_transaction = request.blocking().transact(|tx| tx.execute(&sql, ()));
    assert_eq!(in_transaction.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!((items(&db), db.stats().created), (vec![], 1));
    Ok(())
}

#[tokio::test]
async fn a_timeout_bounds_the_wait_to_begin_but_not_the_transaction() -> Result<(), Error> {
    let file = File::new();
    let db = file
        .builder()
        .min_idle(2)
        .acquire_timeout(pinjam::TimeLimit::Never);
    let db = db.build().unwrap();
    db.warm_up().await?;
    let request = db.scope().timeout(BRIEF);

    let mut conn = db.acquire().await?;
    let writing = conn.transaction().await?;
    let error = request.blocking().begin().unwrap_err();
    assert!(error.to_string().contains("the write lock"), "{error}");
    request.begin().await.unwrap_err();
    writing.rollback().await?;

    let tx = request.blocking().begin()?;
    std::thread::sleep(BRIEF * 2);
    tx.execute("insert into items values (1)", ())?;
    tx.commit()
}

#[tokio::test]
async fn a_writer_that_waits_for_its_scope_holds_up_no_other_writer() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(3);
    let reports = db.scope().max_loans(1);
    let report = reports.begin_read().await?;
    let mut waiting = Box::pin(reports.execute("insert into items values (2)", ()));
    assert!(poll_once(&mut waiting).await.is_none());

    db.execute("insert into items values (1)", ()).await?;
    drop(report);
    waiting.await?;
    assert_eq!(items(&db), [1, 2]);
    Ok(())
}

#[test]
fn a_write_that_a_timeout_kept_from_committing_is_no_success() {
    let file = File::new();
    let db = file.pool(1);
    drop(db.pinjam().unwrap());
    let result = db.scope().timeout(BRIEF).blocking().run(|conn| {
        std::thread::sleep(BRIEF);
        let mut insert = conn.prepare("insert into items values (1) returning n")?;
        Ok(insert.query_row((), |_| Ok(()))?)
    });
    assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(items(&db), [0; 0]);
}
