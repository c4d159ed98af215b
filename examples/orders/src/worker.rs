//! A background task that confirms the orders of all tenants.

use std::time::Duration;

use pinjam::postgres::{Error, Query};

use crate::db::DbPool;

/// How long the worker rests when it finds no work, or after an error.
const PAUSE: Duration = Duration::from_millis(500);

/// Works until the pool is closed. It holds a connection only while it has an order.
pub async fn run(db: DbPool) {
    while !db.is_closed() {
        match confirm_next(&db).await {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) if db.is_closed() => break,
            // The order stays unconfirmed, so a later round picks it up.
            Err(error) => tracing::warn!("could not confirm an order: {error}"),
        }
        tokio::select! {
            () = tokio::time::sleep(PAUSE) => {}
            () = db.closed() => {}
        }
    }
}

/// Confirms the oldest order that no other instance is working on, and gives its id.
///
/// This uses `transaction` and not `transact`, because sending is an effect that a retry would
/// repeat. A crash before the commit can still send a confirmation twice, but never loses one.
///
/// # Errors
///
/// If the database or the pool fails.
pub async fn confirm_next(db: &impl Query) -> Result<Option<i64>, Error> {
    let tx = db.transaction().await?;
    let claim = "update orders set confirmed = true where id = (
                     select id from orders where not confirmed
                     order by id limit 1 for update skip locked
                 ) returning id, tenant";
    let Some(row) = tx.query_opt(claim, &[]).await? else {
        return Ok(None);
    };
    let (id, tenant): (i64, &str) = (row.get("id"), row.get("tenant"));
    // A real service would send its mail here.
    tracing::info!(id, tenant, "confirming an order");
    tx.commit().await?;
    Ok(Some(id))
}
