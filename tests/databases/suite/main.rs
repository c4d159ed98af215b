//! What every database adapter promises. Each check is written once, in `checks`, and each
//! database's module says how to do the few things that the checks need.

/// Makes a test of each named check, for one database.
macro_rules! suite {
    ($database:ty: $($check:ident),* $(,)?) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $check() {
            crate::checks::$check::<$database>().await;
        }
    )*};
}

#[macro_use]
mod sql_server;

mod checks;
#[cfg(feature = "mongodb")]
mod mongodb;
mod mysql;
mod postgres;
mod sqlite;

use std::fmt::Debug;
use std::ops::Deref;

use pinjam::{BoxError, Event, Lend, Lender, Loan};

type Listener = Box<dyn Fn(&Event<'_>) + Send + Sync>;

const SETUP: &str = "CREATE TEMPORARY TABLE prepared AS SELECT 1 AS id";

/// A database of one test's own.
trait Database {
    /// A derived configuration.
    type Config: Lend + Debug;

    fn create() -> Self;

    fn url(&self) -> String;

    /// A pool of `size`, at default settings otherwise.
    fn pool(url: &str, size: usize, listener: Listener) -> Result<Lender<Self::Config>, BoxError>;

    /// Has the database say `number` back.
    async fn echo(pool: &Lender<Self::Config>, number: i64) -> Result<i64, BoxError>;

    /// Runs a query that does not end unless it is stopped.
    async fn spin(&self, pool: &Lender<Self::Config>);

    fn is_spinning(&self) -> bool;
}

/// A database whose connections have state, and whose configuration's `setup` runs [`SETUP`].
trait Sessions: Database {
    /// Statements that change the session, each with a query whose number shows the change.
    const CHANGES: &[(&str, &str)];

    async fn batch(loan: &Loan<Self::Config>, sql: &str);

    async fn number(loan: &Loan<Self::Config>, sql: &str) -> i64;
}

/// A database on a server, which takes a password.
trait Served: Database {
    /// The one in the URL.
    const PASSWORD: &str;

    /// The server's words for a wrong one.
    const REFUSAL: &str;

    /// A database on a server that no other test uses.
    fn create_alone() -> Self;

    fn server(&self) -> &testkit::Server;
}

/// A named database on a server, which is either shared or the test's own.
struct OnServer<S> {
    database: String,
    server: Box<dyn Deref<Target = S>>,
}

impl<S> OnServer<S> {
    fn new(database: String, server: impl Deref<Target = S> + 'static) -> Self {
        let server = Box::new(server);
        Self { database, server }
    }
}
