use std::time::{Duration, Instant};

use pool_core::{CloseReason, ErrorKind, Pool, TimeLimit};
use pool_mongodb::bson::doc;
use testkit::mongodb::{MongoServer, url};
use testkit::{Arrivals, ClosedPort};

use crate::support::Seen::Closed;
use crate::support::{Log, builder, ping, proxied, shared, sleep, until};

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_server_is_named_without_waiting_out_server_selection() {
    let port = ClosedPort::any();
    let (pool, log) = Log::watch(builder(&url(port.port(), "test")));
    let error = pool.warm_up().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
    let text = error.to_string();
    assert!(
        text.contains("refused") && !text.contains("selection"),
        "{text}"
    );
    assert!(log.has(Closed(1, CloseReason::ConnectFailed)));
    assert!(pool.stats().connect_failures > 0 && pool.stats().peak_size == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn in_an_outage_callers_wait_in_our_queue_and_are_served_after_it() {
    let server = MongoServer::start(&[]);
    let builder = builder(&server.url("test")).validate_after(TimeLimit::Never);
    let pool = builder.build().unwrap();
    ping(&pool).await;

    server.kill();
    until("the driver notices", || pool.stats().connect_failures > 0).await;
    let error = pool
        .acquire_within(Duration::from_secs(3))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(error.to_string().contains("refused"), "{error}");
    until("the stale connection goes", || pool.stats().size == 0).await;

    server.resume();
    ping(&pool).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_url_can_bound_a_commands_wait_for_a_server() {
    let proxy = testkit::Proxy::start(MongoServer::shared().port());
    let url = url(proxy.port(), "test?serverSelectionTimeoutMS=1000");
    let pool = builder(&url).build().unwrap();
    let mongo = pool
        .acquire_within(crate::support::TEST_TIMEOUT)
        .await
        .unwrap();
    proxy.set_arrivals(Arrivals::Refuse);
    proxy.cut();
    until("the driver notices", || pool.stats().connect_failures > 0).await;

    let start = Instant::now();
    let error = mongo
        .database("test")
        .run_command(doc! { "ping": 1 })
        .await
        .unwrap_err();
    assert!(
        start.elapsed() < Duration::from_secs(20),
        "the driver's own 30 s: {error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_went_silent_is_found_before_it_is_lent() {
    let (builder, proxy) = proxied();
    let builder = builder.max_size(1).validate_after(Duration::from_millis(1));
    let (pool, log) = Log::watch(builder.validate_timeout(Duration::from_millis(500)));
    ping(&pool).await;
    proxy.black_hole();
    tokio::time::sleep(Duration::from_millis(100)).await;
    let mongo = pool.acquire().await.unwrap();
    assert!(log.has(Closed(1, CloseReason::Discarded)));
    sleep(&mongo, 0).await;
}

#[test]
fn a_pool_outlives_the_runtime_that_first_used_it() {
    let pool: Pool<_> = shared().max_size(1).build().unwrap();
    for _ in 0..2 {
        tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(ping(&pool));
    }
    let stats = pool.stats();
    assert_eq!(stats.created, 2);
    assert!(stats.closed >= 1, "{stats:?}");
}

#[test]
fn a_handle_does_not_depend_on_another_callers_runtime() {
    let pool: Pool<_> = shared().max_size(2).build().unwrap();
    let [first, second] = [(); 2].map(|()| tokio::runtime::Runtime::new().unwrap());
    let held = first.block_on(pool.acquire()).unwrap();
    let loan = second.block_on(pool.acquire()).unwrap();
    drop((held, first));
    second.block_on(sleep(&loan, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deployment_with_no_suitable_server_is_described() {
    let builder = builder(&MongoServer::shared().url("test?replicaSet=missing"));
    let pool = builder
        .connect_timeout(Duration::from_secs(5))
        .build()
        .unwrap();
    let error = pool.warm_up().await.unwrap_err().to_string();
    assert!(
        error.contains("no suitable server") && error.contains("NoPrimary"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_password_fails_the_caller_within_a_second_and_is_not_shown() {
    let url = MongoServer::shared()
        .url("test")
        .replace("//", "//app:hunter2@");
    let (pool, log) = Log::watch(builder(&url));
    let start = Instant::now();
    let error = pool.acquire().await.unwrap_err();
    assert!(start.elapsed() < Duration::from_secs(1));
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
    let text = format!("{error:?} {:?}", pool.connector());
    assert!(
        text.contains("Authentication failed") && !text.contains("hunter2"),
        "{text}"
    );
    assert!(log.has(Closed(1, CloseReason::ConnectFailed)));
    assert_eq!((pool.stats().size, pool.stats().created), (0, 0));
}
