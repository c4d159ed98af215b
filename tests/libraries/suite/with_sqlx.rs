use std::time::Duration;

use futures_util::TryStreamExt;
use pinjam::prelude::*;
use pinjam::sqlx::{Connection as Resource, Postgres};
use sqlx::{AssertSqlSafe, Connection, Error, Executor};

use crate::{AGES, Answer, Database, with_long_timeouts};

#[path = "cancellation.rs"]
mod cancellation;
#[path = "shared.rs"]
mod shared;

const IS_NATIVE: bool = false;
const HAS_FENCE: bool = false;

fn builder(server: pinjam::postgres::Postgres) -> pinjam::Builder<Pool<Postgres>> {
    with_long_timeouts!(Pool::builder(Postgres::from(server)))
}

fn describe(error: Error) -> String {
    let code = error.as_database_error().and_then(|said| said.code());
    code.map_or_else(|| error.to_string(), Into::into)
}

async fn batch(connection: &mut Resource, sql: &str) -> Answer<()> {
    let done = connection.execute(AssertSqlSafe(sql)).await;
    done.map(drop).map_err(describe)
}

async fn text(connection: &mut Resource, sql: &'static str) -> Answer<String> {
    (sqlx::query_scalar(sql).fetch_one(connection).await).map_err(describe)
}

async fn begin(connection: &mut Resource) {
    std::mem::forget(connection.begin().await.unwrap());
}

async fn transaction(connection: &mut Resource, sql: &'static str) {
    let mut transaction = connection.begin().await.unwrap();
    transaction.execute(sql).await.unwrap();
    transaction.commit().await.unwrap();
}

#[derive(Pool)]
#[pool(max_size = 2, acquire_timeout = AGES, connect_timeout = AGES, reset_timeout = AGES)]
struct DbConfig {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Debug, PartialEq, sqlx::FromRow)]
struct Order {
    id: i32,
    item: String,
}

/// Takes anything that sqlx takes. `query!` is checked against the description in `.sqlx`.
async fn add(db: impl sqlx::PgExecutor<'_>, id: i32) -> sqlx::Result<String> {
    let insert = sqlx::query!("insert into orders values ($1, 'tea') returning item", id);
    Ok(insert.fetch_one(db).await?.item)
}

#[tokio::test(flavor = "multi_thread")]
async fn macros_streams_transactions_and_migrations_work_on_a_pool_and_a_loan() {
    let database = Database::new();
    let server = database.connector().into();
    let db = DbPool::new(DbConfig { server }).unwrap();
    let task = tokio::spawn(async move {
        assert_eq!(
            add(db.executor(), 0).await.map_err(describe).unwrap_err(),
            "42P01"
        );
        db
    });
    let db = task.await.unwrap();
    sqlx::migrate!().run(db.executor()).await.unwrap();
    let mut loan = db.acquire().await.unwrap();
    sqlx::migrate!().run(&mut *loan).await.unwrap();

    assert_eq!(add(db.executor(), 1).await.unwrap(), "tea");
    add(&mut *loan, 2).await.unwrap();
    for (id, commits) in [(3, true), (4, false)] {
        let mut transaction = db.begin().await.unwrap();
        add(&mut *transaction, id).await.unwrap();
        let mut savepoint = transaction.begin().await.unwrap();
        add(&mut *savepoint, 5).await.unwrap();
        drop(savepoint);
        if commits {
            transaction.commit().await.unwrap();
        }
    }

    let all = || sqlx::query_as::<_, Order>("select * from orders order by id");
    let streamed: Vec<Order> = all().fetch(db.executor()).try_collect().await.unwrap();
    assert_eq!(
        streamed.iter().map(|it| it.id).collect::<Vec<_>>(),
        [1, 2, 3]
    );
    assert_eq!(all().fetch_all(&mut *loan).await.unwrap(), streamed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_stream_or_copy_does_not_disturb_the_next_borrower() {
    let db = builder(Database::new().connector()).build().unwrap();
    let endless = sqlx::query("select generate_series(1, 200000000)");
    endless.fetch(db.executor()).try_next().await.unwrap();

    let mut loan = db.acquire().await.unwrap();
    let mut copy = loan.copy_in_raw("copy items from stdin").await.unwrap();
    copy.send(&b"1\n"[..]).await.unwrap();
    drop(copy);
    drop(loan);
    let count = text(
        &mut db.acquire().await.unwrap(),
        "select count(*)::text from items",
    )
    .await;
    assert_eq!(count.unwrap(), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_can_be_told_from_other_errors() {
    let database = Database::new();
    let db = builder(database.connector()).build().unwrap();
    let held = db.acquire().await.unwrap();
    let hurried = db.scope().timeout(Duration::from_millis(500));
    let error = hurried.executor().execute("select 1").await.unwrap_err();
    assert!(matches!(error, Error::PoolTimedOut), "{error}");
    drop(held);
    drop(db.acquire().await.unwrap().detach());
    db.warm_up().await.unwrap();

    let error = hurried.executor().execute("select pg_sleep(600)").await;
    assert!(matches!(error, Err(Error::Io(it)) if it.kind() == std::io::ErrorKind::TimedOut));
    database.wait_for_sleepers(0).await;

    let error = db.scope().role("none").executor().execute("select 1").await;
    let Err(Error::Io(error)) = error else {
        panic!("{error:?}")
    };
    let error = error.downcast::<pinjam::Error>().unwrap();
    assert_eq!(error.kind(), pinjam::ErrorKind::ScopeRejected);

    db.close(AGES).await.unwrap();
    assert!(matches!(db.begin().await, Err(Error::PoolClosed)));
}

#[test]
fn a_key_that_sqlx_cannot_honour_is_refused_by_name() {
    for key in [
        "channel_binding=require",
        "sslcrl=revoked.pem",
        "tcp_user_timeout=900",
    ] {
        let server = format!("host=127.0.0.1 {key}").parse().unwrap();
        let error = builder(server).build().unwrap_err().to_string();
        assert!(error.contains(key.split('=').next().unwrap()), "{error}");
    }
}

#[test]
fn a_check_of_the_authority_alone_is_refused() {
    let authority = testkit::Authority::new("sqlx");
    let root = authority.root().certificate.display();
    for mode in ["verify-ca", "require"] {
        let string = format!("host=127.0.0.1 sslmode={mode} sslrootcert={root}");
        let error = builder(string.parse().unwrap()).build().unwrap_err();
        assert!(error.to_string().contains("verify-full"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_that_the_reset_would_undo_at_once_is_refused() {
    let database = Database::new();
    let db = builder(database.connector()).build().unwrap();
    let set = || sqlx::query("select set_config('app.tenant', $1, false)").bind("7");
    let errors = [
        db.executor().execute("set role pg_monitor").await.err(),
        set().fetch_one(db.executor()).await.err(),
    ];
    for error in errors {
        assert!(
            matches!(error, Some(Error::InvalidArgument(_))),
            "{error:?}"
        );
    }
    let mut loan = db.acquire().await.unwrap();
    set().execute(&mut *loan).await.unwrap();

    let shared = builder(database.connector()).no_reset().build().unwrap();
    set().execute(shared.executor()).await.unwrap();
}
