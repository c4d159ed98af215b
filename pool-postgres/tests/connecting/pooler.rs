//! Logging in through PgBouncer.

use std::time::Duration;

use pool_postgres::Postgres;
use testkit::postgres::{self, PgBouncer, PostgresServer};

use crate::{ask, assert_says, builder, parse, pool, refusal};

/// One that refuses the startup packet's `options`, and one that drops them without a word.
fn poolers() -> [PgBouncer; 2] {
    let start = |settings| PgBouncer::start(PostgresServer::shared(), settings);
    [start(&[]), start(&["ignore_startup_parameters = options"])]
}

fn through(pooler: &PgBouncer, database: &str) -> Postgres {
    parse(&postgres::url(pooler.port(), database))
}

#[tokio::test]
async fn settings_that_a_pooler_loses_are_an_error_with_the_remedy() {
    for pooler in poolers() {
        let postgres = parse(&pooler.url());
        let limited = pool(postgres.clone().statement_timeout(Duration::from_secs(50)));
        assert_says(
            &refusal(&limited).await,
            "ALTER ROLE .. SET statement_timeout",
        );
        let read_only = builder(postgres).read_only().build().unwrap();
        assert_says(&refusal(&read_only).await, "default_transaction_read_only");
    }
}

#[tokio::test]
async fn settings_that_the_server_gives_anyway_are_accepted() {
    let server = PostgresServer::shared();
    let database = server.create_database();
    for setting in [
        "statement_timeout = '50s'",
        "search_path = app, public",
        "default_transaction_read_only = true",
    ] {
        server.sql(&format!(
            "ALTER ROLE pinjam IN DATABASE {database} SET {setting}"
        ));
    }
    for pooler in poolers() {
        let postgres = through(&pooler, &database)
            .statement_timeout(Duration::from_secs(50))
            .search_path(["app", "public"])
            .application_name("till");
        let db = builder(postgres).read_only().build().unwrap();
        assert_eq!(
            ask(&db, "current_setting('application_name')").await,
            "till"
        );
    }
}

#[tokio::test]
async fn a_poolers_refusals_are_permanent() {
    let pooler = PgBouncer::start(PostgresServer::shared(), &[]);
    let postgres = parse(&pooler.url());
    assert_says(
        &refusal(&pool(postgres.clone().password("wrong"))).await,
        "authentication failed",
    );
    let with_options = postgres.param("options", "-c geqo_seed=0.5").unwrap();
    assert_says(
        &refusal(&pool(with_options)).await,
        "unsupported startup parameter",
    );
}
