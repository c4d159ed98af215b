//! Transactions that retry, and transactions that nest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pinjam::prelude::*;
use pinjam::sqlite::{Error, ErrorKind, Modes, Query, Session};

use crate::{File, items, number};

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transactions_run_once_each_and_lose_no_update() -> Result<(), Error> {
    let file = File::new();
    let (db, runs) = (file.pool(4), Arc::new(AtomicU32::new(0)));
    let increment = |_| {
        let (db, runs) = (db.clone(), Arc::clone(&runs));
        tokio::spawn(async move {
            db.transact(async |tx| {
                runs.fetch_add(1, Relaxed);
                let n: i64 = tx
                    .query_one("select n from counter", (), |row| row.get(0))
                    .await?;
                tx.execute("update counter set n = ?", [n + 1]).await
            })
            .await
        })
    };
    for task in Vec::from_iter((0..32).map(increment)) {
        task.await.unwrap()?;
    }
    assert_eq!(
        (number(&db, "select n from counter"), runs.load(Relaxed)),
        (32, 32)
    );
    Ok(())
}

#[test]
fn a_write_on_a_stale_snapshot_is_run_again_and_other_errors_are_not() -> Result<(), Error> {
    let file = File::new();
    let (db, mut runs) = (file.pool(1), 0);
    // Only the driver's own methods can write in a transaction that began as a reader.
    db.blocking()
        .transact_with(Modes::new().read_only(), |tx| {
            runs += 1;
            let seen = number(tx.get_ref(), "select n from counter");
            if runs == 1 {
                file.outsider().execute("update counter set n = 10", ())?;
            }
            let update = format!("update counter set n = {seen} + 1");
            tx.run(|conn: &mut Session| Ok(conn.execute_batch(&update)?))
        })?;
    assert_eq!((number(&db, "select n from counter"), runs), (11, 2));

    let failed = db.blocking().transact(|tx| {
        runs += 1;
        tx.execute("insert into items values (1)", ())?;
        tx.execute("insert into items values (1)", ())
    });
    assert_eq!((failed.unwrap_err().kind(), runs), (ErrorKind::Server, 3));
    assert_eq!(items(&db), [0; 0]);
    Ok(())
}

#[tokio::test]
async fn code_that_opens_a_transaction_also_runs_inside_one() -> Result<(), Error> {
    async fn add_pair(db: &impl Query, first: i64, second: i64) -> Result<(), Error> {
        let tx = db.transaction().await?;
        tx.execute("insert into items values (?)", [first]).await?;
        tx.execute("insert into items values (?)", [second]).await?;
        tx.commit().await
    }
    let file = File::new();
    let db = file.pool(1);
    add_pair(&db, 1, 2).await?;

    let outer = Arc::new(db.begin().await?);
    add_pair(&outer, 3, 1).await.unwrap_err();
    add_pair(&outer, 4, 5).await?;
    assert_eq!(items(&outer), [1, 2, 4, 5]);

    let child = outer.transaction().await?;
    let on_parent = outer.execute("delete from items", ()).await;
    assert_eq!(on_parent.unwrap_err().kind(), ErrorKind::Refused);
    drop(child);
    drop(outer);
    assert_eq!(items(&db), [1, 2]);
    Ok(())
}

#[tokio::test]
async fn generic_code_that_borrows_its_arguments_can_transact_in_a_spawned_task() {
    async fn add_all(db: &impl Query, numbers: &[i64]) -> Result<(), Error> {
        db.transact(async |tx| {
            for &n in numbers {
                tx.execute("insert into items values (?)", [n]).await?;
            }
            Ok(())
        })
        .await
    }
    let file = File::new();
    let (db, numbers) = (file.pool(1), vec![1, 2]);
    let task = async move { add_all(&db, &numbers).await.map(|()| items(&db)) };
    assert_eq!(tokio::spawn(task).await.unwrap().unwrap(), [1, 2]);
}
