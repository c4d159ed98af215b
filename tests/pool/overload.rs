//! Callers who give up, and callers who are too late to finish.

use std::task::Poll;

use crate::support::*;

/// The scopes' timeout. A loan is held for half of it, so a waiter needs five eighths.
const TIMEOUT: Duration = ms(4000);

/// Holds a loan for half of the timeout, while two callers queue. The first is then too late and
/// is refused. The second is as late, but nobody waits behind it.
async fn sheds_all_but_the_last(scope: &Lender<Server>) {
    let held = scope.acquire().await.unwrap();
    sleep(TIMEOUT / 2).await;
    drop(held);

    let held = scope.acquire().await.unwrap();
    let [mut first, last] = [(); 2].map(|()| queued(scope.acquire()));
    sleep(TIMEOUT / 2).await;
    drop(held);
    let Poll::Ready(Err(error)) = poll_once(&mut first) else {
        panic!("the first waiter was not refused at once");
    };
    assert_eq!(
        (error.kind(), scope.stats().timed_out),
        (ErrorKind::TimedOut, 1)
    );
    assert!(
        error.to_string().contains("overloaded, with less of"),
        "{error}"
    );
    drop(last.await.unwrap());
}

on_both_pools! {
    async fn a_waiter_that_is_too_late_gives_way_in_the_pools_queue_and_in_a_scopes(server) {
        let (small, large) = (pool!(server.max_size(1)), pool!(server));
        let scopes = [small.scope().timeout(TIMEOUT), large.scope().max_loans(1).timeout(TIMEOUT)];
        tokio::join!(sheds_all_but_the_last(&scopes[0]), sheds_all_but_the_last(&scopes[1]));
    }

    async fn waits_that_are_dropped_are_counted_wherever_they_wait(server) {
        let pool = pool!(server.max_size(1));
        let scope = pool.scope().max_loans(1);
        let held = scope.acquire().await.unwrap();
        drop((queued(pool.acquire()), queued(scope.acquire())));
        drop(pool.acquire());
        pool.acquire_within(ms(1)).await.unwrap_err();
        scope.acquire_within(ms(1)).await.unwrap_err();
        let before = pool.stats();
        assert_eq!((before.abandoned_waits, before.timed_out), (2, 2));

        let served_unawares = queued(pool.acquire());
        drop((held, served_unawares));
        assert_eq!(pool.stats().since(&before).abandoned_waits, 1);
    }

    async fn a_wait_that_is_withdrawn_is_not_abandoned(server) {
        let pool = pool!(server.max_size(1));
        let _held = pool.acquire().await.unwrap();
        pinjam::derive::adapter::withdraw(queued(pool.acquire()));
        assert_eq!((pool.stats().abandoned_waits, pool.stats().waiting), (0, 0));
        drop(queued(pool.acquire()));
        assert_eq!(pool.stats().abandoned_waits, 1);
    }
}
