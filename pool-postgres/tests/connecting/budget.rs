//! The declared budget, against the real server.

use std::sync::LazyLock;

use pool_core::{Budget, Error, ErrorKind};
use pool_postgres::Postgres;
use testkit::postgres::{PgBouncer, PostgresServer};

use crate::{assert_says, builder, parse};

/// It has room for 17, as 3 are the superuser's.
static SERVER: LazyLock<PostgresServer> = LazyLock::new(|| {
    let server = PostgresServer::builder()
        .setting("max_connections", "20")
        .start();
    server.sql("CREATE ROLE app LOGIN PASSWORD 'x' CONNECTION LIMIT 12");
    server.sql("CREATE DATABASE small CONNECTION LIMIT 8");
    server
});

async fn warm_up(postgres: Postgres, server: usize, instances: usize) -> Result<(), Error> {
    let budget = Budget {
        server,
        reserved: 0,
        instances,
    };
    builder(postgres)
        .max_size(1)
        .budget(budget)
        .build()
        .unwrap()
        .warm_up()
        .await
}

/// A fleet of `most` fits, and one more is refused in these words.
async fn assert_room(postgres: Postgres, most: usize, words: &str) {
    warm_up(postgres.clone(), 20, most).await.unwrap();
    let error = warm_up(postgres, 20, most + 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OverBudget);
    assert_says(&error.to_string(), words);
}

#[tokio::test]
async fn warm_up_holds_the_fleet_to_the_limits_of_server_role_and_database() {
    let superuser = parse(&SERVER.url());
    let app = superuser.clone().user("app").password("x");
    assert_room(superuser.database("small"), 17, "with 3 of its 20 reserved").await;
    assert_room(app.clone(), 12, "the role's connection limit allows 12").await;
    assert_room(
        app.database("small"),
        8,
        "the database's connection limit allows 8",
    )
    .await;
}

#[tokio::test]
async fn a_server_that_is_smaller_than_declared_fails_warm_up() {
    let error = warm_up(parse(&SERVER.url()), 100, 1).await.unwrap_err();
    assert_says(
        &error.to_string(),
        "declares `server = 100`, but the server allows 20",
    );
}

#[tokio::test]
async fn behind_a_pooler_the_servers_limits_are_not_the_fleets() {
    let pooler = PgBouncer::start(&SERVER, &[]);
    warm_up(parse(&pooler.url()), 100, 100).await.unwrap();
}
