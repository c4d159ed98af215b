use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::pg::Pg;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::result::Error;
use diesel::{Connection, PgConnection as Resource, QueryResult, RunQueryDsl};
use pinjam::blocking::Pool;
use pinjam::diesel::Postgres;

use crate::{Answer, Database, with_long_timeouts};

#[path = "shared.rs"]
mod shared;

const IS_NATIVE: bool = false;
const HAS_FENCE: bool = false;

fn builder(server: pinjam::postgres::Postgres) -> pinjam::Builder<Pool<Postgres>> {
    with_long_timeouts!(Pool::builder(Postgres::from(server)))
}

/// SQL that gives one text, and that diesel caches as it does a query of its DSL.
pub struct Cached(pub &'static str);

impl QueryId for Cached {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl Query for Cached {
    type SqlType = diesel::sql_types::Text;
}

impl QueryFragment<Pg> for Cached {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql(self.0);
        Ok(())
    }
}

impl diesel::query_dsl::RunQueryDslSupport for Cached {}

pub fn describe(error: Error) -> String {
    match &error {
        Error::DatabaseError(_, said) => said.sqlstate().map(|code| code.to_string()),
        _ => None,
    }
    .unwrap_or_else(|| error.to_string())
}

async fn batch(connection: &mut Resource, sql: &str) -> Answer<()> {
    connection.batch_execute(sql).map_err(describe)
}

async fn text(connection: &mut Resource, sql: &'static str) -> Answer<String> {
    Cached(sql).get_result(connection).map_err(describe)
}

async fn begin(connection: &mut Resource) {
    AnsiTransactionManager::begin_transaction(connection).unwrap();
}

async fn transaction(connection: &mut Resource, sql: &'static str) {
    (connection.transaction(|connection| connection.batch_execute(sql))).unwrap();
}

#[test]
fn a_reset_hook_runs_outside_the_borrowers_transaction_with_no_runtime() {
    let database = Database::new();
    let db = builder(database.connector())
        .reset(|connection| connection.batch_execute("insert into items values (2)"))
        .build()
        .unwrap();
    db.pinjam()
        .unwrap()
        .batch_execute("begin; select 1 / 0")
        .unwrap_err();
    let _next = db.pinjam().unwrap();
    assert_eq!(database.sql("select id from items"), "2");
}

#[test]
fn a_setup_hook_fails_only_if_it_leaves_a_transaction_open() {
    let database = Database::new();
    for (sql, is_open) in [
        ("begin", true),
        ("begin; select oops", true),
        ("begin; end", false),
    ] {
        let db = builder(database.connector())
            .setup(move |connection| drop(connection.batch_execute(sql)))
            .build()
            .unwrap();
        let error = db
            .pinjam()
            .err()
            .map(|it| it.connector_error().unwrap().to_string());
        let is_named = error.map(|it| it.contains("left a transaction open"));
        assert_eq!(is_named, is_open.then_some(true), "{sql}");
    }
}

#[test]
fn a_notification_does_not_reach_the_next_borrower() {
    let db = builder(Database::new().connector()).build().unwrap();
    let mut loan = db.pinjam().unwrap();
    loan.batch_execute("listen news; notify news, 'private'")
        .unwrap();
    drop(loan);
    assert_eq!(db.pinjam().unwrap().notifications_iter().count(), 0);
}
