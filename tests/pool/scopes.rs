//! Scopes: `max_loans`, `timeout` and session values, alone and nested.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;

use pinjam::{BoxError, Lend, Returned, SessionValues, blocking};

use crate::support::*;

on_both_pools! {
    async fn a_scope_and_its_clones_share_max_loans_and_leave_the_rest(server) {
        let pool = pool!(server.max_size(3));
        let reports = pool.scope().max_loans(2);
        let held = [reports.acquire().await.unwrap(), reports.clone().pinjam().unwrap()];
        assert_eq!(reports.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);

        let waiter = queued(reports.acquire());
        assert_eq!(pool.stats().waiting, 0, "it waits in its scope, not in the pool");
        drop(pool.acquire().await.unwrap());
        drop(held);
        drop(waiter.await.unwrap());
        assert_capacity(&pool, 3).await;
    }

    async fn a_scopes_callers_are_served_in_order_past_those_who_left(server) {
        let pool = pool!(server.max_size(4).validate_after(TimeLimit::Never));
        let scope = pool.scope().max_loans(1);
        let held = scope.acquire().await.unwrap();
        let [served_and_left, left, first, mut second] = [(); 4].map(|()| queued(scope.acquire()));
        drop(left);
        drop(held);
        assert_eq!(scope.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
        drop(served_and_left);

        assert!(poll_once(&mut second).is_pending());
        let loan = first.await.unwrap();
        assert!(poll_once(&mut second).is_pending());
        drop(loan);
        drop(second.await.unwrap());
    }

    async fn every_end_of_a_loan_or_a_checkout_frees_its_permit(server) {
        let pool = pool!(server.max_size(1));
        let scope = pool.scope().max_loans(1);
        scope.acquire().await.unwrap().discard();
        drop(scope.acquire().await.unwrap().detach());

        let held = pool.acquire().await.unwrap();
        drop(queued(scope.acquire()));
        assert_eq!(scope.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
        assert_eq!(scope.acquire_within(ms(5)).await.unwrap_err().kind(), ErrorKind::TimedOut);
        drop(held);
        drop(scope.acquire().await.unwrap());
    }

    async fn nested_limits_both_hold(server) {
        let pool = pool!(server.max_size(8));
        let outer = pool.scope().max_loans(2);
        let (narrow, wide) = (outer.scope().max_loans(1), outer.scope().max_loans(5));
        let _first = narrow.acquire().await.unwrap();
        let _waiter = queued(narrow.acquire());
        let _second = wide.acquire().await.expect("the waiter holds no permit of the outer scope");
        assert_eq!(wide.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
    }

    async fn a_timeout_in_a_scopes_queue_names_the_holders_and_is_counted(server) {
        let failures = Heard::new();
        let pool = pool!(server.label("shop").on_event(failures.listener(|event| {
            matches!(event.kind, EventKind::CheckoutFailed { .. }).then_some(())
        })));
        let scope = pool.scope().max_loans(1);
        let (_held, line) = (scope.acquire().await.unwrap(), line!());
        let error = scope.clone().timeout(ms(20)).pinjam().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        let text = error.to_string();
        assert!(text.starts_with("pool `shop` timed out after"), "{text}");
        assert!(text.contains("`max_loans` (1 of 1 taken"), "{text}");
        assert!(text.contains(&format!("from {}:{line}", file!())), "{text}");
        assert_eq!((pool.stats().timed_out, failures.all().len()), (1, 1));
    }

    async fn the_shortest_timeout_bounds_the_wait(server) {
        let pool = pool!(server.max_size(1).acquire_timeout(TimeLimit::Never));
        let _held = pool.acquire().await.unwrap();
        let short = pool.scope().timeout(ms(20));
        for scope in [short.scope().timeout(Duration::MAX), short.scope().max_loans(1), short] {
            let started = Instant::now();
            let error = scope.acquire_within(Duration::MAX).await.unwrap_err();
            assert!(error.kind() == ErrorKind::TimedOut && started.elapsed() >= ms(20));
        }
    }

    async fn a_scopes_queue_obeys_max_waiters_and_ends_at_a_close(server) {
        let pool = pool!(server.max_waiters(1).acquire_timeout(TimeLimit::Never));
        let scope = pool.scope().max_loans(1);
        let _held = scope.acquire().await.unwrap();
        let waiter = queued(scope.acquire());
        assert_eq!(scope.acquire().await.unwrap_err().kind(), ErrorKind::QueueFull);
        drop(pool.close(ms(1)));
        assert_eq!(waiter.await.unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(scope.try_acquire().unwrap_err().kind(), ErrorKind::Closed);
    }

    async fn racing_callers_who_give_up_never_exceed_or_lose_a_permit(server) {
        let pool = pool!(server.max_size(8));
        let (scope, out) = (pool.scope().max_loans(3), Arc::new(AtomicUsize::new(0)));
        in_parallel(&scope, 12, |scope| {
            let out = Arc::clone(&out);
            async move {
                for round in 0..200 {
                    let Ok(_loan) = scope.acquire_within(ms(round % 3 * 500)).await else { continue };
                    assert!(out.fetch_add(1, SeqCst) < 3);
                    tokio::task::yield_now().await;
                    out.fetch_sub(1, SeqCst);
                }
            }
        })
        .await;
        assert_eq!(hold(&scope, 3).await.len(), 3);
    }

    async fn a_connector_without_session_values_refuses_them(server) {
        let pool = pool!(server.max_size(1));
        let error = pool.scope().session_value("role", "app").acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ScopeRejected);
        assert_capacity(&pool, 1).await;
    }
}

/// Its resource lists the values in force. The name `slow` never finishes, and `bad` fails.
struct Sessions;

impl Lend for Sessions {
    type Resource = Vec<String>;
    type Error = BoxError;

    fn on_return(&self, session: &mut Vec<String>) -> Returned {
        session.clear();
        Returned::Clean
    }

    async fn apply_session(
        &self,
        session: &mut Vec<String>,
        values: &SessionValues,
    ) -> Result<(), BoxError> {
        for (name, value) in values.iter() {
            match name {
                "slow" => std::future::poll_fn(|_| Poll::Pending).await,
                "bad" => return Err("no such setting".into()),
                _ => session.push(format!("{name}={value}")),
            }
        }
        Ok(())
    }
}

impl blocking::Connector for Sessions {
    fn connect(&self) -> Result<Vec<String>, BoxError> {
        Ok(Vec::new())
    }
}

#[test]
fn an_inner_scope_adds_to_and_overrides_the_session_values_of_its_parent() {
    let pool = blocking::Pool::builder(Sessions).build().unwrap();
    let outer = (pool.scope().session_value("role", "a")).session_value("token", "hunter2");
    let inner = outer.scope().session_value("role", "b");
    assert_eq!(*inner.pinjam().unwrap(), ["token=hunter2", "role=b"]);
    assert_eq!(*outer.try_acquire().unwrap(), ["role=a", "token=hunter2"]);
    assert!(pool.pinjam().unwrap().is_empty());
    assert!(!format!("{outer:?}").contains("hunter2"));
}

#[test]
fn no_loan_is_made_without_all_of_its_session_values() {
    let builder = blocking::Pool::builder(Sessions).max_size(1);
    let pool = builder.build().unwrap();
    let scope = pool.scope().max_loans(1).session_value("role", "a");

    let error = scope.clone().session_value("bad", "").pinjam().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ScopeRejected);
    assert!(error.to_string().ends_with("no such setting"), "{error}");

    let slow = scope.clone().session_value("slow", "").timeout(ms(20));
    assert_eq!(slow.pinjam().unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(
        slow.try_acquire().unwrap_err().kind(),
        ErrorKind::ScopeRejected
    );

    assert!(pool.pinjam().unwrap().is_empty());
    assert_eq!(*scope.pinjam().unwrap(), ["role=a"]);
}
