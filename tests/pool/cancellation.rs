//! Futures dropped at awkward moments.

use crate::support::*;

on_both_pools! {
    async fn a_check_outlives_the_caller_who_caused_it(server) {
        let pool = pool!(server.max_size(1).validate_after(ms(1)).validate_timeout(AGES));
        drop(pool.acquire().await.unwrap());
        sleep(ms(40)).await;
        let check = server.hang_once(Hook::Validate);
        drop(queued(pool.acquire()));

        let next = queued(pool.acquire());
        check.open();
        let loan = next.await.unwrap();
        assert_eq!((loan.serial, loan.checks, server.opened()), (1, 1, 1));
    }

    async fn a_connect_outlives_the_caller_who_caused_it(server) {
        let pool = pool!(server.max_size(1));
        let connect = server.hang_once(Hook::Connect);
        drop(queued(pool.acquire()));
        connect.open();
        eventually(|| pool.stats().idle == 1).await;
        assert_eq!(pool.acquire().await.unwrap().serial, 1);
    }

    async fn a_resource_handed_to_a_waiter_who_leaves_goes_to_the_next(server) {
        let pool = pool!(server.max_size(1));
        let loan = pool.acquire().await.unwrap();
        let (first, mut second) = (queued(pool.acquire()), queued(pool.acquire()));
        drop(loan);
        drop(first);
        assert!(matches!(poll_once(&mut second), std::task::Poll::Ready(Ok(_))));
        assert_eq!(pool.stats().served, 2);
    }

    async fn callers_aborted_at_random_leave_the_pool_whole(server) {
        let pool = pool!(server.max_size(10));
        let mut rng = fastrand::Rng::with_seed(1);
        let caller = |pool: Lender<Server>| async move {
            for round in 0.. {
                let mut loan = pool.acquire_within(AGES).await.unwrap();
                loan.dirty = round % 3 == 0;
                tokio::task::yield_now().await;
            }
        };
        let mut callers: Vec<_> = (0..200).map(|_| tokio::spawn(caller(pool.clone()))).collect();
        rng.shuffle(&mut callers);
        for caller in callers {
            if rng.u8(..4) == 0 {
                sleep(ms(1)).await;
            }
            caller.abort();
            assert!(caller.await.unwrap_err().is_cancelled());
        }

        assert_eq!((pool.stats().in_use, pool.stats().waiting), (0, 0));
        assert_capacity(&pool, 10).await;
        assert_eq!((server.open(), server.opened()), (10, 10));
    }

    async fn a_closing_resource_keeps_its_slot(server) {
        let pool = pool!(server.max_size(4));
        server.always(Hook::Close, Act::Take(ms(200)));
        in_parallel(&pool, 12, |pool| async move { pool.acquire().await.unwrap().discard() }).await;
        assert!(server.opened() >= 12);
        assert_eq!(server.log().most_open, 4);
    }

    async fn a_destructor_and_a_listener_may_call_the_pool(server) {
        let own_pool = Arc::new(Mutex::new(None::<Lender<Server>>));
        let listener = {
            let own_pool = Arc::clone(&own_pool);
            move |_: &Event<'_>| {
                let pool = own_pool.lock().unwrap().clone();
                drop(pool.map(|pool| pool.stats()));
            }
        };
        let pool = pool!(server.max_size(1).on_event(listener));
        *own_pool.lock().unwrap() = Some(pool.clone());
        in_parallel(&pool, 50, |pool| async move {
            let mut leaver = Box::pin(pool.acquire());
            drop(poll_once(&mut leaver));
            drop(leaver);
            let mut loan = pool.acquire().await.unwrap();
            loan.on_drop = Some(Box::new(move || drop(pool.stats())));
            loan.discard();
        })
        .await;
        pool.close(AGES).await.unwrap();
        assert_eq!(server.open(), 0);
        own_pool.lock().unwrap().take();
    }
}
