use std::time::Duration;

use pinjam::bb8::Bb8;
use pinjam::prelude::*;
use pinjam::r2d2::R2d2;
use redis::{AsyncCommands, Client, Commands, Connection, RedisResult, cmd};
use testkit::redis::RedisServer;

use crate::TEST_TIMEOUT;

#[derive(Pool)]
#[pool(blocking, max_size = 1, reset = clean, validate_after = "1ms")]
#[pool(acquire_timeout = TEST_TIMEOUT, reset_timeout = TEST_TIMEOUT, validate_timeout = TEST_TIMEOUT)]
struct PlainConfig {
    #[pool(connector)]
    server: R2d2<Client>,
}

/// Fails outside the pool's threads, where it would hold up a borrower and have no deadline.
fn clean(connection: &mut Connection) -> RedisResult<()> {
    assert_eq!(std::thread::current().name(), Some("pinjam-worker"));
    cmd("RESET").exec(connection)
}

#[derive(Pool)]
#[pool(max_size = 2, reset = none, validate_after = "1ms", acquire_timeout = TEST_TIMEOUT)]
struct AsyncConfig {
    #[pool(connector)]
    server: Bb8<Client>,
}

fn client(server: &RedisServer) -> Client {
    Client::open(server.url()).unwrap()
}

#[test]
fn a_forgotten_multi_is_reset_on_a_thread_of_the_pools() {
    let redis = RedisServer::start();
    let cache = PlainPool::new(PlainConfig {
        server: R2d2(client(&redis)),
    })
    .unwrap();
    cmd("MULTI").exec(&mut *cache.pinjam().unwrap()).unwrap();
    let mut next = cache.pinjam().unwrap();
    assert_eq!(next.incr::<_, _, u32>("visits", 1).unwrap(), 1);
    assert_eq!(cache.stats().created, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_managers_check_replaces_connections_after_a_restart() {
    let redis = RedisServer::start();
    let plain = PlainPool::new(PlainConfig {
        server: R2d2(client(&redis)),
    })
    .unwrap();
    let tasks = AsyncPool::new(AsyncConfig {
        server: Bb8(client(&redis)),
    })
    .unwrap();
    plain.warm_up().await.unwrap();
    tasks.warm_up().await.unwrap();

    redis.restart();
    tokio::time::sleep(Duration::from_millis(100)).await;
    let () = plain.acquire().await.unwrap().set("key", 7).unwrap();
    let value: u32 = tasks.acquire().await.unwrap().get("key").await.unwrap();
    assert_eq!(
        (value, plain.stats().created, tasks.stats().created),
        (7, 2, 2)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_share_max_size_connections() {
    let redis = RedisServer::start();
    let cache = AsyncPool::new(AsyncConfig {
        server: Bb8(client(&redis)),
    })
    .unwrap();
    let visit = async |cache: AsyncPool| {
        let count: u32 = cache
            .acquire()
            .await
            .unwrap()
            .incr("visits", 1)
            .await
            .unwrap();
        count
    };
    let visits: tokio::task::JoinSet<u32> = (0..50).map(|_| visit(cache.clone())).collect();
    assert_eq!(visits.join_all().await.into_iter().max(), Some(50));
    assert_eq!(cache.stats().peak_size, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_dies_in_constant_use_is_replaced() {
    let redis = RedisServer::start();
    let builder = pinjam::Pool::builder(Bb8(client(&redis))).no_reset();
    let cache = builder.max_size(1).build().unwrap();
    let mut held = cache.acquire().await.unwrap();
    redis.restart();

    let started = std::time::Instant::now();
    while held.set::<_, _, ()>("key", 7).await.is_err() {
        assert!(started.elapsed() < TEST_TIMEOUT, "it was never checked");
        drop(held);
        tokio::time::sleep(Duration::from_millis(10)).await;
        held = cache.acquire().await.unwrap();
    }
    assert_eq!(cache.stats().created, 2);
}
