//! The pool, its migrations, and the scope in which a tenant's statements run.

use pinjam::postgres::Postgres;
use pinjam::prelude::*;
use pinjam::{Lender, Scope, TimeLimit};

mod embedded {
    refinery::embed_migrations!("migrations");
}

/// Any number that no other program uses as an advisory lock in this database.
const MIGRATION_LOCK: i64 = 0x6f72_6465_7273;

/// The pool's configuration. The compiler checks that four instances fit the server.
#[derive(Pool)]
#[pool(max_waiters = 200, budget(server = 100, reserved = 3, instances = 4))]
pub struct DbConfig {
    /// The database. Its login role owns the tables, and so sees every tenant's rows.
    #[pool(connector, env = "DATABASE_URL")]
    pub server: Postgres,
    /// How many connections this instance may open.
    #[pool(max_size, at_most = 20, env = "DB_POOL_SIZE", default = 10)]
    pub size: usize,
    /// How long a request may take for a query or a transaction, with its wait for a connection.
    #[pool(env = "DB_REQUEST_TIMEOUT", default = "2s")]
    pub request_timeout: TimeLimit,
}

/// Brings the schema up to date.
///
/// # Errors
///
/// If the database cannot be reached, or a migration fails.
pub async fn migrate(db: &DbPool) -> anyhow::Result<()> {
    let mut conn = db.acquire().await?;
    // Instances that start together take turns. The end of the loan releases the lock.
    conn.execute("select pg_advisory_lock($1)", &[&MIGRATION_LOCK])
        .await?;
    embedded::migrations::runner()
        .run_async(conn.client_mut())
        .await?;
    Ok(())
}

/// A scope of `db` in which every statement can read and write only this tenant's rows.
pub fn as_tenant(db: &Lender<DbConfig>, tenant: &str) -> Scope<DbConfig> {
    db.scope()
        .role("orders_tenant")
        .setting("app.tenant", tenant)
}
