//! The service's rules, and their SQL.
//!
//! No statement names a tenant, because row-level security adds that condition. The functions take
//! `&impl Query`, so a handler passes a tenant's scope, and a test a transaction that it rolls back.

#![allow(clippy::missing_errors_doc, reason = "`Error` lists them")]

use pinjam::postgres::{self, Isolation, Query, Row};
use postgres_from_row::FromRow;
use serde::{Deserialize, Serialize};

/// Why a request was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The tenant has no such product or order.
    #[error("not found")]
    NotFound,
    /// A number in the request is out of range.
    #[error("{0}")]
    Invalid(&'static str),
    /// The order asks for more than the stock, which is given.
    #[error("only {0} in stock")]
    OutOfStock(i32),
    /// The database or the pool failed.
    #[error(transparent)]
    Database(postgres::Error),
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        if error.is_no_rows() {
            Self::NotFound
        } else {
            Self::Database(error)
        }
    }
}

/// What a customer asks for.
#[derive(Debug, Deserialize)]
pub struct NewOrder {
    /// The product.
    pub sku: String,
    /// How many of it.
    pub quantity: i32,
}

/// An order that was placed.
#[derive(Debug, PartialEq, Eq, FromRow, Serialize)]
pub struct Order {
    /// Its number.
    pub id: i64,
    /// The product.
    pub sku: String,
    /// How many of it.
    pub quantity: i32,
    /// Whether the worker has sent its confirmation.
    pub confirmed: bool,
}

/// Adds a product, or changes its stock.
pub async fn set_stock(db: &impl Query, sku: &str, stock: i32) -> Result<(), Error> {
    if stock < 0 {
        return Err(Error::Invalid("the stock cannot be negative"));
    }
    let sql = "insert into products (sku, stock) values ($1, $2)
               on conflict (tenant, sku) do update set stock = excluded.stock";
    db.execute(sql, &[&sku, &stock]).await?;
    Ok(())
}

/// Takes an order's goods from the stock, and records the order.
///
/// Two orders for one product can both read the same stock. The server then fails one of the
/// transactions, and `transact_with` runs its closure again.
pub async fn place_order(db: &impl Query, order: &NewOrder) -> Result<Order, Error> {
    let NewOrder { sku, quantity } = order;
    if *quantity < 1 {
        return Err(Error::Invalid("the quantity must be at least 1"));
    }
    db.transact_with(Isolation::Serializable, async |tx| {
        let read = "select stock from products where sku = $1";
        let stock: i32 = tx.query_one(read, &[sku]).await?.get("stock");
        if stock < *quantity {
            return Err(Error::OutOfStock(stock));
        }
        let update = "update products set stock = $2 where sku = $1";
        tx.execute(update, &[sku, &(stock - quantity)]).await?;
        let insert = "insert into orders (sku, quantity) values ($1, $2) returning *";
        to_order(&tx.query_one(insert, &[sku, quantity]).await?)
    })
    .await
}

/// One order.
pub async fn order(db: &impl Query, id: i64) -> Result<Order, Error> {
    to_order(
        &db.query_one("select * from orders where id = $1", &[&id])
            .await?,
    )
}

/// The latest hundred orders, newest first.
pub async fn latest_orders(db: &impl Query) -> Result<Vec<Order>, Error> {
    let rows = db
        .query("select * from orders order by id desc limit 100", &[])
        .await?;
    rows.iter().map(to_order).collect()
}

fn to_order(row: &Row) -> Result<Order, Error> {
    Ok(Order::try_from_row(row).map_err(postgres::Error::from)?)
}
