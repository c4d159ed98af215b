//! PostgreSQL.

use pinjam::postgres::{Connection, Error, Postgres};
use pinjam::prelude::*;
use pinjam::{BoxError, Lender, Loan};
use testkit::postgres::{PASSWORD, PostgresServer, url};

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
    server: Postgres,
    #[pool(max_size)]
    size: usize,
}

async fn set_up(connection: &mut Connection) -> Result<(), Error> {
    connection.batch_execute(crate::SETUP).await
}

type Instance = crate::OnServer<PostgresServer>;

impl Database for Instance {
    type Config = TestConfig;

    fn create() -> Self {
        let server = PostgresServer::shared();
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
        Ok(pool.query_one("SELECT $1::int8", &[&number]).await?.get(0))
    }

    async fn spin(&self, pool: &Lender<TestConfig>) {
        pool.batch_execute("SELECT pg_sleep(3600)").await.unwrap();
    }

    fn is_spinning(&self) -> bool {
        let sql = format!(
            "SELECT count(*) FROM pg_stat_activity \
             WHERE datname = '{}' AND wait_event = 'PgSleep'",
            self.database
        );
        self.server.sql(&sql) != "0"
    }
}

impl Sessions for Instance {
    const CHANGES: &[(&str, &str)] = &[
        (
            "CREATE TEMPORARY TABLE scratch ()",
            "SELECT count(to_regclass('scratch'))",
        ),
        (
            "SET work_mem = 777",
            "SELECT setting::int8 FROM pg_settings WHERE name = 'work_mem'",
        ),
        ("SET ROLE pg_monitor", "SELECT length(current_user)::int8"),
        (
            "LISTEN news",
            "SELECT count(*) FROM pg_listening_channels()",
        ),
        (
            "SELECT pg_advisory_lock(7)",
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'",
        ),
    ];

    async fn batch(loan: &Loan<TestConfig>, sql: &str) {
        loan.batch_execute(sql).await.unwrap();
    }

    async fn number(loan: &Loan<TestConfig>, sql: &str) -> i64 {
        loan.query_one(sql, &[]).await.unwrap().get(0)
    }
}

impl Served for Instance {
    const PASSWORD: &str = PASSWORD;
    const REFUSAL: &str = "password authentication failed";

    fn create_alone() -> Self {
        let server = PostgresServer::start();
        Self::new(server.create_database(), Box::new(server))
    }

    fn server(&self) -> &testkit::Server {
        &self.server
    }
}
