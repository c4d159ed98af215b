//! Tenants who share one pool and one table, kept apart by PostgreSQL's row-level security.
//!
//!     DATABASE_URL=postgres://... cargo run --example tenants
//!
//! It needs the right to create roles. It makes a role `example_tenant` and a table
//! `example_invoices`, and drops both at the end.

use pinjam::postgres::{Error, Postgres, Transaction};
use pinjam::prelude::*;

// One connection, to show that each borrower still finds it clean.
#[derive(Pool)]
#[pool(max_size = 1)]
struct DbConfig {
    #[pool(connector, env = "DATABASE_URL")]
    server: Postgres,
}

// A superuser or the table's owner passes every policy, so the tenants get a role that is neither.
const SCHEMA: &str = "
    create role example_tenant;
    grant example_tenant to current_user;
    create table example_invoices (tenant text not null, amount int not null);
    grant select, insert on example_invoices to example_tenant;
    alter table example_invoices enable row level security;
    create policy own_rows on example_invoices using (tenant = current_setting('app.tenant'))";

/// Both settings end with the transaction, so this is also right behind PgBouncer.
async fn begin_as(db: &DbPool, tenant: &str) -> Result<Transaction<'static>, Error> {
    let tx = db.begin().await?;
    let sql =
        "select set_config('role', 'example_tenant', true), set_config('app.tenant', $1, true)";
    tx.execute(sql, &[&tenant]).await?;
    Ok(tx)
}

async fn invoice(tx: &Transaction<'_>, tenant: &str, amount: i32) -> Result<u64, Error> {
    tx.execute(
        "insert into example_invoices values ($1, $2)",
        &[&tenant, &amount],
    )
    .await
}

async fn show(db: &DbPool) -> Result<(), Error> {
    for (tenant, amount) in [("acme", 100), ("acme", 20), ("globex", 7)] {
        let tx = begin_as(db, tenant).await?;
        invoice(&tx, tenant, amount).await?;
        tx.commit().await?;
    }

    let tx = begin_as(db, "globex").await?;
    invoice(&tx, "globex", 1000).await?;
    if let Err(refusal) = invoice(&tx, "acme", 1).await {
        println!("globex cannot write for acme: {refusal}");
    }
    // Rolls back, the invoice for 1000 included.
    drop(tx);

    for tenant in ["acme", "globex"] {
        let tx = begin_as(db, tenant).await?;
        let row = tx
            .query_one("select sum(amount) from example_invoices", &[])
            .await?;
        println!("{tenant} sees a total of {}", row.get::<_, i64>(0));
        tx.commit().await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let db = DbPool::from_env()?;
    db.warm_up().await?;
    db.batch_execute(SCHEMA).await?;
    let shown = show(&db).await;
    db.batch_execute("drop table example_invoices; drop role example_tenant")
        .await?;
    Ok(shown?)
}
