//! What holds on every async connector.

use std::time::Duration;

use pinjam::{Lend, Loan};

use super::{Resource, batch, begin, builder, text};
use crate::Database;

/// Starts `sql`, and drops its future once the server is asleep in it.
async fn abandon(
    database: &Database,
    loan: &mut Loan<impl Lend<Resource = Resource>>,
    sql: &'static str,
) {
    tokio::select! {
        biased;
        result = batch(loan, sql) => panic!("it ended: {result:?}"),
        () = database.wait_for_sleepers(1) => {}
    }
}

const SLOW_WRITE: &str = "insert into items select 1 from pg_sleep(600)";

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_statement_is_stopped_however_its_loan_ends() {
    let database = Database::new();
    // The role has no right to signal the login role's sessions.
    let role = database.role("app");
    database.sql(&format!("grant all on items to {role}"));
    let db = builder(database.connector().role(role)).build().unwrap();
    for (in_transaction, discard) in [(false, false), (true, false), (false, true)] {
        let mut loan = db.acquire().await.unwrap();
        if in_transaction {
            begin(&mut loan).await;
        }
        abandon(&database, &mut loan, SLOW_WRITE).await;
        match discard {
            true => loan.discard(),
            false => drop(loan),
        }
        let mut next = db.acquire().await.unwrap();
        let count = text(&mut next, "select count(*)::text from items").await;
        assert_eq!(count.unwrap(), "0");
        database.wait_for_sleepers(0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_never_hits_a_later_borrower() {
    let db = builder(Database::new().connector()).build().unwrap();
    // These end at about the time when the pool would cancel them.
    for millis in (40..120).step_by(4) {
        let mut loan = db.acquire().await.unwrap();
        let sql = format!("select pg_sleep({millis} / 1000.0)");
        let _ = tokio::time::timeout(Duration::from_millis(5), batch(&mut loan, &sql)).await;
        drop(loan);
        let mut next = db.acquire().await.unwrap();
        let answer = text(&mut next, "select 'mine' from pg_sleep(0.05)").await;
        assert_eq!(answer.unwrap(), "mine");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_commit_is_left_to_finish() {
    let database = Database::new();
    database.sql(
        "create function dawdle() returns trigger language plpgsql
             as $$begin perform pg_sleep(2); return null; end$$;
         create constraint trigger dawdle after insert on items initially deferred
             for each row execute function dawdle()",
    );
    let db = builder(database.connector()).build().unwrap();
    let mut loan = db.acquire().await.unwrap();
    batch(&mut loan, "begin; insert into items values (1)")
        .await
        .unwrap();
    abandon(&database, &mut loan, "commit").await;
    drop(loan);
    let _next = db.acquire().await.unwrap();
    assert_eq!(database.sql("select count(*) from items"), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_hook_runs_after_the_statement_and_its_transaction_have_ended() {
    let database = Database::new();
    let db = builder(database.connector())
        .reset_async(async |connection| batch(connection, "insert into items values (2)").await)
        .build()
        .unwrap();
    let mut loan = db.acquire().await.unwrap();
    begin(&mut loan).await;
    abandon(&database, &mut loan, SLOW_WRITE).await;
    drop(loan);
    let _next = db.acquire().await.unwrap();
    assert_eq!(database.sql("select id from items"), "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setup_hook_fails_only_if_it_leaves_a_transaction_open() {
    let database = Database::new();
    for (sql, is_open) in [
        ("begin", true),
        ("begin; select oops", true),
        ("begin; end", false),
    ] {
        let db = builder(database.connector())
            .setup_async(async move |connection| drop(batch(connection, sql).await))
            .build()
            .unwrap();
        let error = db
            .warm_up()
            .await
            .err()
            .map(|it| it.connector_error().unwrap().to_string());
        let is_named = error.map(|it| it.contains("left a transaction open"));
        assert_eq!(is_named, is_open.then_some(true), "{sql}");
    }
}
