use std::time::Duration;

use diesel_async::{
    AnsiTransactionManager, AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection,
    TransactionManager,
};
use pinjam::Pool;
use pinjam::diesel_async::{Connection as Resource, Postgres};
use testkit::Proxy;
use testkit::postgres::PostgresServer;

use crate::with_diesel::{Cached, describe};
use crate::{Answer, Database, with_long_timeouts};

#[path = "cancellation.rs"]
mod cancellation;
#[path = "shared.rs"]
mod shared;

const IS_NATIVE: bool = false;
const HAS_FENCE: bool = true;

fn builder(server: pinjam::postgres::Postgres) -> pinjam::Builder<Pool<Postgres>> {
    with_long_timeouts!(Pool::builder(Postgres::from(server)))
}

async fn batch(connection: &mut Resource, sql: &str) -> Answer<()> {
    connection.batch_execute(sql).await.map_err(describe)
}

async fn text(connection: &mut Resource, sql: &'static str) -> Answer<String> {
    Cached(sql).get_result(connection).await.map_err(describe)
}

async fn begin(connection: &mut AsyncPgConnection) {
    AnsiTransactionManager::begin_transaction(connection)
        .await
        .unwrap();
}

async fn transaction(connection: &mut Resource, sql: &'static str) {
    let run = connection.transaction(async |connection| connection.batch_execute(sql).await);
    run.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reset_and_a_scope_cost_no_round_trip() {
    let proxy = Proxy::start(PostgresServer::shared().port());
    let db = builder(Database::new().connector_at(proxy.port()))
        .build()
        .unwrap();
    let scope = pinjam::postgres::ScopeExt::setting(db.scope(), "app.tenant", "7");
    let read = async || {
        let sql = "select current_setting('app.tenant')";
        assert_eq!(
            text(&mut scope.acquire().await.unwrap(), sql)
                .await
                .unwrap(),
            "7"
        );
    };
    read().await;
    // A reset that waits too long for a query goes alone, as it may on a busy machine.
    let mut fewest = usize::MAX;
    for _ in 0..50 {
        let before = proxy.round_trips();
        for _ in 0..4 {
            read().await;
        }
        fewest = fewest.min(proxy.round_trips() - before);
    }
    assert_eq!(fewest, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_gave_its_first_row_is_committed() {
    let database = Database::new();
    database.sql(
        "create function nap() returns trigger language plpgsql as \
             $$ begin perform pg_sleep(0.5); return null; end $$;
         create constraint trigger nap after insert on items initially deferred \
             for each row when (new.id = 1) execute function nap()",
    );
    let db = builder(database.connector()).build().unwrap();
    let insert = "insert into items select generate_series(1, 2000) returning id::text";
    let first = text(&mut db.acquire().await.unwrap(), insert).await;
    assert_eq!(first.unwrap(), "1");
    let count = "select count(*)::text from items";
    let count = text(&mut db.acquire().await.unwrap(), count).await;
    assert_eq!(count.unwrap(), "2000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_whose_commit_fails_gives_no_row() {
    let database = Database::new();
    let insert = "insert into items values (1), (1) returning id::text";
    database.sql(&format!(
        "alter table items add unique (id) initially deferred;
         create function add() returns text language sql as '{insert}'"
    ));
    let db = builder(database.connector()).build().unwrap();
    for sql in [insert, "select add()"] {
        let first = text(&mut db.acquire().await.unwrap(), sql).await;
        assert_eq!(first.unwrap_err(), "23505");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_outlives_its_loan_holds_up_no_later_borrower() {
    let db = builder(Database::new().connector());
    let db = db.reset_timeout(Duration::from_secs(2)).build().unwrap();
    let read = async || text(&mut db.acquire().await.unwrap(), "select 'next'").await;
    read().await.unwrap();

    let mut loan = db.acquire().await.unwrap();
    let rows = Cached("select generate_series(1, 3000)::text");
    let unread = rows.load_stream::<String>(&mut *loan).await.unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    drop(loan);
    let next = tokio::time::timeout(crate::AGES / 3, read()).await;
    assert_eq!(
        next.expect("it does not wait for the stream").unwrap(),
        "next"
    );
    drop(unread);
}
