//! The query trait, and transactions.

use pinjam::prelude::*;
use pinjam::sqlite::{Error, ErrorKind, Query};
use rusqlite::ErrorCode;

use crate::{File, items, number};

async fn add(db: &impl Query, n: i64) -> Result<u64, Error> {
    db.execute("insert into items values (?)", [n]).await
}

#[tokio::test]
async fn one_function_serves_a_pool_a_loan_and_a_transaction() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let task = async move {
        add(&db, 1).await?;
        let mut conn = db.acquire().await?;
        add(&conn, 2).await?;
        let tx = conn.transaction().await?;
        add(&tx, 3).await?;
        tx.commit().await?;
        drop(conn);
        let tx = db.begin().await?;
        add(&tx, 4).await?;
        tx.commit().await?;
        db.query("select n from items", (), |row| row.get::<_, i64>(0))
            .await
    };
    assert_eq!(tokio::spawn(task).await.unwrap()?, [1, 2, 3, 4]);
    Ok(())
}

#[tokio::test]
async fn rows_are_counted_as_each_call_promises() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    assert_eq!(
        db.execute("insert into items values (1), (2) returning n", ())
            .await?,
        2
    );
    assert_eq!(db.execute("create table more (n)", ()).await?, 0);

    let above = "select n from items where n > ?";
    let get = |row: &rusqlite::Row<'_>| row.get::<_, i64>(0);
    assert_eq!(db.query_one(above, [1], get).await?, 2);
    assert_eq!(db.query_opt(above, [1], get).await?, Some(2));
    assert_eq!(db.query_opt(above, [2], get).await?, None);
    for error in [
        db.query_one(above, [0], get).await.unwrap_err(),
        db.query_one(above, [2], get).await.unwrap_err(),
        db.blocking().query_opt(above, [0], get).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::RowCount);
    }
    assert!(
        db.query_one(above, [2], get)
            .await
            .unwrap_err()
            .is_no_rows()
    );
    assert!(
        !db.query_one(above, [0], get)
            .await
            .unwrap_err()
            .is_no_rows()
    );
    let duplicate = add(&db, 1).await.unwrap_err();
    assert_eq!(duplicate.code(), Some(ErrorCode::ConstraintViolation));
    Ok(())
}

#[test]
fn errors_have_the_kinds_of_every_sql_database_and_print_their_cause_once() {
    let file = File::new();
    let db = file.pool(1);
    let db = db.blocking();
    let get = |row: &rusqlite::Row<'_>| row.get::<_, i64>(0);
    for (result, kind) in [
        (db.query_one("select nonsense", (), get), ErrorKind::Server),
        (
            db.query_one("select 'text'", (), get),
            ErrorKind::Conversion,
        ),
        (db.query_one("select ?", (), get), ErrorKind::Driver),
        (db.run(|_| Err(Error::other("mine"))), ErrorKind::Other),
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(std::error::Error::source(&error).is_none(), "{error}");
    }
}

#[test]
fn a_cached_statement_follows_the_schema() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let width = || {
        db.blocking().query_one("select * from counter", (), |row| {
            Ok(row.as_ref().column_count())
        })
    };
    assert_eq!(width()?, 1);
    file.outsider()
        .execute("alter table counter add column m", ())?;
    assert_eq!(width()?, 2);
    Ok(())
}

