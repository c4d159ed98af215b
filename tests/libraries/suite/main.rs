//! The sqlx and diesel connectors on real servers.
//!
//! `shared.rs` and `cancellation.rs` are compiled once for each connector, the native one included.
//! Each `with_*` module gives them the few calls that differ.

#![allow(
    clippy::duplicate_mod,
    reason = "the shared tests run on each connector"
)]

mod with_diesel;
mod with_diesel_async;
mod with_native;
mod with_sqlx;

use std::time::{Duration, Instant};

use pinjam::postgres::Postgres;
use testkit::postgres::{PostgresServer, url};

/// Longer than any wait that should end by itself, even on a busy machine.
const AGES: Duration = Duration::from_secs(60);

/// A value, or the SQLSTATE or text of an error.
type Answer<T> = Result<T, String>;

/// A database of the test's own on the shared server, whose time zone is not UTC.
struct Database {
    name: String,
}

impl Database {
    fn new() -> Self {
        let name = PostgresServer::shared().create_database();
        let database = Self { name };
        database.sql(&format!(
            "alter database {} set timezone = 'Asia/Jakarta'; create table items (id int)",
            database.name
        ));
        database
    }

    fn connector(&self) -> Postgres {
        self.connector_at(PostgresServer::shared().port())
    }

    fn connector_at(&self, port: u16) -> Postgres {
        url(port, &self.name).parse().unwrap()
    }

    /// A connector whose URL ends with `parameter`.
    fn connector_with(&self, parameter: &str) -> Postgres {
        let url = url(PostgresServer::shared().port(), &self.name);
        let separator = if url.contains('?') { '&' } else { '?' };
        format!("{url}{separator}{parameter}").parse().unwrap()
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        PostgresServer::shared().sql_in(&self.name, sql)
    }

    /// Creates a role whose name is unique on the server.
    fn role(&self, name: &str) -> String {
        let role = format!("{}_{name}", self.name);
        self.sql(&format!("create role {role}"));
        role
    }

    async fn wait_for_sleepers(&self, count: usize) {
        let sql = "select count(*) from pg_stat_activity \
                   where datname = current_database() and wait_event = 'PgSleep'";
        let started = Instant::now();
        while self.sql(sql) != count.to_string() {
            assert!(started.elapsed() < AGES, "there never were {count} asleep");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// A builder of one connection, with limits that a busy machine does not reach.
macro_rules! with_long_timeouts {
    ($builder:expr) => {
        $builder
            .max_size(1)
            .acquire_timeout(crate::AGES)
            .connect_timeout(crate::AGES)
            .validate_timeout(crate::AGES)
            .reset_timeout(crate::AGES)
    };
}
use with_long_timeouts;
