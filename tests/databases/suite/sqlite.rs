//! SQLite, which has no server and no password.

use std::sync::Arc;

use pinjam::prelude::*;
use pinjam::sqlite::{Connection, Error, Session, Sqlite};
use pinjam::{BoxError, Lender, Loan};
use testkit::Scratch;

use crate::{Database, Listener, Sessions};

suite! {
    File:
    no_session_state_reaches_the_next_borrower,
    every_borrower_finds_the_setup_done_once,
    an_abandoned_query_is_stopped,
    a_dropped_call_never_gives_its_answer_to_another,
}

#[derive(Debug, Pool)]
#[pool(blocking, setup = set_up)]
pub struct TestConfig {
    #[pool(connector)]
    file: Sqlite,
    #[pool(max_size)]
    size: usize,
}

fn set_up(connection: &mut Connection) -> Result<(), Error> {
    connection.blocking().batch_execute(crate::SETUP)
}

struct File {
    dir: Scratch,
    /// Each endless query holds a clone while it runs.
    spinners: Arc<()>,
}

impl Database for File {
    type Config = TestConfig;

    fn create() -> Self {
        let (dir, spinners) = (Scratch::new(), Arc::default());
        Self { dir, spinners }
    }

    fn url(&self) -> String {
        format!("sqlite://{}/test.db", self.dir.path().display())
    }

    fn pool(url: &str, size: usize, listener: Listener) -> Result<Lender<TestConfig>, BoxError> {
        let file = url.parse()?;
        let builder = TestPool::builder(TestConfig { file, size });
        Ok(Lender::clone(&*builder.on_event(listener).build()?))
    }

    async fn echo(pool: &Lender<TestConfig>, number: i64) -> Result<i64, BoxError> {
        let answer = pool.query_one("SELECT ?", (number,), |row| row.get(0));
        Ok(answer.await?)
    }

    async fn spin(&self, pool: &Lender<TestConfig>) {
        let sql = "WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up)
                   SELECT COUNT(*) FROM up";
        let spinners = Arc::downgrade(&self.spinners);
        let spin = move |session: &mut Session| {
            let _running = spinners.upgrade();
            session.query_one(sql, (), |_| Ok(()))
        };
        pool.run(spin).await.unwrap();
    }

    fn is_spinning(&self) -> bool {
        Arc::strong_count(&self.spinners) > 1
    }
}

impl Sessions for File {
    const CHANGES: &[(&str, &str)] = &[
        (
            "CREATE TEMPORARY TABLE items AS SELECT 1 id",
            "SELECT COUNT(*) FROM items",
        ),
        ("PRAGMA foreign_keys = OFF", "PRAGMA foreign_keys"),
        (
            "ATTACH ':memory:' AS other",
            "SELECT COUNT(*) FROM pragma_database_list",
        ),
    ];

    async fn batch(loan: &Loan<TestConfig>, sql: &str) {
        loan.batch_execute(sql).await.unwrap();
    }

    async fn number(loan: &Loan<TestConfig>, sql: &str) -> i64 {
        loan.query_one(sql, (), |row| row.get(0)).await.unwrap()
    }
}
