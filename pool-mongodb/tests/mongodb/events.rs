use std::sync::Arc;
use std::time::Duration;

use pool_core::{CheckoutFailure, CloseReason};
use pool_mongodb::MongoDb;
use pool_mongodb::driver::event::EventHandler;
use pool_mongodb::driver::event::cmap::CmapEvent;
use testkit::mongodb::MongoServer;
use tokio::sync::Barrier;
use tokio::time::timeout;

use crate::support::Seen::{Closed, Created, Failed, In, Out, Ready, Started};
use crate::support::{Log, TEST_TIMEOUT, ping, proxied, shared, sleep, until, with_long_timeouts};

#[tokio::test(flavor = "multi_thread")]
async fn three_commands_share_two_connections_and_the_third_follows_a_check_in() {
    let (builder, proxy) = proxied();
    let (pool, log) = Log::watch(builder.max_size(2));
    let both_out = Barrier::new(2);
    let command = async |early: bool| {
        let mongo = pool.acquire().await.unwrap();
        if early {
            both_out.wait().await;
        }
        sleep(&mongo, 500).await;
    };
    tokio::join!(biased; command(true), command(true), command(false));

    assert_eq!(
        log.only(|seen| matches!(seen, Created(_))),
        [Created(1), Created(2)]
    );
    let loans = log.only(|seen| matches!(seen, Out(_) | In(_)));
    assert_eq!(
        (&loans[..3], loans.len()),
        (&[Out(0), Out(0), In(0)][..], 6)
    );
    let stats = pool.stats();
    assert_eq!(
        (stats.created, stats.size, stats.idle, stats.served),
        (2, 2, 2, 3)
    );
    until("the monitors connect", || proxy.accepted() >= 4).await;
    assert_eq!(proxy.accepted(), 2 + 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn stats_and_events_count_connections_and_not_handles() {
    let (pool, log) = Log::watch(shared());
    let mut loans = Vec::new();
    for _ in 0..3 {
        loans.push(pool.acquire().await.unwrap());
    }
    assert!(loans.iter().all(|loan| pool_core::Loan::id(loan) == 0));
    loans.pop().unwrap().discard();
    assert_eq!((pool.stats().in_use, pool.stats().idle), (2, 0));
    drop(loans);

    // The driver takes a connection back a moment after its command, so it may have opened more.
    until("all are open", || pool.stats().size == pool.stats().idle).await;
    let stats = pool.stats();
    let ready = log.only(|seen| matches!(seen, Ready(_))).len();
    assert_eq!(
        (stats.size, stats.peak_size, stats.closed),
        (ready, ready, 0)
    );
    assert_eq!(
        (stats.created, stats.connecting.count),
        (ready as u64, ready as u64)
    );
    assert_eq!(log.connections().len(), 2 * ready);
}

#[tokio::test(flavor = "multi_thread")]
async fn stats_stay_true_when_waiters_and_commands_are_cancelled() {
    let (pool, log) = Log::watch(shared().max_size(1));
    let mongo = pool.acquire().await.unwrap();
    for _ in 0..20 {
        timeout(Duration::from_millis(1), pool.acquire())
            .await
            .unwrap_err();
    }
    assert_eq!((pool.stats().waiting, pool.stats().in_use), (0, 1));
    assert_eq!(log.only(|&seen| seen == Started).len(), 21);
    assert_eq!(
        log.only(|&seen| seen == Failed(CheckoutFailure::Cancelled))
            .len(),
        20
    );

    timeout(Duration::from_secs(1), sleep(&mongo, 30_000))
        .await
        .unwrap_err();
    drop(mongo);
    until("it is closed", || {
        log.has(Closed(1, CloseReason::Discarded))
    })
    .await;
    let stats = pool.stats();
    assert_eq!(
        (stats.size, stats.idle, stats.in_use, stats.closed),
        (0, 0, 0, 1)
    );

    ping(&pool).await;
    assert_eq!((pool.stats().size, pool.stats().created), (1, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn clear_replaces_the_connections_and_ids_go_on() {
    let (pool, log) = Log::watch(shared().max_size(1));
    ping(&pool).await;
    pool.clear();
    ping(&pool).await;
    pool.close(TEST_TIMEOUT).await.unwrap();

    let first = [Created(1), Ready(1), Closed(1, CloseReason::Cleared)];
    let second = [Created(2), Ready(2), Closed(2, CloseReason::PoolClosed)];
    assert_eq!(log.connections(), [first, second].concat());
    assert_eq!((pool.stats().size, pool.stats().closed), (0, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_users_own_handler_still_hears_the_driver() {
    let heard = Arc::new(parking_lot::Mutex::new(0));
    let count = Arc::clone(&heard);
    let handler = EventHandler::callback(move |event| {
        *count.lock() += usize::from(matches!(event, CmapEvent::ConnectionCheckedOut(_)));
    });
    let server: MongoDb = MongoServer::shared().url("test").parse().unwrap();
    let server = server.options(move |options| options.cmap_event_handler = Some(handler.clone()));
    let (pool, log) = Log::watch(with_long_timeouts(server));
    let mongo = pool.acquire().await.unwrap();
    let before = *heard.lock();
    sleep(&mongo, 0).await;
    assert_eq!(*heard.lock(), before + 1);
    assert!(log.has(Ready(1)));
}
