//! Transactions that end before their commit or rollback. The error must tell what was kept.

use pool_mysql::{ErrorKind, PoolExt, Query};
use testkit::mysql::is_mariadb;

use crate::{Db, Fixture, builder, until};

const INSERT: &str = "INSERT INTO t (id) VALUES (3)";

#[tokio::test]
async fn ddl_that_times_out_has_committed_and_is_not_called_a_rollback() {
    let fixture = Fixture::new();
    fixture.sql("CREATE TABLE x (id INT)");
    let db = builder(&fixture.url()).max_size(2).build().unwrap();
    let reader = db.begin().await.unwrap();
    reader.execute("SELECT * FROM x", ()).await.unwrap();

    let transaction = db.begin().await.unwrap();
    transaction
        .batch_execute("SET lock_wait_timeout = 1")
        .await
        .unwrap();
    transaction.execute(INSERT, ()).await.unwrap();
    let timeout = transaction.execute("TRUNCATE x", ()).await.unwrap_err();
    assert_eq!((timeout.code(), timeout.is_conflict()), (Some(1205), false));
    let commit = transaction.commit().await.unwrap_err();
    assert_eq!(
        (commit.kind(), &*fixture.ids()),
        (ErrorKind::TransactionEnded, "1,2,3")
    );
}

#[tokio::test]
async fn sql_that_would_go_on_outside_its_transaction_is_refused() {
    let fixture = Fixture::new();
    fixture.sql("CREATE TABLE x (id INT)");
    let db = fixture.pool();
    for sql in [
        "START TRANSACTION",
        "begin",
        "TRUNCATE x; INSERT INTO t (id) VALUES (4)",
    ] {
        let transaction = db.begin().await.unwrap();
        transaction.execute(INSERT, ()).await.unwrap();
        let refusal = transaction.batch_execute(sql).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Refused);
        transaction.rollback().await.unwrap();
        assert_eq!(fixture.ids(), "1,2");
    }
}

#[tokio::test]
async fn a_procedure_that_commits_is_found_out_even_if_it_begins_again() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    for procedure in [
        "restarts() START TRANSACTION",
        "commits() COMMIT",
        "stays() DO 1",
    ] {
        db.batch_execute(&format!("CREATE PROCEDURE {procedure}"))
            .await
            .unwrap();
    }
    for (sql, commits) in [
        ("CALL restarts()", true),
        ("CALL restarts()", false),
        ("COMMIT AND CHAIN", false),
    ] {
        let transaction = db.begin().await.unwrap();
        transaction.batch_execute(sql).await.unwrap();
        transaction.execute(INSERT, ()).await.unwrap();
        let end = if commits {
            transaction.commit().await
        } else {
            transaction.rollback().await
        };
        assert_eq!(
            end.unwrap_err().kind(),
            ErrorKind::TransactionEnded,
            "{sql}"
        );
    }
    let transaction = db.begin().await.unwrap();
    let call = transaction.execute("CALL commits()", ()).await.unwrap_err();
    assert_eq!(call.kind(), ErrorKind::TransactionEnded);
    drop(transaction);

    let transaction = db.begin().await.unwrap();
    transaction
        .batch_execute(&format!("CALL stays(); {INSERT}"))
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    assert_eq!((&*fixture.ids(), db.stats().created), ("1,2,3", 1));
}

/// Has a procedure lose a deadlock. Returns whether its error invites a retry, and the commit's kind.
async fn deadlock_in(db: &Db, fixture: &Fixture, procedure: &str) -> (bool, ErrorKind) {
    let (winner, loser) = (db.begin().await.unwrap(), db.begin().await.unwrap());
    // The server spares the transaction that has written more.
    let heavy =
        "INSERT INTO t () VALUES (), (), (), (), (), (), (), (); UPDATE t SET n = 1 WHERE id = 1";
    winner.batch_execute(heavy).await.unwrap();
    let call = format!("CALL {procedure}()");
    let (lost, won) = tokio::join!(loser.execute(&call, ()), async {
        until("the loser waits", || {
            fixture.running("UPDATE t SET n = 3") == 1
        })
        .await;
        winner.execute("UPDATE t SET n = 1 WHERE id = 2", ()).await
    });
    let lost = lost.unwrap_err();
    assert_eq!((won.unwrap(), lost.code()), (1, Some(1213)));
    winner.rollback().await.unwrap();
    (lost.is_conflict(), loser.commit().await.unwrap_err().kind())
}

