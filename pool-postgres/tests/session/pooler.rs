//! Behind PgBouncer.

use futures_util::future::join_all;
use pinjam::postgres::{Error, ErrorKind, Pooler};
use pinjam::prelude::*;
use testkit::postgres::{PgBouncer, PostgresServer};

use crate::{Database, Db, SLEEPING, abandon_when, builder, ids, text};

fn behind(settings: &[&str], database: &Database) -> (PgBouncer, Db) {
    let bouncer = PgBouncer::start(PostgresServer::shared(), settings);
    let db = builder(database.connector_at(bouncer.port()), 4).build();
    (bouncer, db.unwrap())
}

#[tokio::test]
async fn two_pools_share_few_sessions_without_a_missing_or_duplicate_statement() {
    let database = Database::new();
    database.sql("create type mood as enum ('calm')");
    let (bouncer, first) = behind(&["default_pool_size = 2"], &database);
    let second = builder(database.connector_at(bouncer.port()), 4)
        .build()
        .unwrap();
    let caller = async |caller: i32| {
        let db = if caller % 2 == 0 { &first } else { &second };
        let sql = format!("select $1::int + {caller}, 'calm'::mood");
        for number in 0..50 {
            let row = db.query_one(&sql, &[&number]).await.unwrap();
            assert_eq!(row.get::<_, i32>(0), number + caller);
        }
    };
    join_all((0..12).map(caller)).await;
}

#[tokio::test]
async fn what_would_change_a_shared_session_is_refused_with_the_remedy() -> Result<(), Error> {
    let (_bouncer, db) = behind(&["default_pool_size = 1"], &Database::with_table());
    let error = db.batch_execute("set work_mem = '77MB'").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("SET LOCAL"), "{error}");
    assert_eq!(
        db.listen(["news"]).await.unwrap_err().kind(),
        ErrorKind::Refused
    );

    let tx = db.begin().await?;
    tx.batch_execute("set local work_mem = '77MB'").await?;
    tx.execute("insert into t values ($1)", &[&1]).await?;
    tx.commit().await?;
    db.acquire()
        .await?
        .batch_execute("begin; delete from t")
        .await?;
    assert_eq!(ids(&db).await, [1]);
    assert_ne!(text(&db, "show work_mem").await, "77MB");
    Ok(())
}

#[tokio::test]
async fn copy_and_cancel_work_through_a_pooler() -> Result<(), Error> {
    let database = Database::with_table();
    let (_bouncer, db) = behind(&["default_pool_size = 1"], &database);
    crate::copy::fail_in_every_way(&db).await?;
    let mut copy = db.copy_in("copy t from stdin").await?;
    copy.send("1\n").await?;
    copy.finish().await?;
    let sleep = db.execute("select pg_sleep(600)", &[]);
    abandon_when(sleep, || database.sessions(SLEEPING) == 1).await;
    assert_eq!(ids(&db).await, [1]);
    database.wait_for_sessions(SLEEPING, 0);
    Ok(())
}

#[tokio::test]
async fn a_pooler_declared_to_keep_sessions_gets_the_full_reset() -> Result<(), Error> {
    let database = Database::new();
    let (bouncer, _) = behind(&["pool_mode = session"], &database);
    let connector = database
        .connector_at(bouncer.port())
        .pooler(Pooler::Session);
    let db = builder(connector, 1).build().unwrap();
    db.batch_execute("set work_mem = '77MB'; select").await?;
    assert_ne!(text(&db, "show work_mem").await, "77MB");
    assert_eq!(db.stats().created, 1);
    Ok(())
}
