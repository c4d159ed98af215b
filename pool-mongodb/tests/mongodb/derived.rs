use std::time::Duration;

use pinjam::mongodb::MongoDb;
use pinjam::prelude::*;
use pinjam::{Budget, ErrorKind};
use testkit::mongodb::MongoServer;

use crate::support::{TEST_TIMEOUT, shared, sleep};

#[derive(Pool)]
#[pool(max_size = 1, max_waiters = 0, acquire_timeout = TEST_TIMEOUT, max_lifetime = never)]
#[pool(budget(server = 30, instances = 10))]
struct ShopConfig {
    #[pool(connector)]
    server: MongoDb,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_derived_pool_governs_the_driver() {
    let server = MongoServer::shared().url("shop").parse().unwrap();
    let shop = ShopPool::new(ShopConfig { server }).unwrap();
    shop.warm_up().await.unwrap();
    let mongo = shop.acquire().await.unwrap();
    tokio::join!(sleep(&mongo, 50), sleep(&mongo, 50));
    assert_eq!(
        shop.acquire().await.unwrap_err().kind(),
        ErrorKind::QueueFull
    );
    assert_eq!(
        (pool_core::Loan::id(&mongo), shop.stats().peak_size),
        (0, 1)
    );
    assert_eq!(
        mongo.server_connections().await.unwrap().budgeted(),
        Some(30)
    );
}

#[test]
fn the_budget_counts_monitoring_connections() {
    let budget = Budget::server(100).instances(10);
    shared().budget(budget).max_size(8).build().unwrap();
    let error = shared()
        .budget(budget)
        .max_size(9)
        .build()
        .unwrap_err()
        .to_string();
    assert!(error.contains("(9 + 2 extra)"), "{error}");
}

#[test]
fn what_the_driver_cannot_honour_is_refused() {
    let hour = Duration::from_secs(3600);
    for (builder, option) in [
        (shared().max_lifetime(hour), "cannot honour `max_lifetime`"),
        (shared().keepalive(hour), "cannot honour `keepalive`"),
        (shared().read_only(), "cannot honour `read_only`"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(option), "{error}");
    }
}
