//! The shared SQL layer. Each test is written once, and runs on every database.

#[macro_use]
mod observed;
#[macro_use]
mod transactions;

mod recorder;

use std::time::Duration;

/// Long enough for anything on a heavily loaded machine.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

const SCHEMA: &str = "CREATE TABLE items (id INT PRIMARY KEY, n INT NOT NULL DEFAULT 0);
                      INSERT INTO items (id) VALUES (1), (2)";

/// The helpers and the tests that the databases share. The module around this supplies `Db`, the
/// adapter's names, `builder`, `number`, and the dialect's constants.
macro_rules! every_database {
    () => {
        /// A pool on a database of its own, whose table `items` has the rows 1 and 2.
        async fn pool(builder: pinjam::Builder<Db>) -> Db {
            let builder = builder.acquire_timeout(crate::TEST_TIMEOUT);
            let db = builder
                .connect_timeout(crate::TEST_TIMEOUT)
                .build()
                .unwrap();
            db.batch_execute(crate::SCHEMA).await.unwrap();
            db
        }

        async fn insert(db: &(impl Query + ?Sized), id: i32) -> Result<(), Error> {
            let sql = format!("INSERT INTO items (id) VALUES ({id})");
            db.batch_execute(&sql).await
        }

        async fn count(db: &impl Query) -> i64 {
            number(db, "SELECT COUNT(*) FROM items").await.unwrap()
        }

        observed_tests!();
        transaction_tests!();
    };
}

mod postgres {
    use pinjam::postgres::{DynQuery, Error, ErrorKind, Isolation, Postgres, Query};
    use pinjam::prelude::*;
    use testkit::postgres::{PostgresServer, url};

    type Db = Pool<Postgres>;

    const SYSTEM: &str = "postgresql";
    const DUPLICATE_KEY: &str = "23505";
    const SLOW: &str = "SELECT pg_sleep(30)";
    const CONFLICT: &str = "DO $$ BEGIN RAISE serialization_failure; END $$";

    fn builder() -> pinjam::Builder<Db> {
        builder_at(PostgresServer::shared().port())
    }

    fn builder_at(port: u16) -> pinjam::Builder<Db> {
        let database = PostgresServer::shared().create_database();
        Pool::builder(url(port, &database).parse().unwrap())
    }

    async fn number(db: &impl Query, sql: &str) -> Result<i64, Error> {
        Ok(db.query_one(sql, &[]).await?.try_get(0)?)
    }

    every_database!();
    server_transaction_tests!(PostgresServer);

    #[tokio::test(flavor = "multi_thread")]
    async fn the_span_of_a_batch_has_its_statements() {
        let (db, recorder) = observed("batch", builder()).await;
        let batch = db.batch().add("DELETE FROM items -- all", &[]);
        batch.add("SELECT 'hunter2'", &[]).run().await.unwrap();
        let span = recorder.last_span();
        assert_eq!(span["otel.name"], "DELETE items");
        assert_eq!(span["db.query.text"], "DELETE FROM items ; SELECT ?");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_conflict_at_the_commit_is_retried() {
        let db = pool(builder()).await;
        let attempts = std::sync::atomic::AtomicUsize::new(0);
        let write_skew = db.transact_with(Isolation::Serializable, async |tx| {
            number(&tx, "SELECT SUM(n) FROM items").await?;
            tx.batch_execute("UPDATE items SET n = n + 1 WHERE id = 1")
                .await?;
            if attempts.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0 {
                let other = db.begin_with(Isolation::Serializable).await?;
                number(&other, "SELECT SUM(n) FROM items").await?;
                other
                    .batch_execute("UPDATE items SET n = n + 1 WHERE id = 2")
                    .await?;
                other.commit().await?;
            }
            Ok::<(), Error>(())
        });
        write_skew.await.unwrap();
        assert_eq!(attempts.into_inner(), 2);
        assert_eq!(number(&db, "SELECT SUM(n) FROM items").await.unwrap(), 2);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn owned_streams_outlive_the_pools_handle_and_return_their_loan() {
        let db = pool(builder().max_size(1)).await;
        let mut copy = db
            .clone()
            .copy_in_owned("COPY items FROM STDIN")
            .await
            .unwrap();
        let stored = tokio::spawn(async move {
            copy.send("3\t0\n").await?;
            copy.finish().await
        });
        assert_eq!(stored.await.unwrap().unwrap(), 1);

        let sql = "SELECT id FROM items ORDER BY id";
        let rows = db.clone().blocking().query_stream_owned(sql, &[]).unwrap();
        let ids = std::thread::spawn(|| rows.map(|row| row.unwrap().get(0)).collect::<Vec<i32>>());
        assert_eq!(ids.join().unwrap(), [1, 2, 3]);

        let mut data = db
            .clone()
            .copy_out_owned("COPY items TO STDOUT")
            .await
            .unwrap();
        let first = tokio::spawn(async move { data.next().await });
        assert_eq!(first.await.unwrap().unwrap().unwrap(), "1\t0\n");
        assert_eq!(count(&db).await, 3);
    }
}

mod mysql {
    use pinjam::mysql::{DynQuery, Error, ErrorKind, Isolation, MySql, Query};
    use pinjam::prelude::*;
    use testkit::mysql::{MySqlServer, url};

    type Db = Pool<MySql>;

    const SYSTEM: &str = "mysql";
    const DUPLICATE_KEY: &str = "1062";
    const SLOW: &str = "DO SLEEP(30)";
    const CONFLICT: &str = "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213";

    fn builder() -> pinjam::Builder<Db> {
        builder_at(MySqlServer::shared().port())
    }

    fn builder_at(port: u16) -> pinjam::Builder<Db> {
        let database = MySqlServer::shared().create_database();
        Pool::builder(url(port, &database).parse().unwrap())
    }

    async fn number(db: &impl Query, sql: &str) -> Result<i64, Error> {
        db.query_one(sql, ()).await
    }

    every_database!();
    server_transaction_tests!(MySqlServer);
}

mod sqlite {
    use pinjam::prelude::*;
    use pinjam::sqlite::{DynQuery, Error, ErrorKind, Query, Sqlite};

    type Db = pinjam::blocking::Pool<Sqlite>;

    const SYSTEM: &str = "sqlite";
    const DUPLICATE_KEY: &str = "1555";
    const SLOW: &str = "WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up)
                        SELECT COUNT(*) FROM up";

    fn builder() -> pinjam::Builder<Db> {
        Db::builder(Sqlite::memory())
    }

    async fn number(db: &impl Query, sql: &str) -> Result<i64, Error> {
        db.query_one(sql, (), |row| row.get(0)).await
    }

    every_database!();

    #[tokio::test(flavor = "multi_thread")]
    async fn a_call_with_a_literal_text_as_a_parameter_can_be_spawned() {
        async fn length(db: &impl Query) -> Result<i64, Error> {
            db.query_one("SELECT length(?)", ["tea"], |row| row.get(0))
                .await
        }
        let db = pool(builder()).await;
        let task = tokio::spawn(async move { length(&db).await });
        assert_eq!(task.await.unwrap().unwrap(), 3);
    }
}
