//! Transactions and savepoints.

use pool_mysql::{ErrorKind, Isolation, Modes, PoolExt, Query};

use crate::{Fixture, builder, drop_after, text, until};

async fn insert(db: &impl Query, id: u32) {
    let inserted = db.execute("INSERT INTO t (id) VALUES (?)", (id,));
    inserted.await.unwrap();
}

#[tokio::test]
async fn only_a_commit_keeps_the_work() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    for id in 3..=5 {
        let transaction = db.begin().await.unwrap();
        insert(&transaction, id).await;
        match id {
            3 => transaction.rollback().await.unwrap(),
            4 => drop(transaction),
            _ => transaction.commit().await.unwrap(),
        }
    }
    assert_eq!(fixture.ids(), "1,2,5");
    let stats = db.stats();
    assert_eq!((stats.created, stats.returned_in_transaction), (1, 0));
}

#[tokio::test]
async fn a_dropped_transaction_frees_its_locks_while_the_loan_is_held() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let mut conn = db.acquire().await.unwrap();
    let transaction = conn.transaction().await.unwrap();
    transaction.execute("UPDATE t SET n = 9", ()).await.unwrap();
    drop(transaction);
    assert_eq!(fixture.sql("SELECT MAX(n) FROM t FOR UPDATE"), "0");
    insert(&conn, 3).await;
    assert_eq!(fixture.ids(), "1,2,3");
}

#[tokio::test]
async fn savepoints_nest_and_roll_back_alone() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let mut transaction = db.begin().await.unwrap();
    let mut kept = transaction.savepoint().await.unwrap();
    insert(&kept, 3).await;
    insert(&kept.savepoint().await.unwrap(), 4).await;
    kept.commit().await.unwrap();

    let mut undone = transaction.savepoint().await.unwrap();
    insert(&undone, 5).await;
    let inner = undone.savepoint().await.unwrap();
    drop_after(
        2,
        inner.batch_execute("INSERT INTO t (id) VALUES (6); DO SLEEP(0.1)"),
    )
    .await;
    drop(inner);
    undone.rollback().await.unwrap();

    insert(&transaction, 7).await;
    let duplicate = transaction.execute("INSERT INTO t (id) VALUES (7)", ());
    assert_eq!(duplicate.await.unwrap_err().code(), Some(1062));
    transaction.commit().await.unwrap();
    assert_eq!(fixture.ids(), "1,2,3,7");
}

#[tokio::test]
async fn options_hold_for_one_transaction() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let mut conn = db.acquire().await.unwrap();
    let fresh = Modes::from(Isolation::ReadCommitted);
    for (options, sees_others) in [(fresh.read_only(), true), (Modes::new(), false)] {
        let transaction = conn.transaction_with(options).await.unwrap();
        let before = text(&transaction, "SELECT SUM(n) FROM t").await;
        fixture.sql("UPDATE t SET n = n + 1");
        let after = text(&transaction, "SELECT SUM(n) FROM t").await;
        assert_eq!(after != before, sees_others);
        let write = transaction.execute("INSERT INTO t () VALUES ()", ()).await;
        assert_eq!(
            write.err().and_then(|it| it.code()),
            sees_others.then_some(1792)
        );
        transaction.rollback().await.unwrap();
    }
    drop(conn);
    assert_eq!(text(&db, "1").await, "1");
    assert_eq!(
        db.stats().created,
        1,
        "a read-only transaction is no failover"
    );
}

#[tokio::test]
async fn after_a_deadlock_nothing_more_runs_and_the_commit_fails() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).max_size(2).build().unwrap();
    let (winner, mut loser) = (db.begin().await.unwrap(), db.begin().await.unwrap());
    // The server spares the transaction that has written more.
    for id in 10..20 {
        insert(&winner, id).await;
    }
    let update = "UPDATE t SET n = n + 1 WHERE id = ?";
    winner.execute(update, (1,)).await.unwrap();
    loser.execute(update, (2,)).await.unwrap();
    let savepoint = loser.savepoint().await.unwrap();
    let (won, lost) = tokio::join!(winner.execute(update, (2,)), async {
        until("the winner waits", || fixture.running("UPDATE") == 1).await;
        savepoint.execute(update, (1,)).await
    });
    assert_eq!((won.unwrap(), lost.unwrap_err().code()), (1, Some(1213)));
    drop(savepoint);
    winner.rollback().await.unwrap();

    let further = loser.execute("DELETE FROM t", ()).await.unwrap_err();
    assert_eq!(further.kind(), ErrorKind::RolledBack);
    assert_eq!(
        loser.commit().await.unwrap_err().kind(),
        ErrorKind::RolledBack
    );
    assert_eq!(fixture.ids(), "1,2");
}

#[tokio::test]
async fn an_implicit_commit_is_not_passed_over() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let mut conn = db.acquire().await.unwrap();
    // The second fails, and commits all the same.
    for _ in 0..2 {
        let transaction = conn.transaction().await.unwrap();
        let _ = transaction.execute("CREATE TABLE u (id INT)", ()).await;
        let further = transaction.execute("DELETE FROM t", ()).await.unwrap_err();
        assert_eq!(further.kind(), ErrorKind::TransactionEnded);
        let rollback = transaction.rollback().await.unwrap_err();
        assert_eq!(rollback.kind(), ErrorKind::TransactionEnded);
    }
    conn.batch_execute("BEGIN; DELETE FROM t").await.unwrap();
    let second = conn.transaction().await.unwrap_err();
    assert_eq!(second.kind(), ErrorKind::Refused);
    assert_eq!(fixture.ids(), "1,2");
}

#[tokio::test]
async fn a_begin_dropped_at_any_point_leaves_no_transaction() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).no_reset().build().unwrap();
    db.warm_up().await.unwrap();
    for polls in 1..=4 {
        drop_after(polls, db.begin_with(Isolation::Serializable)).await;
        let mut conn = db.acquire().await.unwrap();
        conn.execute("UPDATE t SET n = n + 1", ()).await.unwrap();
        drop_after(polls, conn.transaction()).await;
        conn.execute("UPDATE t SET n = n + 1", ()).await.unwrap();
        assert_eq!(fixture.sql("SELECT MAX(n) FROM t"), (2 * polls).to_string());
    }
}

#[tokio::test]
async fn a_commit_dropped_before_it_is_sent_rolls_back_the_whole_transaction() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let mut conn = db.acquire().await.unwrap();
    for is_dropped in [true, false] {
        let mut transaction = conn.transaction().await.unwrap();
        insert(&transaction, if is_dropped { 3 } else { 4 }).await;
        let savepoint = transaction.savepoint().await.unwrap();
        insert(&savepoint, 5).await;
        // The savepoint's rollback, and so the commit, must wait for this.
        assert!(!drop_after(1, savepoint.batch_execute("DO SLEEP(1)")).await);
        drop(savepoint);
        match is_dropped {
            true => assert!(!drop_after(1, transaction.commit()).await),
            false => transaction.commit().await.unwrap(),
        }
        conn.execute("INSERT INTO t (id) SELECT MAX(id) + 10 FROM t", ())
            .await
            .unwrap();
    }
    assert_eq!(fixture.ids(), "1,2,4,12,22");
}
