use pinjam::postgres::{Connection as Resource, Error, Postgres};
use pinjam::prelude::*;

use crate::{Answer, with_long_timeouts};

#[path = "cancellation.rs"]
mod cancellation;
#[path = "shared.rs"]
mod shared;

const IS_NATIVE: bool = true;
const HAS_FENCE: bool = true;

fn builder(server: Postgres) -> pinjam::Builder<Pool<Postgres>> {
    with_long_timeouts!(Pool::builder(server))
}

fn describe(error: Error) -> String {
    (error.code()).map_or_else(|| error.to_string(), |code| code.code().to_owned())
}

async fn batch(connection: &mut Resource, sql: &str) -> Answer<()> {
    connection.batch_execute(sql).await.map_err(describe)
}

async fn text(connection: &mut Resource, sql: &'static str) -> Answer<String> {
    let row = connection.query_one(sql, &[]).await;
    row.map(|row| row.get(0)).map_err(describe)
}

async fn begin(connection: &mut Resource) {
    batch(connection, "begin").await.unwrap();
}

async fn transaction(connection: &mut Resource, sql: &'static str) {
    let transaction = connection.transaction().await.unwrap();
    transaction.batch_execute(sql).await.unwrap();
    transaction.commit().await.unwrap();
}