#[tokio::test]
async fn only_what_is_committed_at_every_level_is_kept() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let mut tx = db.begin().await?;
    add(&tx, 1).await?;
    let mut dropped = tx.savepoint().await?;
    let inner = dropped.savepoint().await?;
    add(&inner, -1).await?;
    inner.commit().await?;
    drop(dropped);
    let undone = tx.savepoint().await?;
    add(&undone, -2).await?;
    undone.rollback().await?;
    tx.run(|conn| {
        conn.transaction()?
            .execute("insert into items values (-3)", ())?;
        let kept = conn.transaction()?;
        kept.execute("insert into items values (2)", ())?;
        kept.commit()
    })
    .await?;
    tx.commit().await?;

    let mut tx = db.blocking().begin()?;
    tx.savepoint()?
        .execute("insert into items values (-4)", ())?;
    tx.execute("insert into items values (3)", ())?;
    tx.commit()?;

    add(&db.begin().await?, -5).await?;
    db.blocking()
        .begin()?
        .execute("insert into items values (-6)", ())?;
    let mut conn = db.pinjam()?;
    conn.transaction_blocking()?
        .execute("insert into items values (-7)", ())?;
    let refused = (conn.read_transaction_blocking()?).execute("delete from items", ());
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Refused);
    drop(conn);
    assert_eq!(items(&db), [1, 2, 3]);
    let stats = db.stats();
    assert_eq!((stats.returned_in_transaction, stats.created), (0, 1));
    Ok(())
}

#[tokio::test]
async fn a_dropped_transaction_lets_others_write_while_its_loan_is_kept() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(2);
    let mut conn = db.acquire().await?;
    add(&conn.transaction().await?, 1).await?;
    add(&db, 2).await?;
    assert_eq!(items(&conn), [2]);
    Ok(())
}

#[tokio::test]
async fn nothing_more_runs_in_a_transaction_that_sqlite_rolled_back() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let tx = db.begin().await?;
    let next = tx.run(|conn| {
        conn.execute("insert or rollback into items values (1), (1)", ())
            .unwrap_err();
        conn.execute("insert into items values (2)", ())
    });
    assert_eq!(next.await.unwrap_err().kind(), ErrorKind::RolledBack);
    let raw = tx.run(|conn| Ok(conn.execute_batch("insert into items values (3)")?));
    assert_eq!(raw.await.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(items(&db), [0; 0]);
    Ok(())
}

#[tokio::test]
async fn a_commit_that_fails_keeps_nothing() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    db.batch_execute("create table child (n references items (n) deferrable initially deferred)")
        .await?;
    let mut conn = db.acquire().await?;
    let tx = conn.transaction().await?;
    tx.execute("insert into child values (9)", ()).await?;
    assert_eq!(
        tx.commit().await.unwrap_err().code(),
        Some(ErrorCode::ConstraintViolation)
    );
    assert_eq!(number(&conn, "select count(*) from child"), 0);
    Ok(())
}

#[test]
fn a_migration_tool_can_have_the_drivers_connection() -> Result<(), Error> {
    fn migrate(conn: &mut rusqlite::Connection) -> rusqlite::Result<()> {
        conn.pragma_update(None, "foreign_keys", false)?;
        let tx = conn.transaction()?;
        tx.execute_batch("insert into items values (1); pragma user_version = 1")?;
        tx.commit()
    }
    let file = File::new();
    let db = file.pool(1);
    db.blocking().run(|conn| Ok(migrate(conn.driver_mut())?))?;
    assert_eq!(items(&db), [1]);
    assert_eq!(number(&db, "pragma foreign_keys"), 1);
    Ok(())
}

#[test]
#[should_panic = "use the closure's argument"]
fn a_closure_that_calls_its_own_loan_panics_instead_of_hanging() {
    let file = File::new();
    let conn = file.pool(1).pinjam().unwrap();
    let _ = conn
        .blocking()
        .run(|_| conn.blocking().batch_execute("select 1"));
}

#[tokio::test]
async fn after_a_commit_in_the_sql_no_error_claims_a_rollback() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    for (n, sql) in (0..).zip(["commit", "END", "commit; begin"]) {
        for commits in [true, false] {
            let tx = db.begin().await?;
            add(&tx, 2 * n + i64::from(!commits)).await?;
            tx.run(move |conn| Ok(conn.execute_batch(sql)?)).await?;
            let next = add(&tx, -1).await.unwrap_err();
            let end = if commits {
                tx.commit().await
            } else {
                tx.rollback().await
            };
            for error in [next, end.unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::TransactionEnded, "{sql}");
                assert!(error.to_string().contains("committed"), "{error}");
            }
        }
    }
    let tx = db.begin().await?;
    add(&tx, 6).await?;
    tx.query_one("commit", (), |_| Ok(())).await.unwrap_err();
    assert_eq!(
        tx.commit().await.unwrap_err().kind(),
        ErrorKind::TransactionEnded
    );

    let tx = db.begin().await?;
    add(&tx, -2).await?;
    tx.run(|conn| Ok(conn.execute_batch("rollback; begin")?))
        .await?;
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(items(&db), Vec::from_iter(0..7));
    Ok(())
}

