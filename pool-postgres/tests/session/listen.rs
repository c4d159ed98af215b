//! LISTEN.

use std::time::Duration;

use pinjam::postgres::{ErrorKind, Heard, Listener};
use pinjam::prelude::*;

use crate::Database;
use crate::faults::TERMINATE;

async fn next(listener: &mut Listener) -> String {
    match listener.next().await.unwrap().unwrap() {
        Heard::Notification(it) => format!("{} {}", it.channel(), it.payload()),
        Heard::Missed => "missed".into(),
    }
}

#[tokio::test]
async fn a_listener_hears_its_channels_in_order_and_ends_with_the_pool() {
    const ODD: &str = "A \"b\"; drop";
    let database = Database::new();
    let db = database.pool(1);
    let mut listener = db.listen(["news", ODD]).await.unwrap();
    db.execute("select pg_notify($1, 'x')", &[&ODD])
        .await
        .unwrap();
    let burst = "select pg_notify('news', n::text) from generate_series(1, 5000) n";
    db.execute(burst, &[]).await.unwrap();
    assert_eq!(next(&mut listener).await, format!("{ODD} x"));
    for number in 1..=5_000 {
        assert_eq!(next(&mut listener).await, format!("news {number}"));
    }
    db.close(Duration::from_secs(60)).await.unwrap();
    database.wait_for_sessions("true", 0);
    assert!(listener.next().await.is_none());
}

#[tokio::test]
async fn a_listener_subscribes_again_and_says_so() {
    let database = Database::new();
    let (proxy, db) = database.proxied(1);
    let mut listener = db.listen(["news"]).await.unwrap();
    for silently in [false, true] {
        match silently {
            true => proxy.black_hole(),
            false => drop(database.sql(TERMINATE)),
        }
        assert_eq!(next(&mut listener).await, "missed");
        database.sql("notify news, 'again'");
        assert_eq!(next(&mut listener).await, "news again");
    }
}

#[tokio::test]
async fn a_dropped_listener_leaves_no_session_and_hears_nothing_of_a_borrowers() {
    let database = Database::new();
    let db = database.pool(1);
    db.batch_execute("listen old; notify old").await.unwrap();
    let mut listener = db.listen(["news"]).await.unwrap();
    database.sql("notify old; notify news, 'only'");
    assert_eq!(next(&mut listener).await, "news only");
    drop(listener);
    database.wait_for_sessions("true", 0);
}

#[tokio::test]
async fn a_name_that_the_server_would_change_is_refused() {
    let db = Database::new().pool(1);
    for name in [String::new(), "x".repeat(64)] {
        assert_eq!(
            db.listen([name]).await.unwrap_err().kind(),
            ErrorKind::Refused
        );
    }
}
