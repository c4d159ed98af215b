//! Warming, checking and retiring.

use crate::support::*;

on_both_pools! {
    async fn building_a_pool_opens_nothing(server) {
        let pool = pool!(server.min_idle(3));
        assert_eq!(pool.stats().size, 0);
        pool.warm_up_blocking().unwrap();
        assert_eq!((pool.stats().idle, server.opened()), (3, 3));
    }

    async fn min_idle_is_kept_ready_while_there_is_room(server) {
        let pool = pool!(server.max_size(5).min_idle(2));
        let mut loans = hold(&pool, 1).await;
        eventually(|| pool.stats().idle == 2).await;
        loans.extend(hold(&pool, 3).await);
        eventually(|| pool.stats().idle == 1).await;
        assert_eq!(server.opened(), 5);
    }

    async fn idle_resources_close_down_to_min_idle(server) {
        let pool = pool!(server.max_size(6).min_idle(2).idle_timeout(ms(100)));
        drop(hold(&pool, 6).await);
        eventually(|| server.open() == 2).await;
        let opened = server.opened();
        sleep(ms(300)).await;
        assert_eq!((server.open(), server.opened()), (2, opened));
    }

    async fn a_trickle_from_changing_threads_lets_the_pool_shrink(server) {
        let pool = pool!(server.max_size(20).idle_timeout(ms(500)));
        drop(hold(&pool, 20).await);
        let threads = [(); 8].map(|()| {
            let (ask, asked) = std::sync::mpsc::sync_channel::<()>(0);
            let pool = pool.clone();
            std::thread::spawn(move || asked.iter().for_each(|()| drop(pool.pinjam())));
            ask
        });
        let started = Instant::now();
        for thread in threads.iter().cycle().take_while(|_| server.open() > 1) {
            assert!(started.elapsed() < AGES, "{} are open", server.open());
            thread.send(()).unwrap();
            sleep(ms(40)).await;
        }
    }

    async fn a_busy_relay_between_threads_lets_the_pool_shrink(server) {
        let pool = pool!(server.max_size(40).idle_timeout(ms(300)));
        drop(hold(&pool, 40).await);
        let (send, sent) = std::sync::mpsc::sync_channel(0);
        std::thread::spawn(move || sent.iter().for_each(drop));
        let started = Instant::now();
        while server.open() > 4 {
            assert!(started.elapsed() < AGES, "{} are open", server.open());
            send.send(pool.acquire().await.unwrap()).unwrap();
        }
    }

    async fn no_expired_resource_is_lent(server) {
        let lifetime = ms(200);
        let pool = pool!(server.max_size(3).max_lifetime(lifetime));
        let started = Instant::now();
        let mut lent = 0;
        while started.elapsed() < 5 * lifetime {
            let asked = Instant::now();
            let loan = pool.acquire().await.unwrap();
            // The pool counts a life from when it learns of the connect, which may be a bit later.
            assert!(asked.saturating_duration_since(loan.opened_at) < lifetime + ms(100));
            lent += 1;
        }
        assert!(lent > server.opened() && server.opened() >= 3);
    }

    async fn age_is_judged_at_checkout_when_upkeep_is_stuck(server) {
        /// Holds up the thread that wakes it.
        struct Stall(Gate, Gate);
        impl std::task::Wake for Stall {
            fn wake(self: Arc<Self>) {
                self.0.open();
                pinjam::block_on(self.1.opened());
            }
        }
        let pool = pool!(server.max_size(2).max_lifetime(ms(600)));
        let loans = hold(&pool, 2).await;
        let (stuck, unstick) = (Gate::default(), Gate::default());
        let waker = Arc::new(Stall(stuck.clone(), unstick.clone())).into();
        let mut doomed = Box::pin(pool.acquire_within(ms(100)));
        assert!(doomed.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
        stuck.opened().await;
        drop(loans);
        std::thread::sleep(ms(650));
        assert!(pool.acquire().await.unwrap().serial > 2);
        unstick.open();
    }

    async fn untouched_resources_close_at_their_lifetime(server) {
        let reasons = Heard::new();
        let pool = pool!(server.max_lifetime(ms(1000)).on_event(reasons.listener(close_reason)));
        let started = Instant::now();
        drop(hold(&pool, 10).await);
        eventually(|| server.open() < 10).await;
        assert!(started.elapsed() >= ms(780));
        eventually(|| reasons.all() == [CloseReason::Expired; 10]).await;
        assert!(started.elapsed() < ms(3000));
    }

    async fn only_a_resource_that_was_idle_is_checked(server) {
        let pool = pool!(server);
        for _ in 0..1000 {
            drop(pool.acquire().await.unwrap());
        }
        assert_eq!(server.calls(Hook::Validate), 0);
        sleep(ms(1100)).await;
        assert_eq!(pool.acquire().await.unwrap().checks, 1);
    }

    async fn try_acquire_skips_the_check(server) {
        let pool = pool!(server.validate_after(ms(1)));
        drop(pool.acquire().await.unwrap());
        sleep(ms(40)).await;
        assert_eq!(pool.try_acquire().unwrap().checks, 0);
    }

    async fn keepalive_finds_a_dead_idle_resource(server) {
        let pool = pool!(server.keepalive(ms(30)));
        drop(pool.acquire().await.unwrap());
        eventually(|| server.calls(Hook::Validate) >= 3).await;
        assert_eq!(server.open(), 1);
        server.once(Hook::Validate, Act::Refuse);
        eventually(|| server.open() == 0).await;
    }

    async fn a_reset_starts_at_the_return(server) {
        let pool = pool!(server);
        pool.acquire().await.unwrap().dirty = true;
        eventually(|| server.calls(Hook::Reset) == 1 && pool.stats().idle == 1).await;
    }

    async fn the_largest_durations_saturate(server) {
        let (most, less) = (Duration::MAX, Duration::MAX - ms(1));
        let pool = pool!(server
            .max_size(1)
            .acquire_timeout(most)
            .connect_timeout(less)
            .validate_after(less)
            .validate_timeout(less)
            .reset_timeout(most)
            .idle_timeout(less)
            .max_lifetime(most)
            .keepalive(less - ms(1))
            .leak_threshold(most));
        pool.warm_up().await.unwrap();
        let mut loan = pool.pinjam_within(most).unwrap();
        let waiter = queued(pool.acquire_within(most));
        loan.dirty = true;
        drop(loan);
        assert_eq!(waiter.await.unwrap().serial, 1);
        pool.close(most).await.unwrap();
    }

    async fn never_switches_a_limit_off(server) {
        let pool = pool!(server.validate_after(TimeLimit::Never).keepalive(TimeLimit::Never));
        drop(pool.acquire().await.unwrap());
        sleep(ms(1100)).await;
        assert_eq!(pool.acquire().await.unwrap().checks, 0);
    }

    async fn a_caller_with_no_patience_is_served_in_the_end(server) {
        let pool = pool!(server.validate_after(ms(200)));
        pool.warm_up().await.unwrap();
        sleep(ms(300)).await;
        eventually(|| pool.pinjam_within(Duration::ZERO).is_ok()).await;
    }

    async fn a_resource_that_expired_on_its_way_is_not_lent(server) {
        let pool = pool!(server.max_size(1).max_lifetime(ms(500)));
        let held = pool.acquire().await.unwrap();
        let waiter = queued(pool.acquire());
        drop(held);
        sleep(ms(700)).await;
        assert_ne!(waiter.await.unwrap().serial, 1);
    }

    async fn warming_up_may_take_longer_than_one_acquire(server) {
        let pool = pool!(server.min_idle(10).max_connecting(1).acquire_timeout(ms(900)));
        server.always(Hook::Connect, Act::Take(ms(120)));
        pool.warm_up().await.unwrap();
        assert_eq!(server.opened(), 10);
    }
}
