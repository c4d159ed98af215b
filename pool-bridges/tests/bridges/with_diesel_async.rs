use std::time::Duration;

use diesel::dsl::sql;
use diesel::sql_types::{Bool, Integer};
use diesel::{QueryResult, select};
use diesel_async::pooled_connection::AsyncDieselConnectionManager;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use pinjam::bb8::Bb8;
use pinjam::prelude::*;
use testkit::postgres::PostgresServer;
use tokio::sync::Notify;

use crate::{CLEAN, DIRTY, IS_DIRTY, TEST_TIMEOUT};

#[derive(Pool)]
#[pool(max_size = 1, reset = clean)]
#[pool(acquire_timeout = TEST_TIMEOUT, connect_timeout = TEST_TIMEOUT, reset_timeout = TEST_TIMEOUT)]
struct DbConfig {
    #[pool(connector)]
    server: Bb8<AsyncDieselConnectionManager<AsyncPgConnection>>,
}

async fn clean(connection: &mut AsyncPgConnection) -> QueryResult<()> {
    connection.batch_execute(CLEAN).await
}

fn pool() -> DbPool {
    let server = Bb8(AsyncDieselConnectionManager::new(
        PostgresServer::shared().url(),
    ));
    DbPool::new(DbConfig { server }).unwrap()
}

/// The next borrower's backend, and whether it finds what `DIRTY` did.
async fn next_borrower(db: &DbPool) -> (i32, bool) {
    let query = select((sql::<Integer>("pg_backend_pid()"), sql::<Bool>(IS_DIRTY)));
    query
        .get_result(&mut db.acquire().await.unwrap())
        .await
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reset_hook_cleans_a_connection_that_is_then_reused() {
    let db = pool();
    let (pid, _) = next_borrower(&db).await;
    db.acquire()
        .await
        .unwrap()
        .batch_execute(DIRTY)
        .await
        .unwrap();
    assert_eq!(next_borrower(&db).await, (pid, false));
}

#[tokio::test]
async fn a_cancelled_transaction_does_not_reach_the_next_borrower() {
    let db = pool();
    let (pid, _) = next_borrower(&db).await;
    let (mut loan, inside) = (db.acquire().await.unwrap(), Notify::new());
    let transaction = loan.transaction(async |connection| {
        connection.batch_execute(DIRTY).await?;
        inside.notify_one();
        tokio::time::sleep(Duration::MAX).await;
        QueryResult::Ok(())
    });
    tokio::select! {
        result = transaction => panic!("it ended: {result:?}"),
        () = inside.notified() => {}
    }
    drop(loan);
    let (next, dirty) = next_borrower(&db).await;
    assert!(next != pid && !dirty);
}
