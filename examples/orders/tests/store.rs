//! The store's tests. They share one database, and each works in a transaction that is rolled back.

use orders::db::{self, DbConfig, DbPool};
use orders::store::{self, Error, NewOrder};
use orders::worker;
use pinjam::postgres::{Isolation, Transaction};
use pinjam::prelude::*;
use testkit::postgres::PostgresServer;
use tokio::sync::OnceCell;

/// A transaction of this tenant's, which is never committed. Each test names its own tenant, so
/// that no test waits for another's rows.
async fn transaction_as(tenant: &str) -> Transaction<'static> {
    static DB: OnceCell<DbPool> = OnceCell::const_new();
    let open = async || {
        let config = DbConfig {
            server: PostgresServer::shared().url().parse().unwrap(),
            size: 10,
            request_timeout: pinjam::TimeLimit::Never,
        };
        let db = DbPool::new(config).unwrap();
        db::migrate(&db).await.unwrap();
        db
    };
    let db = db::as_tenant(DB.get_or_init(open).await, tenant);
    // A savepoint cannot raise the isolation, so this is the strongest that the store asks for.
    db.begin_with(Isolation::Serializable).await.unwrap()
}

fn tea(quantity: i32) -> NewOrder {
    let sku = "tea".to_owned();
    NewOrder { sku, quantity }
}

#[tokio::test]
async fn an_order_takes_its_goods_from_the_stock() -> Result<(), Error> {
    let db = transaction_as("stock").await;
    store::set_stock(&db, "tea", 5).await?;
    let placed = store::place_order(&db, &tea(3)).await?;
    assert_eq!(store::order(&db, placed.id).await?, placed);

    let refused = store::place_order(&db, &tea(3)).await;
    assert!(matches!(refused, Err(Error::OutOfStock(2))), "{refused:?}");
    assert_eq!(store::latest_orders(&db).await?, [placed]);
    Ok(())
}

#[tokio::test]
async fn an_order_needs_a_product_and_a_quantity() {
    let db = transaction_as("mistakes").await;
    assert!(matches!(
        store::place_order(&db, &tea(1)).await,
        Err(Error::NotFound)
    ));
    assert!(matches!(
        store::place_order(&db, &tea(0)).await,
        Err(Error::Invalid(_))
    ));
}

#[tokio::test]
async fn a_tenant_cannot_write_for_another() {
    let db = transaction_as("intruder").await;
    let sql = "insert into products (tenant, sku, stock) values ('other', 'tea', 1)";
    let error = db.execute(sql, &[]).await.unwrap_err();
    assert!(error.to_string().contains("row-level security"), "{error}");
}

#[tokio::test]
async fn the_worker_confirms_each_order_once() -> Result<(), Error> {
    let db = transaction_as("worker").await;
    store::set_stock(&db, "tea", 1).await?;
    let placed = store::place_order(&db, &tea(1)).await?;

    // The worker runs as the login role.
    db.batch_execute("set local role none").await?;
    assert_eq!(worker::confirm_next(&db).await?, Some(placed.id));
    assert_eq!(worker::confirm_next(&db).await?, None);
    Ok(())
}