#[test]
fn the_drivers_statements_commit_nothing_after_their_transaction_is_lost() {
    let file = File::new();
    let db = file.pool(1);
    let outcome = db.blocking().run(|conn| {
        let tx = conn.transaction()?;
        let mut insert = tx.prepare("insert or rollback into items values (?)")?;
        [1, 1, 2, 3]
            .into_iter()
            .for_each(|n| _ = insert.execute([n]));
        drop(insert);
        tx.commit()
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(items(&db), [0; 0]);
}

#[test]
fn transactions_and_calls_work_in_a_thread_local_destructor() {
    use std::cell::RefCell;

    use pinjam::sqlite::{Blocking, Transaction};

    struct Last(crate::Db, Option<Blocking<Transaction<'static>>>);

    impl Drop for Last {
        fn drop(&mut self) {
            self.1 = None;
            self.0
                .blocking()
                .execute("insert into items values (2)", ())
                .unwrap();
        }
    }
    thread_local!(static LAST: RefCell<Option<Last>> = const { RefCell::new(None) });

    let file = File::new();
    let db = file.pool(2);
    let theirs = db.clone();
    let thread = std::thread::spawn(move || {
        // Destructors run in the reverse order of first use, so this one runs after the pool's.
        LAST.set(None);
        let tx = theirs.blocking().begin().unwrap();
        tx.execute("insert into items values (1)", ()).unwrap();
        LAST.set(Some(Last(theirs, Some(tx))));
    });
    thread.join().unwrap();
    assert_eq!(items(&db), [2]);
}

#[test]
fn a_write_that_returns_rows_reports_a_commit_that_failed() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let child = "create table child (n references items (n) deferrable initially deferred)";
    db.blocking().batch_execute(child)?;
    db.blocking().run(|conn| {
        let orphan = "insert into child values (1) returning n";
        let first = conn.query_row(orphan, (), |_| Ok(()));
        for result in [first, conn.execute_batch(orphan)] {
            let code = result.unwrap_err().sqlite_error_code();
            assert_eq!(code, Some(ErrorCode::ConstraintViolation));
        }
        Ok(())
    })
}

#[test]
fn foreign_keys_cannot_seem_to_be_turned_off_in_a_transaction() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    db.blocking().batch_execute(
        "create table child (n references items (n) on delete cascade);
         insert into items values (1); insert into child values (1)",
    )?;
    let rebuild = "PRAGMA Foreign_Keys = OFF; create table new (n integer unique);
        insert into new select n from items; drop table items; alter table new rename to items";
    let error = db.blocking().transact(|tx| tx.batch_execute(rebuild));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Refused);
    let error = db
        .blocking()
        .batch_execute(&format!("begin; {rebuild}; commit"));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Refused);
    db.blocking().run(|conn| {
        let tx = conn.transaction()?;
        tx.execute_batch(rebuild).unwrap_err();
        tx.prepare("pragma foreign_keys = 0").unwrap_err();
        tx.pragma_update(None, "foreign_keys", false).unwrap_err();
        tx.batch_execute("pragma foreign_keys = on")
    })?;

    let conn = db.pinjam()?;
    conn.blocking().batch_execute("pragma foreign_keys = off")?;
    conn.blocking().transact(|tx| tx.batch_execute(rebuild))?;
    assert_eq!(number(&conn, "select count(*) from child"), 1);
    Ok(())
}