#[tokio::test]
async fn a_deadlock_in_a_procedure_is_a_rollback_only_if_nothing_was_committed() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).max_size(2).build().unwrap();
    let updates = "UPDATE t SET n = 2 WHERE id = 2; UPDATE t SET n = 3 WHERE id = 1";
    for (name, start, expected) in [
        ("plain", "DO 1", (true, ErrorKind::RolledBack)),
        (
            "restarts",
            "START TRANSACTION",
            (false, ErrorKind::TransactionEnded),
        ),
    ] {
        let procedure = format!("CREATE PROCEDURE {name}() BEGIN {start}; {updates}; END");
        db.batch_execute(&procedure).await.unwrap();
        assert_eq!(deadlock_in(&db, &fixture, name).await, expected);
    }
}

#[tokio::test]
async fn a_call_that_has_committed_a_part_of_its_work_does_not_invite_a_retry() {
    const DEADLOCK: &str = "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213";
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).max_size(2).build().unwrap();
    let objects = format!(
        "CREATE PROCEDURE p() BEGIN UPDATE t SET n = 2 WHERE id = 2; UPDATE t SET n = 3 WHERE id = 1; END;
         CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW IF NEW.n = 9 THEN {DEADLOCK}; END IF"
    );
    db.batch_execute(&objects).await.unwrap();
    let insert = "INSERT INTO t (n) VALUES (?)";
    for (sets, can_retry) in [([(9,), (0,)], true), ([(0,), (9,)], false)] {
        let error = db.execute_many(insert, sets).await.unwrap_err();
        assert_eq!((error.code(), error.is_conflict()), (Some(1213), can_retry));
    }

    // An earlier borrower's rollback says nothing about these calls.
    deadlock_in(&db, &fixture, "p").await;
    let script = format!("INSERT INTO t () VALUES (); {DEADLOCK}");
    for mut conn in [db.acquire().await.unwrap(), db.acquire().await.unwrap()] {
        assert!(!conn.batch_execute(&script).await.unwrap_err().is_conflict());
        let transaction = conn.transaction().await.unwrap();
        let in_script = transaction.batch_execute(&script).await.unwrap_err();
        let in_sets = transaction.execute_many(insert, [(0,), (9,)]).await;
        assert!(in_script.is_conflict() && in_sets.unwrap_err().is_conflict());
    }
}

#[tokio::test]
async fn dynamic_sql_may_be_dropped_in_the_middle_of_a_script() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let transaction = db.begin().await.unwrap();
    let script = format!("PREPARE s FROM 'DO 1'; EXECUTE s; DROP PREPARE s; {INSERT}");
    transaction.batch_execute(&script).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(fixture.ids(), "1,2,3");
}

#[tokio::test]
async fn a_procedure_that_commits_in_a_savepoint_is_found_out() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let create = "CREATE PROCEDURE restarts() START TRANSACTION";
    db.batch_execute(create).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    transaction.execute(INSERT, ()).await.unwrap();
    let savepoint = transaction.savepoint().await.unwrap();
    savepoint.batch_execute("CALL restarts()").await.unwrap();
    for end in [savepoint.rollback().await, transaction.rollback().await] {
        assert_eq!(end.unwrap_err().kind(), ErrorKind::TransactionEnded);
    }
    assert_eq!(fixture.ids(), "1,2,3");
}

#[tokio::test]
async fn a_write_that_fails_in_a_dropped_stream_fails_the_commit() {
    let fixture = Fixture::new();
    fixture.sql(
        "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO child VALUES (2)",
    );
    let db = fixture.pool();
    let transaction = db.begin().await.unwrap();
    let at_once = transaction.query_stream::<u32>("DELETE FROM t", ()).await;
    assert_eq!(at_once.unwrap_err().code(), Some(1451));
    drop(transaction);
    // MySQL has no `RETURNING`, so no write fails after its first row there.
    if !is_mariadb() {
        return;
    }
    let delete = "DELETE FROM t ORDER BY id RETURNING id";

    let transaction = db.begin().await.unwrap();
    transaction.execute(INSERT, ()).await.unwrap();
    drop(transaction.query_stream::<u32>(delete, ()).await.unwrap());
    assert_eq!(transaction.commit().await.unwrap_err().code(), Some(1451));
    assert_eq!(fixture.ids(), "1,2");

    let transaction = db.begin().await.unwrap();
    transaction.execute(INSERT, ()).await.unwrap();
    let savepoint = transaction.transaction().await.unwrap();
    drop(savepoint.query_stream::<u32>(delete, ()).await.unwrap());
    drop(savepoint);
    transaction.commit().await.unwrap();
    assert_eq!(fixture.ids(), "1,2,3");
}
