//! Resize, pause, clear, close, discard and detach.

use crate::support::*;

on_both_pools! {
    async fn resizing_at_random_under_load_ends_at_the_new_limit(server) {
        let pool = pool!(server.max_size(4));
        pool.resize(9).unwrap();
        let mut rng = fastrand::Rng::with_seed(2);
        let load = in_parallel(&pool, 30, |pool| async move {
            for _ in 0..100 {
                let _loan = pool.acquire_within(AGES).await.unwrap();
                tokio::task::yield_now().await;
            }
        });
        let resizes = async {
            for _ in 0..60 {
                pool.resize(rng.usize(1..=12)).unwrap();
                sleep(ms(1)).await;
            }
        };
        tokio::join!(load, resizes);
        assert!(server.log().most_open <= 12);
        for size in [7, 2] {
            pool.resize(size).unwrap();
            assert_capacity(&pool, size).await;
            eventually(|| server.open() == size).await;
        }
    }

    async fn a_fully_lent_pool_shrinks_as_loans_return_and_grows_at_once(server) {
        let pool = pool!(server.max_size(3));
        let mut loans = hold(&pool, 3).await;
        let mut waiter = queued(pool.acquire());
        pool.resize(1).unwrap();
        loans.truncate(1);
        eventually(|| server.open() == 1).await;
        assert!(poll_once(&mut waiter).is_pending());

        pool.resize(2).unwrap();
        assert_eq!(waiter.await.unwrap().serial, 4);
    }

    async fn waiters_sit_out_a_pause_and_get_new_connections_after_a_clear(server) {
        let pool = pool!(server.max_size(2));
        let mut old = hold(&pool, 2).await;
        old.pop();
        pool.pause();
        let patient = queued(pool.acquire());
        assert_eq!(pool.acquire_within(ms(20)).await.unwrap_err().kind(), ErrorKind::TimedOut);
        pool.clear();
        eventually(|| server.open() == 1).await;
        assert_eq!(server.opened(), 2);

        pool.resume();
        assert_eq!(patient.await.unwrap().serial, 3);
        drop(old);
        eventually(|| server.open() == 1).await;
    }

    async fn clear_also_retires_a_connect_under_way(server) {
        let pool = pool!(server.max_size(1));
        let connect = server.hang_once(Hook::Connect);
        let waiter = queued(pool.acquire());
        pool.clear();
        connect.open();
        assert_eq!(waiter.await.unwrap().serial, 2);
    }

    async fn close_waits_for_returns_and_connects_in_flight(server) {
        let pool = pool!(server.max_size(8));
        server.always(Hook::Connect, Act::Take(ms(5)));
        let load = in_parallel(&pool, 20, |pool| async move {
            while let Ok(mut loan) = pool.acquire().await {
                loan.dirty = true;
                loan.broken = loan.serial % 2 == 0;
                sleep(ms(1)).await;
            }
        });
        let closing = async {
            eventually(|| server.opened() >= 4).await;
            pool.close(AGES).await.unwrap();
            assert_eq!((server.open(), server.calls(Hook::Close)), (0, server.opened()));
        };
        tokio::join!(load, closing);
        assert_eq!(server.calls(Hook::Connect), server.opened());
    }

    async fn close_fails_waiters_at_once_and_names_the_holder(server) {
        let pool = pool!(server.max_size(1));
        let (held, line) = (pool.acquire().await.unwrap(), line!());
        let mut waiter = queued(pool.acquire());
        let closed = queued(pool.closed());
        let closing = pool.close(ms(100));
        let std::task::Poll::Ready(Err(refusal)) = poll_once(&mut waiter) else {
            panic!("the waiter was not refused at once");
        };
        assert_eq!(refusal.kind(), ErrorKind::Closed);
        closed.await;

        let error = closing.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert!(error.to_string().contains(&format!("#1 from {}:{line}:", file!())), "{error}");
        drop(held);
        pool.close_blocking(AGES).unwrap();
        assert!(pool.is_closed() && server.open() == 0);
        assert_eq!(pool.warm_up().await.unwrap_err().kind(), ErrorKind::Closed);
    }

    async fn dropping_the_last_handle_closes_the_pool(server) {
        let pool = pool!(server);
        let mut loans = hold(&pool, 2).await;
        loans.pop();
        let closed = pool.closed();
        drop(pool);
        closed.await;
        eventually(|| server.open() == 1).await;
        drop(loans);
        eventually(|| server.open() == 0).await;
        assert_eq!(server.calls(Hook::Close), 2);
    }

    async fn discard_closes_and_detach_does_not(server) {
        let pool = pool!(server.max_size(1));
        pool.acquire().await.unwrap().discard();
        let detached = pool.acquire().await.unwrap().detach();
        assert_eq!((detached.serial, pool.acquire().await.unwrap().serial), (2, 3));
        assert_eq!((server.open(), server.calls(Hook::Close), pool.stats().closed), (2, 1, 2));
    }

    async fn waiters_sit_out_a_permanent_error_in_a_pause(server) {
        server.always(Hook::Connect, Act::WrongPassword);
        for _ in 0..5 {
            let pool = pool!(server.max_size(1));
            let mut first = Box::pin(pool.acquire());
            let _ = poll_once(&mut first);
            pool.pause();
            if let Err(error) = pool.acquire_within(ms(50)).await {
                assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            }
        }
    }

    async fn an_exhausted_pool_still_tells_of_a_pause_or_a_close(server) {
        let pool = pool!(server.max_size(1));
        let _held = pool.acquire().await.unwrap();
        let refusal = || pool.try_acquire().unwrap_err().kind();
        assert_eq!([refusal(), refusal()], [ErrorKind::AllInUse; 2]);
        pool.pause();
        assert_eq!(refusal(), ErrorKind::Paused);
        pool.resume();
        assert_eq!(refusal(), ErrorKind::AllInUse);
        drop(pool.close(AGES));
        assert_eq!(refusal(), ErrorKind::Closed);
    }
}
