//! Sessions, against real servers.

mod cache;
mod cancel;
mod clean;
mod copy;
mod derived;
mod faults;
mod listen;
mod pooler;
mod queries;
mod random;
mod transactions;

use std::task::Poll;
use std::time::Duration;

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

    fn proxied(&self, size: usize) -> (Proxy, Db) {
        let proxy = Proxy::start(PostgresServer::shared().port());
        let db = builder(self.connector_at(proxy.port()), size).build();
        (proxy, db.unwrap())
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

/// Patient enough for a loaded machine.
fn builder(connector: Postgres, size: usize) -> Builder<Db> {
    (Pool::builder(connector).max_size(size)).acquire_timeout(Duration::from_secs(60))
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

/// Judges the median, since a loaded machine can delay any one wait.
#[track_caller]
fn assert_mostly_under(limit: Duration, mut waits: Vec<Duration>) {
    waits.sort();
    assert!(waits[waits.len() / 2] < limit, "{waits:?}");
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
