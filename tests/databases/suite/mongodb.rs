//! MongoDB. Its connections have no state, so the checks of sessions do not apply.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinjam::mongodb::MongoDb;
use pinjam::mongodb::bson::{Document, doc};
use pinjam::prelude::*;
use pinjam::{BoxError, Lender};
use testkit::mongodb::MongoServer;

use crate::{Database, Listener, Served};

suite! {
    Instance:
    an_abandoned_query_is_stopped,
    a_dropped_call_never_gives_its_answer_to_another,
    no_query_fails_once_a_restarted_server_is_back,
    a_wrong_password_is_named_within_a_second,
    no_output_shows_the_password,
}

#[derive(Debug, Pool)]
pub struct TestConfig {
    #[pool(connector)]
    server: MongoDb,
    #[pool(max_size)]
    size: usize,
}

type Instance = crate::OnServer<MongoServer>;

impl Instance {
    /// A new database, with a user and one document.
    fn on(server: impl Deref<Target = MongoServer> + 'static) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let it = Self::new(format!("test{}", NEXT.fetch_add(1, Relaxed)), server);
        let user = doc! { "createUser": "app", "pwd": Self::PASSWORD, "roles": ["readWrite"] };
        it.command(&it.database, user);
        let row = doc! { "insert": "rows", "documents": [{}], "writeConcern": { "j": true } };
        it.command(&it.database, row);
        it
    }

    fn command(&self, database: &str, command: Document) -> Document {
        let server: MongoDb = self.server.url(database).parse().unwrap();
        tokio::task::block_in_place(|| {
            let pool = Pool::builder(server).build().unwrap();
            let mongo = pool.pinjam().unwrap();
            mongo
                .block_on(mongo.database(database).run_command(command))
                .unwrap()
        })
    }
}

impl Database for Instance {
    type Config = TestConfig;

    fn create() -> Self {
        Self::on(MongoServer::shared())
    }

    fn url(&self) -> String {
        let login = format!("//app:{}@", Self::PASSWORD);
        self.server.url(&self.database).replace("//", &login)
    }

    fn pool(url: &str, size: usize, listener: Listener) -> Result<Lender<TestConfig>, BoxError> {
        let server = url.parse()?;
        let builder = TestPool::builder(TestConfig { server, size });
        Ok(Lender::clone(&*builder.on_event(listener).build()?))
    }

    async fn echo(pool: &Lender<TestConfig>, number: i64) -> Result<i64, BoxError> {
        let mongo = pool.acquire().await?;
        let rows = mongo.collection::<Document>("rows");
        let query = rows
            .find_one(doc! {})
            .projection(doc! { "echo": { "$literal": number } });
        Ok(query.await?.ok_or("no row")?.get_i64("echo")?)
    }

    async fn spin(&self, pool: &Lender<TestConfig>) {
        let mongo = pool.acquire().await.unwrap();
        let rows = mongo.collection::<Document>("rows");
        rows.find_one(doc! { "$where": "sleep(3600000)" })
            .await
            .unwrap();
    }

    fn is_spinning(&self) -> bool {
        let filter = doc! {
            "currentOp": 1,
            "ns": format!("{}.rows", self.database),
            "command.filter": { "$exists": true },
        };
        !self
            .command("admin", filter)
            .get_array("inprog")
            .unwrap()
            .is_empty()
    }
}

impl Served for Instance {
    const PASSWORD: &str = "correct-horse";
    const REFUSAL: &str = "Authentication failed";

    fn create_alone() -> Self {
        Self::on(Box::new(MongoServer::start(&[])))
    }

    fn server(&self) -> &testkit::Server {
        &self.server
    }
}
