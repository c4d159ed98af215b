//! MariaDB, or MySQL.

use pinjam::mysql::{Connection, Error, MySql};
use pinjam::prelude::*;
use pinjam::{BoxError, Lender, Loan};
use testkit::mysql::{MySqlServer, PASSWORD, url};

use crate::{Database, Listener, Served, Sessions};

suite! {
    Instance:
    no_session_state_reaches_the_next_borrower,
    every_borrower_finds_the_setup_done_once,
    an_abandoned_query_is_stopped,
    a_dropped_call_never_gives_its_answer_to_another,
    no_query_fails_once_a_restarted_server_is_back,
    a_wrong_password_is_named_within_a_second,
    no_output_shows_the_password,
}

#[derive(Debug, Pool)]
#[pool(setup = set_up)]
pub struct TestConfig {
    #[pool(connector)]
    server: MySql,
    #[pool(max_size)]
    size: usize,
}

async fn set_up(connection: &mut Connection) -> Result<(), Error> {
    connection.batch_execute(crate::SETUP).await
}

type Instance = crate::OnServer<MySqlServer>;

impl Database for Instance {
    type Config = TestConfig;

    fn create() -> Self {
        let server = MySqlServer::shared();
        Self::new(server.create_database(), server)
    }

    fn url(&self) -> String {
        url(self.server.port(), &self.database)
    }

    fn pool(url: &str, size: usize, listener: Listener) -> Result<Lender<TestConfig>, BoxError> {
        let server = url.parse()?;
        let builder = TestPool::builder(TestConfig { server, size });
        Ok(Lender::clone(&*builder.on_event(listener).build()?))
    }

    async fn echo(pool: &Lender<TestConfig>, number: i64) -> Result<i64, BoxError> {
        Ok(pool.query_one("SELECT ?", (number,)).await?)
    }

    async fn spin(&self, pool: &Lender<TestConfig>) {
        pool.batch_execute("SELECT BENCHMARK(100000000000, SLEEP(0.001))")
            .await
            .unwrap();
    }

    fn is_spinning(&self) -> bool {
        let sql = format!(
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST \
             WHERE DB = '{}' AND INFO LIKE 'SELECT BENCHMARK%'",
            self.database
        );
        self.server.sql(&sql) != "0"
    }
}

impl Sessions for Instance {
    const CHANGES: &[(&str, &str)] = &[
        (
            "CREATE TEMPORARY TABLE items AS SELECT 1 id",
            "SELECT COUNT(*) FROM items",
        ),
        ("SET @secret = 1", "SELECT @secret IS NULL"),
        (
            "SET div_precision_increment = 9",
            "SELECT @@div_precision_increment",
        ),
        ("USE app", "SELECT DATABASE() = 'app'"),
        ("DO GET_LOCK('shared', 0)", "SELECT IS_FREE_LOCK('shared')"),
    ];

    async fn batch(loan: &Loan<TestConfig>, sql: &str) {
        loan.batch_execute(sql).await.unwrap();
    }

    async fn number(loan: &Loan<TestConfig>, sql: &str) -> i64 {
        loan.query_one(sql, ()).await.unwrap()
    }
}

impl Served for Instance {
    const PASSWORD: &str = PASSWORD;
    const REFUSAL: &str = "Access denied for user";

    fn create_alone() -> Self {
        let server = MySqlServer::start();
        Self::new(server.create_database(), Box::new(server))
    }

    fn server(&self) -> &testkit::Server {
        &self.server
    }
}
