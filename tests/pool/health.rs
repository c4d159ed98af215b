//! Telling a busy pool from a server that is away.

use pinjam::Health;

use crate::support::*;

on_both_pools! {
    async fn a_full_pool_is_busy_and_still_ready(server) {
        let pool = pool!(server.max_size(1));
        pool.warm_up().await.unwrap();
        assert_eq!(pool.health(), Health::Ready);
        let _held = pool.acquire().await.unwrap();
        let _waiter = queued(pool.acquire());
        assert!(pool.health() == Health::Busy && pool.health().is_ready());
        assert_eq!((pool.stats().waiting, pool.stats().served), (1, 1), "it neither queued nor borrowed");
        assert_eq!(pool.acquire_within(ms(5)).await.unwrap_err().health(), Some(Health::Busy));

        pool.pause();
        assert!(pool.health() == Health::Paused && !pool.health().is_ready());
        drop(pool.close(AGES));
        assert!(pool.health() == Health::Closed && !pool.health().is_ready());
    }

    async fn probes_alone_see_the_server_go_and_come_back(server) {
        let pool = pool!(server.validate_after(ms(1)).keepalive(TimeLimit::Never));
        drop(hold(&pool, 3).await);
        server.always(Hook::Validate, Act::Refuse);
        server.always(Hook::Connect, Act::Refuse);
        eventually(|| pool.health() == Health::Unreachable).await;
        assert!(!pool.health().is_ready());

        server.always(Hook::Validate, Act::Succeed);
        server.always(Hook::Connect, Act::Succeed);
        eventually(|| pool.health() == Health::Ready).await;
        assert_eq!(pool.stats().served, 3);
    }

    async fn a_timeout_says_that_the_server_is_away(server) {
        server.always(Hook::Connect, Act::Refuse);
        let pool = pool!(server);
        pool.warm_up().await.unwrap_err();
        let error = pool.acquire_within(ms(5)).await.unwrap_err();
        assert_eq!((error.kind(), error.health()), (ErrorKind::TimedOut, Some(Health::Unreachable)));
    }

    async fn a_server_that_takes_no_more_connections_is_not_away(server) {
        let pool = pool!(server);
        let mut held = hold(&pool, 2).await;
        server.always(Hook::Connect, Act::Refuse);
        let waiter = queued(pool.acquire());
        eventually(|| pool.health() == Health::Degraded).await;
        assert!(pool.health().is_ready());

        // A loan that is still out proves nothing once another has been found dead.
        held.pop().unwrap().broken = true;
        assert_eq!(pool.health(), Health::Unreachable);
        drop(held);
        let _served = waiter.await.unwrap();
        assert_eq!(pool.health(), Health::Degraded);
    }

    async fn frequent_probes_cause_no_storm_of_connects(server) {
        server.always(Hook::Connect, Act::Refuse);
        let pool = pool!(server);
        let started = Instant::now();
        eventually(|| pool.health() == Health::Unreachable && started.elapsed() > ms(500)).await;
        let most = 6 + started.elapsed().as_millis() as usize / 400;
        assert!(server.calls(Hook::Connect) <= most, "{}", server.calls(Hook::Connect));
    }
}
