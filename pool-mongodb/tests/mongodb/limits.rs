use std::time::{Duration, Instant};

use pool_core::{CloseReason, ErrorKind};

use crate::support::Seen::Closed;
use crate::support::{Log, TEST_TIMEOUT, ping, proxied, shared, sleep, until};

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_behind_a_slow_command_ends_at_its_deadline() {
    let pool = shared().max_size(1).build().unwrap();
    let mongo = pool.acquire().await.unwrap();
    let (limit, start) = (Duration::from_millis(50), Instant::now());
    let error = tokio::select! {
        () = sleep(&mongo, 30_000) => panic!("the wait outlasted the command"),
        waited = pool.acquire_within(limit) => waited.unwrap_err(),
    };
    assert!(start.elapsed() >= limit);
    assert_eq!(
        (error.kind(), pool.stats().timed_out),
        (ErrorKind::TimedOut, 1)
    );
    assert!(
        error.to_string().contains("oldest loans: one from"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn max_waiters_turns_a_caller_away() {
    let pool = shared().max_size(1).max_waiters(0).build().unwrap();
    let _held = pool.acquire().await.unwrap();
    assert_eq!(
        pool.acquire().await.unwrap_err().kind(),
        ErrorKind::QueueFull
    );
    assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
}

#[tokio::test(flavor = "multi_thread")]
async fn max_size_holds_for_commands_side_by_side_on_one_loan() {
    let pool = shared().max_size(2).build().unwrap();
    let mongo = pool.acquire().await.unwrap();
    let nap = || sleep(&mongo, 200);
    tokio::join!(nap(), nap(), nap(), nap());
    assert_eq!(pool.stats().peak_size, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn min_idle_connections_are_opened_ahead() {
    let pool = shared().min_idle(6).max_connecting(1).build().unwrap();
    pool.warm_up().await.unwrap();
    assert!(pool.stats().size >= 6, "{:?}", pool.stats());
    until("all are ready", || pool.stats().idle >= 6).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_connection_is_closed() {
    let (pool, log) = Log::watch(shared().idle_timeout(Duration::from_millis(300)));
    pool.warm_up().await.unwrap();
    until("it is closed", || log.has(Closed(1, CloseReason::Idle))).await;
    assert_eq!(pool.stats().size, 0);
    ping(&pool).await;
}

#[test]
fn a_resize_stays_within_the_drivers_pool() {
    let pool = shared().max_size(4).build().unwrap();
    pool.resize(2).unwrap();
    pool.resize(4).unwrap();
    assert!(
        pool.resize(5)
            .unwrap_err()
            .to_string()
            .contains("cannot grow")
    );
    assert_eq!(pool.stats().max_size, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_or_dropping_the_pool_closes_every_socket() {
    for close in [true, false] {
        let (builder, proxy) = proxied();
        let pool = builder.build().unwrap();
        ping(&pool).await;
        let _kept = if close {
            pool.close(TEST_TIMEOUT).await.unwrap();
            assert_eq!(pool.stats().size, 0);
            Some(pool)
        } else {
            drop(pool);
            None
        };
        until("the sockets close", || proxy.open() == 0).await;
    }
}
