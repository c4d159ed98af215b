//! Threads, and runtimes that come and go.

use pool_mysql::Query;
use tokio::runtime::Builder;

use crate::{Fixture, builder, session_id};

#[test]
fn threads_need_no_runtime() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url()).max_size(2).build().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..25 {
                    let sql = "UPDATE t SET n = n + ? WHERE id = 1";
                    assert_eq!(db.blocking().execute(sql, (1,)).unwrap(), 1);
                }
            });
        }
    });
    let mut conn = db.pinjam().unwrap();
    let mut transaction = conn.transaction_blocking().unwrap();
    transaction.execute("UPDATE t SET n = n + 1", ()).unwrap();
    transaction
        .savepoint()
        .unwrap()
        .batch_execute("DELETE FROM t")
        .unwrap();
    transaction.commit().unwrap();
    std::sync::Arc::new(db)
        .blocking()
        .begin()
        .unwrap()
        .batch_execute("DELETE FROM t")
        .unwrap();
    let total = conn.blocking().query_one::<u8>("SELECT MAX(n) FROM t", ());
    assert_eq!(total.unwrap(), 101);
}

#[tokio::test]
async fn a_blocking_call_works_inside_a_task() {
    let db = Fixture::new().pool();
    let id = session_id(&db).await;
    let again = db.blocking().query_one::<u64>("SELECT CONNECTION_ID()", ());
    assert_eq!(again.unwrap(), id);
}

#[test]
fn a_connection_whose_runtime_is_gone_is_not_lent() {
    let db = Fixture::new().pool();
    for _ in 0..3 {
        let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            session_id(&db.acquire().await.unwrap()).await;
            crate::until("it is idle", || db.stats().idle == 1).await;
        });
    }
    assert_eq!(db.stats().created, 3);
}

#[tokio::test]
async fn a_detached_connection_outlives_its_pool() {
    let db = Fixture::new().pool();
    let connection = db.acquire().await.unwrap().detach();
    db.close(crate::TEST_TIMEOUT).await.unwrap();
    drop(db);
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    assert!(session_id(&connection).await > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_blocking_call_works_on_the_only_worker_of_the_sockets_runtime() {
    let db = Fixture::new().pool();
    db.warm_up().await.unwrap();
    let task = tokio::spawn(async move { db.blocking().query_one::<u8>("SELECT SLEEP(0.1)", ()) });
    assert_eq!(task.await.unwrap().unwrap(), 0);
}
