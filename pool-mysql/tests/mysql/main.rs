//! The adapter against real servers: MariaDB, or whichever `PINJAM_MYSQL_BIN` names.

mod cancellation;
mod connecting;
mod early_end;
mod failover;
mod isolation;
mod login_state;
mod pipelining;
mod proxies;
mod queries;
mod random;
mod relay;
mod runtimes;
mod tls;
mod transactions;
mod values;

use std::time::Duration;

use pool_core::{Builder, Pool};
use pool_mysql::{MySql, Query};
use testkit::mysql::{MySqlServer, url};

type Db = Pool<MySql>;

/// Long enough for anything on a heavily loaded machine.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

fn builder(url: &str) -> Builder<Db> {
    with_long_timeouts(url.parse().unwrap())
}

fn with_long_timeouts(mysql: MySql) -> Builder<Db> {
    let builder = Pool::builder(mysql).max_size(1);
    builder
        .acquire_timeout(TEST_TIMEOUT)
        .connect_timeout(TEST_TIMEOUT)
}

async fn session_id(db: &impl Query) -> u64 {
    db.query_one("SELECT CONNECTION_ID()", ()).await.unwrap()
}

async fn text(db: &impl Query, expression: &str) -> String {
    let sql = format!("SELECT COALESCE(CAST(({expression}) AS CHAR), 'NULL')");
    db.query_one(&sql, ()).await.unwrap()
}

/// A database of the test's own on the shared server, with a table `t` of the rows 1 and 2.
struct Fixture {
    server: &'static MySqlServer,
    database: String,
}

impl Fixture {
    fn new() -> Self {
        let server = MySqlServer::shared();
        let database = server.create_database();
        let fixture = Self { server, database };
        fixture.sql(
            "CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, n INT NOT NULL DEFAULT 0);
             INSERT INTO t (id) VALUES (1), (2)",
        );
        fixture
    }

    fn url(&self) -> String {
        url(self.server.port(), &self.database)
    }

    /// A pool of one connection.
    fn pool(&self) -> Db {
        builder(&self.url()).build().unwrap()
    }

    fn sql(&self, sql: &str) -> String {
        self.server.sql_in(&self.database, sql)
    }

    fn ids(&self) -> String {
        self.sql("SELECT GROUP_CONCAT(id ORDER BY id) FROM t")
    }

    /// The sessions in this database whose current statement starts with `start`.
    fn running(&self, start: &str) -> usize {
        let sql = format!(
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = '{}' AND INFO LIKE '{start}%'",
            self.database
        );
        self.server.sql(&sql).parse().unwrap()
    }
}

/// Waits for a condition without holding up the test's other futures.
async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let waiting = async {
        loop {
            tokio::time::sleep(Duration::from_millis(5)).await;
            if condition() {
                return;
            }
        }
    };
    let outcome = tokio::time::timeout(TEST_TIMEOUT, waiting).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// Drops a call that must not end by itself, once `condition` holds.
async fn abandon(call: impl Future, condition: impl FnMut() -> bool) {
    tokio::select! {
        _ = call => panic!("the call ended by itself"),
        () = until("the call is under way", condition) => {}
    }
}

/// Drops a call at its `polls`th wait. Tells whether it ended first.
async fn drop_after(polls: usize, call: impl Future) -> bool {
    let (mut call, mut left) = (std::pin::pin!(call), polls);
    std::future::poll_fn(|context| {
        use std::task::Poll::{Pending, Ready};
        left -= 1;
        match call.as_mut().poll(context) {
            Ready(_) => Ready(true),
            Pending if left == 0 => Ready(false),
            Pending => Pending,
        }
    })
    .await
}
