//! Writes to a primary and reads from a replica. The two pools are different types, so passing the
//! replica to a function that writes does not compile.
//!
//!     DATABASE_URL=postgres://... REPLICA_URL=postgres://... cargo run --example replica
//!
//! With no standby at hand, give the same URL twice. It makes a table `example_posts`, and drops it
//! at the end.

use std::time::Duration;

use pinjam::Writable;
use pinjam::postgres::{Error, Postgres, Query};
use pinjam::prelude::*;

#[derive(Pool)]
#[pool(max_size = 5, budget(server = 100, reserved = 3, instances = 4))]
struct Primary {
    #[pool(connector, env = "DATABASE_URL")]
    server: Postgres,
}

#[derive(Pool)]
#[pool(
    read_only,
    max_size = 20,
    budget(server = 100, reserved = 3, instances = 4)
)]
struct Replica {
    #[pool(connector, env = "REPLICA_URL")]
    server: Postgres,
}

/// Takes the primary's pool or one of its loans. A transaction does not carry its pool's type, so
/// a function that begins one takes `&PrimaryPool`, and its helpers take `&impl Query`.
async fn publish(db: &(impl Query + Writable), title: &str) -> Result<u64, Error> {
    db.execute("insert into example_posts values ($1)", &[&title])
        .await
}

async fn titles(db: &impl Query) -> Result<Vec<String>, Error> {
    let rows = db.query("select title from example_posts", &[]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// A replica lags. To read your own writes there, wait until it has replayed them.
async fn catch_up(replica: &ReplicaPool, primary: &PrimaryPool) -> Result<(), Error> {
    let written = primary
        .query_one("select pg_current_wal_lsn()::text", &[])
        .await?;
    let written: String = written.get(0);
    let behind = "select where pg_is_in_recovery() and pg_last_wal_replay_lsn() < $1::text::pg_lsn";
    while replica.query_opt(behind, &[&written]).await?.is_some() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

async fn show(primary: &PrimaryPool, replica: &ReplicaPool) -> anyhow::Result<()> {
    publish(primary, "Hello").await?;
    tokio::time::timeout(Duration::from_secs(30), catch_up(replica, primary)).await??;
    println!("the replica has {:?}", titles(replica).await?);

    // The compiler cannot see a write inside SQL text, so the server refuses it.
    if let Err(refusal) = replica.execute("delete from example_posts", &[]).await {
        println!("the replica refuses: {refusal}");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (primary, replica) = (PrimaryPool::from_env()?, ReplicaPool::from_env()?);
    tokio::try_join!(primary.warm_up(), replica.warm_up())?;
    primary
        .batch_execute("create table example_posts (title text)")
        .await?;
    let shown = show(&primary, &replica).await;
    primary.batch_execute("drop table example_posts").await?;
    shown
}
