//! Growth, order of arrival, and overload.

use crate::support::*;

on_both_pools! {
    async fn four_tasks_share_two_connections_in_order(server) {
        let pool = pool!(server.max_size(2));
        let (first, second) = tokio::try_join!(pool.acquire(), pool.acquire()).unwrap();
        let order = Arc::new(Mutex::new(Vec::new()));
        let mut tasks = Vec::new();
        for (name, waiting) in [("third", 1), ("fourth", 2)] {
            let (own_pool, order) = (pool.clone(), Arc::clone(&order));
            tasks.push(tokio::spawn(async move {
                let loan = own_pool.acquire().await.unwrap();
                order.lock().unwrap().push((name, Loan::id(&loan)));
                loan
            }));
            eventually(|| pool.stats().waiting == waiting).await;
        }
        let expected = [("third", Loan::id(&second)), ("fourth", Loan::id(&first))];

        drop(second);
        let third = tasks.remove(0).await.unwrap();
        drop(first);
        drop((third, tasks.remove(0).await.unwrap()));

        assert_eq!(*order.lock().unwrap(), expected);
        let stats = pool.stats();
        assert_eq!((stats.created, stats.served, stats.in_use, stats.waiting), (2, 4, 0, 0));
    }

    async fn a_warm_pool_of_three_refuses_a_fourth_and_then_reuses_one(server) {
        let pool = pool!(server.max_size(3).min_idle(3));
        pool.warm_up().await.unwrap();
        let loans = [(); 3].map(|()| pool.try_acquire().unwrap());
        let serials = loans.each_ref().map(|loan| loan.serial);
        assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);

        drop(loans);
        assert!(serials.contains(&pool.pinjam().unwrap().serial));
        let stats = pool.stats();
        assert_eq!((stats.created, stats.served), (3, 4));
    }

    async fn threads_and_tasks_are_served_in_order_of_arrival(server) {
        let pool = pool!(server.max_size(2).acquire_timeout(AGES));
        let mut held = hold(&pool, 2).await;
        let order = Arc::new(Mutex::new(Vec::new()));
        for number in 0..20 {
            let (own_pool, order) = (pool.clone(), Arc::clone(&order));
            let serve = move |_loan: Loan<Server>| order.lock().unwrap().push(number);
            if number % 3 == 0 {
                std::thread::spawn(move || serve(own_pool.pinjam().unwrap()));
            } else {
                tokio::spawn(async move { serve(own_pool.acquire().await.unwrap()) });
            }
            eventually(|| pool.stats().waiting == number + 1).await;
        }

        held.pop();
        eventually(|| order.lock().unwrap().len() == 20).await;
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..20));
        assert_eq!(server.log().most_open, 2);
    }

    async fn a_caller_who_returns_and_borrows_again_does_not_overtake(server) {
        let pool = pool!(server.max_size(1));
        let loan = pool.acquire().await.unwrap();
        let waiter = queued(pool.acquire());
        drop(loan);
        assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
        let mut again = queued(pool.acquire());

        let loan = waiter.await.unwrap();
        assert!(poll_once(&mut again).is_pending());
        drop(loan);
        drop(again.await.unwrap());
    }

    async fn waiters_with_their_own_deadlines_keep_their_places(server) {
        let pool = pool!(server.max_size(1));
        let mut loan = pool.acquire().await.unwrap();
        let waiters = [90, 30, 60, 20].map(|secs| queued(pool.acquire_within(ms(secs * 1000))));
        for mut waiter in waiters {
            drop(loan);
            let std::task::Poll::Ready(served) = poll_once(&mut waiter) else {
                panic!("another waiter was served first");
            };
            loan = served.unwrap();
        }
    }

    async fn a_waiter_handed_a_broken_resource_keeps_its_place(server) {
        let pool = pool!(server.max_size(1));
        for _ in 0..300 {
            let loan = pool.acquire().await.unwrap();
            let (first, mut second) = (queued(pool.acquire()), queued(pool.acquire()));
            let broken = loan.serial;
            server.once(Hook::IsBroken, Act::Refuse);
            drop(loan);

            let loan = first.await.unwrap();
            assert_eq!(loan.serial, broken + 1);
            assert!(poll_once(&mut second).is_pending());
        }
    }

    async fn a_lone_caller_keeps_to_one_resource_through_its_resets(server) {
        let pool = pool!(server);
        let mut slowest = Duration::ZERO;
        for _ in 0..50 {
            let started = Instant::now();
            let mut loan = pool.acquire().await.unwrap();
            assert!(!loan.dirty);
            loan.dirty = true;
            slowest = slowest.max(started.elapsed());
        }
        // Only a reset that a busy machine held up past its grace may lead to a second.
        assert!(server.opened() == 1 || slowest >= ms(90));
    }

    async fn all_that_one_thread_returns_is_there_for_another(server) {
        for size in [2, 10, 17, 18, 100] {
            let pool = pool!(server.max_size(size));
            let mut loans = hold(&pool, size).await;
            for _ in 0..3 {
                std::thread::spawn(move || drop(loans)).join().unwrap();
                loans = (0..size).map(|_| pool.try_acquire().unwrap()).collect();
                assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
            }
            drop(loans);
            let _one = pool.try_acquire().unwrap();
            assert_eq!((pool.stats().idle, pool.stats().in_use), (size - 1, 1));
        }
    }

    async fn try_acquire_on_a_cold_pool_starts_a_connect_for_later(server) {
        let pool = pool!(server);
        assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::NotReady);
        eventually(|| pool.stats().idle == 1).await;
        assert_eq!(pool.try_acquire().unwrap().serial, 1);
    }

    async fn callers_all_succeed_when_every_resource_comes_back_broken(server) {
        let pool = pool!(server.max_size(5));
        in_parallel(&pool, 10, |pool| async move {
            pool.acquire().await.unwrap().broken = true;
        })
        .await;
        assert!(server.opened() >= 10);
        assert!(server.log().most_open <= 5);
    }

    async fn a_full_queue_turns_callers_away_until_one_leaves(server) {
        let pool = pool!(server.max_size(1).max_waiters(2));
        let _held = pool.acquire().await.unwrap();
        let (first, _second) = (queued(pool.acquire()), queued(pool.acquire()));
        assert_eq!(pool.acquire().await.unwrap_err().kind(), ErrorKind::QueueFull);
        assert_eq!(pool.stats().rejected, 1);

        drop(first);
        let _third = queued(pool.acquire());
    }

    async fn a_pool_that_allows_no_waiters_still_waits_for_a_connect(server) {
        let pool = pool!(server.max_size(2).max_waiters(0));
        let _held = hold(&pool, 2).await;
        assert_eq!(pool.acquire().await.unwrap_err().kind(), ErrorKind::QueueFull);
    }

    async fn a_burst_is_served_by_the_connections_that_come_back(server) {
        let pool = pool!(server.max_size(100).connect_timeout(AGES));
        pool.warm_up().await.unwrap();
        let slow = Gate::default();
        server.always(Hook::Connect, Act::WaitFor(slow.clone()));
        in_parallel(&pool, 200, |pool| async move {
            let _loan = pool.acquire().await.unwrap();
            tokio::task::yield_now().await;
        })
        .await;

        slow.open();
        eventually(|| pool.stats().idle == pool.stats().size).await;
        assert!(server.opened() <= 3, "{}", server.opened());
    }

    async fn connects_run_no_more_at_once_than_max_connecting(server) {
        let pool = pool!(server.max_size(12).max_connecting(3));
        let gate = Gate::default();
        server.always(Hook::Connect, Act::WaitFor(gate.clone()));
        let _waiters = [(); 12].map(|()| queued(pool.acquire()));
        eventually(|| server.calls(Hook::Connect) == 3).await;
        gate.open();
        eventually(|| pool.stats().in_use == 12).await;
        assert_eq!(server.log().most_connecting, 3);
    }

    async fn waiters_are_not_woken_until_they_are_served(server) {
        struct Counter(Mutex<usize>);
        impl std::task::Wake for Counter {
            fn wake(self: Arc<Self>) {
                *self.0.lock().unwrap() += 1;
            }
        }
        let pool = pool!(server.max_size(2).acquire_timeout(AGES));
        let held = hold(&pool, 2).await;
        let wakes = Arc::new(Counter(Mutex::new(0)));
        let waker = Arc::clone(&wakes).into();
        let mut waiters: Vec<_> = (0..2000).map(|_| Box::pin(pool.acquire())).collect();
        for waiter in &mut waiters {
            let polled = waiter.as_mut().poll(&mut std::task::Context::from_waker(&waker));
            assert!(polled.is_pending());
        }
        sleep(ms(150)).await;
        assert_eq!(*wakes.0.lock().unwrap(), 0);

        // The returns finish although nothing is running the waiters.
        drop(held);
        assert_eq!(*wakes.0.lock().unwrap(), 2);
    }
}
