//! Prints the events of three commands on a pool of two. The third waits for a check-in, and no
//! third connection is made.
//!
//!     cargo run --example events

use std::time::Duration;

use pinjam::prelude::*;
use pinjam::sqlite::{Error, Sqlite};
use pinjam::{Event, EventKind};

#[derive(Pool)]
#[pool(blocking, max_size = 2)]
struct DbConfig {
    #[pool(connector)]
    database: Sqlite,
}

fn print(event: &Event<'_>) {
    match event.kind {
        EventKind::ConnectionCreated { id } => println!("connection {id} created"),
        EventKind::ConnectionReady { id, duration } => {
            println!("connection {id} ready after {duration:.1?}")
        }
        EventKind::ConnectionClosed { id, reason, .. } => {
            println!("connection {id} closed: {reason:?}")
        }
        EventKind::CheckoutStarted { site } => println!("checkout started at {site}"),
        EventKind::CheckedOut { id, duration, .. } => {
            println!("connection {id} checked out after {duration:.1?}")
        }
        EventKind::CheckedIn { id, held } => {
            println!("connection {id} checked in after {held:.1?}")
        }
        other => println!("{other:?}"),
    }
}

async fn command(db: &DbPool) -> Result<(), Error> {
    let conn = db.acquire().await?;
    conn.batch_execute("select 1").await?;
    // Stands for a slow command.
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let config = DbConfig {
        database: Sqlite::memory(),
    };
    let db = DbPool::builder(config).on_event(print).build()?;
    tokio::try_join!(command(&db), command(&db), command(&db))?;
    db.close(Duration::from_secs(5)).await?;
    Ok(())
}
