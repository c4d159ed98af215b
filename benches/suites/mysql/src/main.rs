//! Prepared statements through the pool, against mysql_async's own pool.
//!
//! Both have ten connections at most, and otherwise their defaults. So both reset a connection at
//! each return, and only ours restores its database, role and character set.

use std::time::Duration;

use harness::{Contender, Load, Table, on_tasks, runtime};
use mysql_async::TxOpts;
use mysql_async::prelude::Queryable;
use pinjam::mysql::{MySql, SslMode};
use pinjam::prelude::*;
use testkit::mysql::{DATABASE, MySqlServer, url};
use testkit::{Authority, Proxy};
use tokio::runtime::Runtime;

const ROWS: u64 = 10_000;
const POINT: &str = "SELECT id, name FROM items WHERE id = ?";
const ALL: &str = "SELECT id, name FROM items";
const UPDATE: &str = "UPDATE items SET visits = visits + 1 WHERE id = ?";

type Item = (u64, String);

#[derive(Clone, Copy)]
enum Work {
    Point,
    Scan,
    Transaction,
}

trait Subject: Clone + Send + Sync + 'static {
    fn perform(&self, work: Work, id: u64) -> impl Future<Output = ()> + Send;
}

impl Subject for Pool<MySql> {
    async fn perform(&self, work: Work, id: u64) {
        match work {
            Work::Point => _ = self.query_one::<Item>(POINT, (id,)).await.expect("a row"),
            Work::Scan => _ = self.query::<Item>(ALL, ()).await.expect("the rows"),
            Work::Transaction => {
                let tx = self.begin().await.expect("a transaction");
                tx.query_one::<Item>(POINT, (id,)).await.expect("a row");
                tx.execute(UPDATE, (id,)).await.expect("an update");
                tx.commit().await.expect("a commit");
            }
        }
    }
}

impl Subject for mysql_async::Pool {
    async fn perform(&self, work: Work, id: u64) {
        let mut conn = self.get_conn().await.expect("a connection");
        match work {
            Work::Point => point(&mut conn, id).await,
            Work::Scan => _ = conn.exec::<Item, _, _>(ALL, ()).await.expect("the rows"),
            Work::Transaction => {
                let tx = conn.start_transaction(TxOpts::new()).await;
                let mut tx = tx.expect("a transaction");
                point(&mut tx, id).await;
                tx.exec_drop(UPDATE, (id,)).await.expect("an update");
                tx.commit().await.expect("a commit");
            }
        }
    }
}

async fn point(conn: &mut impl Queryable, id: u64) {
    let row: Option<Item> = conn.exec_first(POINT, (id,)).await.expect("an answer");
    row.expect("a row");
}

/// Each task has rows of its own, so that transactions do not wait for each other's locks.
fn contender<'a>(
    name: &str,
    runtime: &'a Runtime,
    pool: impl Subject,
    (work, tasks): (Work, u64),
) -> Contender<'a> {
    Contender::new(name, move |operations| {
        let (next_task, own_rows) = (std::cell::Cell::new(0), ROWS / tasks);
        on_tasks(runtime, tasks, operations, |share| {
            let (pool, task) = (pool.clone(), next_task.replace(next_task.get() + 1));
            async move {
                for turn in 0..share {
                    pool.perform(work, task * own_rows + turn % own_rows).await;
                }
            }
        })
    })
}

fn main() {
    let authority = Authority::new("bench");
    let server = MySqlServer::builder().tls(&authority, &authority.server());
    let (server, runtime) = (server.start(), runtime());
    server.sql(&format!(
        "CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(40), visits INT DEFAULT 0);
         INSERT INTO items (id, name)
         WITH RECURSIVE h (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM h WHERE n < 99)
         SELECT a.n * 100 + b.n, CONCAT('item ', a.n, ' ', b.n) FROM h a, h b
         WHERE a.n * 100 + b.n < {ROWS}"
    ));
    let far = Proxy::start(server.port());
    far.set_delay(Duration::from_millis(1));

    let mut table = Table::new("mysql");
    let (near, far, plain, tls) = (server.port(), far.port(), false, true);
    for (what, work, port, encrypts) in [
        ("point SELECT", Work::Point, near, plain),
        ("point SELECT, +1 ms", Work::Point, far, plain),
        ("point SELECT, TLS", Work::Point, near, tls),
        ("10,000 rows", Work::Scan, near, plain),
        (
            "read-then-write transaction",
            Work::Transaction,
            near,
            plain,
        ),
        ("10,000 rows, TLS", Work::Scan, near, tls),
        (
            "read-then-write transaction, TLS",
            Work::Transaction,
            near,
            tls,
        ),
    ] {
        for (who, tasks) in [("1 task", 1), ("64 tasks", 64)] {
            let load = Load::new(format!("{what}, {who}")).at_least(tasks);
            table.compare(load, || {
                let url = url(port, DATABASE);
                let mode = [SslMode::Disabled, SslMode::Required][usize::from(encrypts)];
                let mysql = url.parse::<MySql>().expect("a valid URL").ssl_mode(mode);
                let ours = Pool::builder(mysql).build().expect("valid limits");
                // Left to itself, the driver would move to the Unix socket, past the proxy and TLS.
                let theirs = mysql_async::Pool::new(&*format!(
                    "{url}?pool_max=10&prefer_socket=false&require_ssl={encrypts}&verify_ca=false"
                ));
                vec![
                    contender("pinjam", &runtime, ours, (work, tasks)),
                    contender("mysql_async", &runtime, theirs, (work, tasks)),
                ]
            });
        }
    }
    table.finish();
}
