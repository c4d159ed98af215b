//! What the SQL servers' modules share.

/// Runs every check on one server. The module around it supplies a `TestConfig`, the adapter's
/// `Connection`, `Error` and `Query`, the test kit's `PASSWORD` and `url`, and the dialect:
/// `REFUSAL`, `SPIN`, `CHANGES`, `count_spinning`, `echo` and `number`.
macro_rules! sql_server {
    ($server:ty) => {
        use pinjam::{BoxError, Lender, Loan};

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

        async fn set_up(connection: &mut Connection) -> Result<(), Error> {
            connection.batch_execute(crate::SETUP).await
        }

        type Instance = crate::OnServer<$server>;

        impl Database for Instance {
            type Config = TestConfig;

            fn create() -> Self {
                let server = <$server>::shared();
                Self::new(server.create_database(), server)
            }

            fn url(&self) -> String {
                url(self.server.port(), &self.database)
            }

            fn pool(
                url: &str,
                size: usize,
                listener: Listener,
            ) -> Result<Lender<TestConfig>, BoxError> {
                let server = url.parse()?;
                let builder = TestPool::builder(TestConfig { server, size });
                Ok(Lender::clone(&*builder.on_event(listener).build()?))
            }

            async fn echo(pool: &Lender<TestConfig>, number: i64) -> Result<i64, BoxError> {
                Ok(echo(pool, number).await?)
            }

            async fn spin(&self, pool: &Lender<TestConfig>) {
                pool.batch_execute(SPIN).await.unwrap();
            }

            fn is_spinning(&self) -> bool {
                self.server.sql(&count_spinning(&self.database)) != "0"
            }
        }

        impl Sessions for Instance {
            const CHANGES: &[(&str, &str)] = CHANGES;

            async fn batch(loan: &Loan<TestConfig>, sql: &str) {
                loan.batch_execute(sql).await.unwrap();
            }

            async fn number(loan: &Loan<TestConfig>, sql: &str) -> i64 {
                number(loan, sql).await.unwrap()
            }
        }

        impl Served for Instance {
            const PASSWORD: &str = PASSWORD;
            const REFUSAL: &str = REFUSAL;

            fn create_alone() -> Self {
                let server = <$server>::start();
                Self::new(server.create_database(), Box::new(server))
            }

            fn server(&self) -> &testkit::Server {
                &self.server
            }
        }
    };
}
