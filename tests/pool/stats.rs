//! The figures of a snapshot.

use crate::support::*;

on_both_pools! {
    async fn queueing_and_connecting_each_have_their_own_figure(server) {
        let pool = pool!(server.max_size(1));
        let held = pool.acquire().await.unwrap();
        let before = pool.stats();
        server.once(Hook::Connect, Act::Take(ms(50)));
        let waiter = queued(pool.acquire());
        sleep(ms(100)).await;
        held.discard();
        let _loan = waiter.await.unwrap();

        let stats = pool.stats().since(&before);
        assert_eq!((stats.served, stats.created, stats.closed), (1, 1, 1));
        assert_eq!((stats.wait.count, stats.connecting.count, stats.hold.count), (1, 1, 1));
        assert!(stats.queueing.max >= ms(100) && stats.connecting.max >= ms(50), "{stats:?}");
        let parts = stats.queueing.max + stats.connecting.max;
        assert!(stats.wait.max.abs_diff(parts) < parts / 30, "{stats:?}");
        assert!(stats.hold.median >= ms(100));
    }

    async fn the_waits_count_callers_who_did_not_queue_and_those_who_timed_out(server) {
        let pool = pool!(server.max_size(1));
        pool.warm_up().await.unwrap();
        for _ in 0..96 {
            drop(pool.try_acquire().unwrap());
        }
        let _held = pool.try_acquire().unwrap();
        for _ in 0..3 {
            pool.acquire_within(ms(20)).await.unwrap_err();
        }

        let stats = pool.stats();
        assert_eq!((stats.served, stats.timed_out, stats.wait.count), (97, 3, 100));
        assert_eq!((stats.wait.median, stats.wait.p95), (Duration::ZERO, Duration::ZERO));
        assert!(stats.wait.p99 >= ms(20) && stats.wait.max >= stats.wait.p99);
        assert_eq!(pool.stats().since(&stats).wait.count, 0);
    }

    async fn the_peak_and_the_counts_outlast_the_resources(server) {
        let pool = pool!(server.max_size(4));
        drop(hold(&pool, 4).await);
        pool.close(AGES).await.unwrap();
        let stats = pool.stats();
        assert_eq!((stats.size, stats.peak_size, stats.served, stats.closed), (0, 4, 4, 4));
    }

    async fn one_long_hold_is_not_the_median(server) {
        let pool = pool!(server.max_size(1));
        for _ in 0..5 {
            let slow = pool.acquire().await.unwrap();
            sleep(ms(50)).await;
            drop(slow);
            for _ in 0..100 {
                drop(pool.acquire().await.unwrap());
            }
            sleep(ms(30)).await;
        }
        let hold = pool.stats().hold;
        assert!(hold.median < ms(10) && hold.count > 400, "{hold:?}");
    }

    async fn a_long_hold_in_a_very_busy_pool_is_seen(server) {
        let pool = pool!(server.max_size(1));
        for _ in 0..3 {
            let before = pool.stats();
            for _ in 0..50_000 {
                drop(pool.acquire().await.unwrap());
            }
            let slow = pool.acquire().await.unwrap();
            sleep(ms(300)).await;
            drop(slow);
            let hold = pool.stats().since(&before).hold;
            assert!(hold.max >= ms(250), "{hold:?}");
        }
    }

    async fn a_long_hold_after_a_short_one_is_seen(server) {
        let pool = pool!(server.max_size(1));
        for _ in 0..5 {
            drop(pool.acquire().await.unwrap());
            let _slow = pool.acquire().await.unwrap();
            sleep(ms(100)).await;
        }
        let hold = pool.stats().hold;
        assert!(hold.max >= ms(80), "{hold:?}");
    }
}
