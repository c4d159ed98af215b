//! Sessions, against real servers.

mod batches;
mod cache;
mod cache_roles;
mod cancel;
mod clean;
mod copy;
mod derived;
mod differential;
mod faults;
mod listen;
mod pooler;
mod queries;
mod random;
mod reads;
mod scopes;
mod transactions;

use std::task::Poll;
use std::time::{Duration, Instant};

use pinjam::postgres::types::FromSqlOwned;
use pinjam::postgres::{Postgres, Query};
use pinjam::{Builder, Pool};
use testkit::Proxy;
use testkit::postgres::{PostgresServer, url};

type Db = Pool<Postgres>;

/// A database of one test's own, on the shared server.
struct Database(String);

impl Database {
    fn new() -> Self {
        Self(PostgresServer::shared().create_database())
    }

    /// With the table `t (id int primary key)`.
    fn with_table() -> Self {
        let database = Self::new();
        database.sql("create table t (id int primary key)");
        database
    }

    fn connector(&self) -> Postgres {
        self.connector_at(PostgresServer::shared().port())
    }

    fn connector_at(&self, port: u16) -> Postgres {
        url(port, &self.0).parse().unwrap()
    }

    fn pool(&self, size: usize) -> Db {
        builder(self.connector(), size).build().unwrap()
    }

    /// The pool takes silence as it does by default.
    fn proxied(&self, size: usize) -> (Proxy, Db) {
        let proxy = Proxy::start(PostgresServer::shared().port());
        let db = Pool::builder(self.connector_at(proxy.port())).max_size(size);
        (proxy, db.acquire_timeout(TEST_TIMEOUT).build().unwrap())
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        PostgresServer::shared().sql_in(&self.0, sql)
    }

    /// The other sessions in this database that meet a condition on `pg_stat_activity`.
    fn sessions(&self, condition: &str) -> usize {
        self.sql(&count_sessions(condition)).parse().unwrap()
    }

    fn wait_for_sessions(&self, condition: &str, count: usize) {
        testkit::wait_until(condition, || self.sessions(condition) == count);
    }
}

const SLEEPING: &str = "wait_event = 'PgSleep'";

fn count_sessions(condition: &str) -> String {
    format!(
        "select count(*) from pg_stat_activity where datname = current_database() \
         and backend_type = 'client backend' and pid <> pg_backend_pid() and {condition}"
    )
}

/// Enough for a loaded machine.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

fn builder(connector: Postgres, size: usize) -> Builder<Db> {
    (Pool::builder(connector).max_size(size))
        .acquire_timeout(TEST_TIMEOUT)
        .connect_timeout(TEST_TIMEOUT)
        .validate_timeout(TEST_TIMEOUT)
        .reset_timeout(TEST_TIMEOUT)
}

async fn value<T: FromSqlOwned>(db: &impl Query, sql: &str) -> T {
    let row = db.query_one(sql, &[]).await;
    row.unwrap_or_else(|error| panic!("{sql}: {error}")).get(0)
}

async fn text(db: &impl Query, sql: &str) -> String {
    value(db, sql).await
}

async fn pid(db: &impl Query) -> i32 {
    value(db, "select pg_backend_pid()").await
}

async fn ids(db: &impl Query) -> Vec<i32> {
    value(db, "select array(select id from t order by id)").await
}

/// Opens this many connections, and runs a statement on each.
async fn fill(db: &Db, size: usize, sql: &str) {
    let mut loans = Vec::new();
    for _ in 0..size {
        let loan = db.acquire().await.unwrap();
        loan.execute(sql, &[]).await.unwrap();
        loans.push(loan);
    }
}

/// Makes attempts until one's wait is under `limit`. A loaded machine can lengthen any number of
/// waits, but cannot shorten one.
async fn assert_under(limit: Duration, mut attempt: impl AsyncFnMut() -> Duration) {
    let (start, mut shortest) = (Instant::now(), Duration::MAX);
    while shortest >= limit {
        assert!(
            start.elapsed() < TEST_TIMEOUT,
            "the shortest was {shortest:?}"
        );
        let wait = tokio::time::timeout(TEST_TIMEOUT, attempt()).await;
        shortest = shortest.min(wait.expect("an attempt ends"));
    }
}

/// Counts those of work that follows a loan so closely that its reset is still held.
async fn round_trips_when_busy(proxy: &Proxy, db: &Db, work: impl AsyncFn()) -> usize {
    let mut count = 0;
    assert_under(Duration::from_millis(5), async || {
        timed(async {
            pid(db).await;
            let before = proxy.round_trips();
            work().await;
            count = proxy.round_trips() - before;
        })
        .await
    })
    .await;
    count
}

async fn timed(future: impl Future) -> Duration {
    let start = Instant::now();
    future.await;
    start.elapsed()
}

/// Drops a future after it has been polled this often, unless it ends first.
async fn poll_times<F: Future>(times: usize, future: F) -> Option<F::Output> {
    let (mut future, mut left) = (std::pin::pin!(future), times);
    let poll = |context: &mut std::task::Context<'_>| {
        left -= 1;
        match future.as_mut().poll(context) {
            Poll::Pending if left == 0 => Poll::Ready(None),
            poll => poll.map(Some),
        }
    };
    std::future::poll_fn(poll).await
}

/// Drops a future once a condition holds, which must be before it ends.
async fn abandon_when(future: impl Future, mut condition: impl FnMut() -> bool) {
    let mut future = std::pin::pin!(future);
    for _ in 0..5_000 {
        let ended = tokio::time::timeout(Duration::from_millis(10), &mut future).await;
        assert!(ended.is_err(), "the call ended by itself");
        if condition() {
            return;
        }
    }
    panic!("the condition never held");
}
