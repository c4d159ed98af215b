//! What a loan costs in round trips, and the cases in which sending ahead would be unsafe.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pool_mysql::{ErrorKind, PoolExt, Query};
use testkit::Proxy;
use testkit::mysql::{MySqlServer, url};

use crate::relay::{Action, relay};
use crate::{Db, Fixture, TEST_TIMEOUT, builder, session_id, text, until};

/// A pool of one connection, and a count of its writes. Each write is a round trip.
fn counted(fixture: &Fixture, resets: bool) -> (Db, impl Fn() -> usize) {
    let writes = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&writes);
    let port = relay(fixture.server.port(), move |packet| {
        count.fetch_add(
            usize::from(packet.is_request && !packet.is_pipelined),
            SeqCst,
        );
        Action::Send(packet.bytes())
    });
    let builder = builder(&url(port, &fixture.database)).validate_after(TEST_TIMEOUT);
    let builder = if resets { builder } else { builder.no_reset() };
    (builder.build().unwrap(), move || writes.swap(0, SeqCst))
}

async fn rest(db: &Db) {
    until("the connection is idle", || db.stats().idle == 1).await;
}

#[tokio::test]
async fn a_loan_costs_only_the_round_trips_that_it_must() {
    let fixture = Fixture::new();
    for resets in [true, false] {
        let (db, trips) = counted(&fixture, resets);
        db.warm_up().await.unwrap();
        trips();
        // Only the first use of a text waits to learn its number of parameters.
        for expected in [2, 1, 1] {
            // An unsigned parameter makes MySQL prepare the statement again, which uses up an id.
            let n: i32 = db
                .query_one("SELECT n FROM t WHERE id = ?", (1_u64,))
                .await
                .unwrap();
            drop(db.acquire().await.unwrap());
            rest(&db).await;
            assert_eq!((n, trips()), (0, expected));
        }
        db.batch_execute("DO 1; DO 2").await.unwrap();
        rest(&db).await;
        assert_eq!(trips(), 1);
    }
}

#[tokio::test]
async fn a_transaction_takes_one_round_trip_for_each_call_and_none_for_the_reset() {
    let fixture = Fixture::new();
    let (db, trips) = counted(&fixture, true);
    for round in 0..3 {
        let transaction = db.begin().await.unwrap();
        session_id(&transaction).await;
        transaction
            .execute("UPDATE t SET n = n + 1", ())
            .await
            .unwrap();
        match round {
            1 => transaction.rollback().await.unwrap(),
            _ => transaction.commit().await.unwrap(),
        }
        rest(&db).await;
        assert!(trips() == 4 || round == 0);
    }
    assert_eq!(fixture.sql("SELECT MAX(n) FROM t"), "2");
}

#[tokio::test]
async fn a_statement_runs_once_though_the_server_uses_up_ids() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let procedure = "CREATE PROCEDURE p() BEGIN UPDATE t SET n = n + 1;
        PREPARE s FROM 'UPDATE t SET n = 1000'; EXECUTE absent; END";
    db.batch_execute(procedure).await.unwrap();
    for _ in 0..3 {
        assert_eq!(
            db.execute("CALL p()", ()).await.unwrap_err().code(),
            Some(1243)
        );
        let conn = db.acquire().await.unwrap();
        for _ in 0..2 {
            text(&conn, "SELECT SUM(n) FROM t").await;
            // This makes the server prepare the statement above again.
            fixture.sql("ALTER TABLE t COMMENT 'changed'; FLUSH TABLES t");
        }
        conn.execute("UPDATE t SET n = n + ?", (10,)).await.unwrap();
        assert_eq!(
            conn.execute("CALL p()", ()).await.unwrap_err().code(),
            Some(1243)
        );
        conn.execute("UPDATE t SET n = n + 100", ()).await.unwrap();
    }
    assert_eq!(fixture.sql("SELECT MAX(n) FROM t"), "336");
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn a_prepare_that_fails_never_lets_an_earlier_statement_run() {
    let server = MySqlServer::start();
    server.sql("CREATE TABLE t (n INT)");
    let db = builder(&server.url()).build().unwrap();
    let (insert, other) = ("INSERT INTO t VALUES (?)", "DO ?");
    db.execute(other, (1,)).await.unwrap();
    let conn = db.acquire().await.unwrap();
    conn.execute(insert, (1,)).await.unwrap();
    server.sql("SET GLOBAL max_prepared_stmt_count = 0");
    assert_eq!(
        conn.execute(other, (2,)).await.unwrap_err().code(),
        Some(1461)
    );
    drop(conn);
    assert_eq!(
        db.execute(other, (3,)).await.unwrap_err().code(),
        Some(1461)
    );
    assert_eq!(server.sql("SELECT GROUP_CONCAT(n) FROM t"), "1");
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn the_wrong_number_of_values_is_never_sent() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    // Under NO_BACKSLASH_ESCAPES the first string ends sooner, and there are two parameters.
    let sql = "UPDATE t SET n = ? + LENGTH('\\') + ? -- ')\n";
    for _ in 0..2 {
        db.execute(sql, (1,)).await.unwrap();
        db.execute("UPDATE t SET n = ?", (5,)).await.unwrap();
    }
    let too_many = db.execute("UPDATE t SET n = ?", (6, 7)).await.unwrap_err();
    let conn = db.acquire().await.unwrap();
    conn.batch_execute("SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
        .await
        .unwrap();
    let too_few = conn.execute(sql, (1,)).await.unwrap_err();
    assert_eq!(
        (too_many.kind(), too_few.kind()),
        (ErrorKind::Driver, ErrorKind::Driver)
    );
    assert_eq!(fixture.sql("SELECT MAX(n) FROM t"), "5");
}

#[tokio::test]
async fn a_connection_is_not_lent_until_its_reset_is_confirmed() {
    let fixture = Fixture::new();
    let proxy = Proxy::start(fixture.server.port());
    let db = builder(&url(proxy.port(), &fixture.database))
        .build()
        .unwrap();
    let conn = db.acquire().await.unwrap();
    let id = session_id(&conn).await;
    proxy.black_hole();
    drop(conn);
    assert_ne!(session_id(&db.acquire().await.unwrap()).await, id);
}

#[tokio::test]
async fn a_large_value_is_not_sent_behind_a_prepare_that_could_wait() {
    let fixture = Fixture::new();
    let (db, trips) = counted(&fixture, true);
    db.warm_up().await.unwrap();
    trips();
    for (length, expected) in [(1, 2), (1, 1), (40_000, 2)] {
        let value = (vec![0_u8; length],);
        let found: usize = db.query_one("SELECT LENGTH(?)", value).await.unwrap();
        rest(&db).await;
        assert_eq!((found, trips()), (length, expected));
    }
}
