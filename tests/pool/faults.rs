//! Servers that go silent, go away, or change their passwords.

use crate::support::*;

on_both_pools! {
    async fn capacity_comes_back_after_resets_that_go_silent(server) {
        let pool = pool!(server.max_size(2).reset_timeout(ms(100)));
        let silence = [server.hang_once(Hook::Reset), server.hang_once(Hook::Reset)];
        for mut loan in hold(&pool, 2).await {
            loan.dirty = true;
        }
        if server.kind == Kind::Plain {
            // A plain function keeps its slot until it ends.
            assert_eq!(pool.acquire_within(ms(300)).await.unwrap_err().kind(), ErrorKind::TimedOut);
            silence.iter().for_each(Gate::open);
        }
        assert!(hold(&pool, 2).await.iter().all(|loan| !loan.dirty));
        assert!(server.log().most_open <= 2);
    }

    async fn a_silent_idle_resource_does_not_fail_the_acquire(server) {
        let pool = pool!(server.validate_after(ms(1)).validate_timeout(ms(100)));
        pool.warm_up().await.unwrap();
        sleep(ms(40)).await;
        let silence = server.hang_once(Hook::Validate);
        assert_eq!(pool.acquire_within(ms(2000)).await.unwrap().serial, 2);
        silence.open();
    }

    async fn one_failed_check_has_every_idle_resource_checked_at_once(server) {
        let pool = pool!(server.max_size(100).validate_after(ms(1)));
        drop(hold(&pool, 100).await);
        sleep(ms(40)).await;
        server.once(Hook::Validate, Act::Refuse);
        let checked_before = server.calls(Hook::Validate);
        drop(pool.acquire().await.unwrap());
        eventually(|| server.calls(Hook::Validate) >= checked_before + 100).await;
    }

    async fn a_broken_resource_has_the_idle_ones_checked_before_use(server) {
        let pool = pool!(server.max_size(2).validate_after(AGES));
        let mut loans = hold(&pool, 2).await;
        let mut broken = loans.remove(0);
        drop(loans);
        broken.broken = true;
        drop(broken);
        let loan = pool.acquire().await.unwrap();
        assert!(loan.checks == 1 || loan.serial == 3);
    }

    async fn a_connect_that_never_returns_is_given_up_on(server) {
        let pool = pool!(server.max_size(2).max_connecting(1).connect_timeout(ms(100)));
        let silence = server.hang_once(Hook::Connect);
        let waiter = queued(pool.acquire());
        drop(waiter.await.unwrap());
        assert!(pool.stats().connect_failures >= 1);
        silence.open();
        assert_capacity(&pool, 2).await;
    }

    async fn a_server_away_for_two_seconds_meets_no_storm(server) {
        server.always(Hook::Connect, Act::Refuse);
        let pool = pool!(server);
        let callers = in_parallel(&pool, 200, |pool| async move {
            drop(pool.acquire().await.unwrap());
        });
        let outage = async {
            sleep(ms(2000)).await;
            server.always(Hook::Connect, Act::Succeed);
            Instant::now()
        };
        let ((), back) = tokio::join!(callers, outage);
        assert!(back.elapsed() < ms(1500), "{:?}", back.elapsed());
        assert!(server.calls(Hook::Connect) <= 30, "{}", server.calls(Hook::Connect));
    }

    async fn a_changed_password_is_no_outage_while_connections_live(server) {
        let pool = pool!(server.max_size(10));
        let nine = hold(&pool, 9).await;
        server.always(Hook::Connect, Act::WrongPassword);
        let waiters = [(); 5].map(|()| queued(pool.acquire()));
        eventually(|| pool.stats().connect_failures > 0).await;
        drop(nine);
        for waiter in waiters {
            assert!(waiter.await.unwrap().serial <= 9);
        }
    }

    async fn a_resource_whose_borrower_panicked_is_closed(server) {
        let reasons = Heard::new();
        let pool = pool!(server.max_size(1).on_event(reasons.listener(close_reason)));
        let (in_task, in_thread) = (pool.clone(), pool.clone());
        let task = tokio::spawn(async move {
            let _loan = in_task.acquire().await.unwrap();
            tokio::task::yield_now().await;
            panic_quietly();
        });
        assert!(task.await.unwrap_err().is_panic());
        let thread = std::thread::spawn(move || {
            let _loan = in_thread.pinjam().unwrap();
            panic_quietly();
        });
        assert!(thread.join().is_err());

        assert_eq!(pool.acquire().await.unwrap().serial, 3);
        assert_eq!(reasons.all(), [CloseReason::Panicked; 2]);
    }

    async fn a_listener_that_panics_stops_nothing(server) {
        let reasons = Heard::new();
        let pool = pool!(server
            .max_size(2)
            .idle_timeout(ms(100))
            .on_event(|_| panic_quietly())
            .on_event(reasons.listener(close_reason)));
        assert_capacity(&pool, 2).await;
        eventually(|| server.open() == 0 && reasons.all().len() >= 2).await;
    }

    async fn resources_that_are_born_broken_cause_no_storm(server) {
        let pool = pool!(server.max_size(4));
        server.always(Hook::IsBroken, Act::Refuse);
        let error = pool.acquire_within(ms(1000)).await.unwrap_err();
        assert!(server.calls(Hook::Connect) <= 10);
        assert!(error.to_string().contains("already broken"), "{error}");
    }

    async fn a_failed_reset_has_the_idle_ones_checked_before_use(server) {
        let pool = pool!(server.max_size(2).validate_after(AGES));
        let mut loans = hold(&pool, 2).await;
        let mut dirty = loans.remove(0);
        drop(loans);
        server.once(Hook::Reset, Act::Refuse);
        dirty.dirty = true;
        drop(dirty);
        eventually(|| pool.stats().size == 1).await;
        assert_eq!(pool.acquire().await.unwrap().checks, 1);
    }
}
