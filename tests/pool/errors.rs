//! An error says why.

use std::error::Error as _;
use std::io;

use crate::support::*;

fn io_kind(error: &pinjam::Error) -> io::ErrorKind {
    assert!(error.source().is_none(), "the text has it already");
    let source = error.connector_error().expect("a connect has failed");
    source.downcast_ref::<io::Error>().unwrap().kind()
}

#[track_caller]
fn assert_says(error: &pinjam::Error, parts: &[&str]) {
    let text = error.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}

fn site(line: u32) -> String {
    format!("{}:{line}:", file!())
}

on_both_pools! {
    async fn a_timeout_carries_the_refusal_and_warm_up_fails_fast(server) {
        server.always(Hook::Connect, Act::Refuse);
        let pool = pool!(server.label("orders"));
        let error = pool.warm_up().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectFailed);
        assert_eq!(error.to_string(), "pool `orders` could not connect: refused");
        assert_eq!(server.calls(Hook::Connect), 1);

        let error = pool.acquire_within(ms(50)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert_eq!(io_kind(&error), io::ErrorKind::ConnectionRefused);
        assert_says(&error, &["pool `orders`", "connects are failing", "0 of 10 in use", "ago: refused"]);
    }

    async fn a_wrong_password_comes_back_after_one_attempt(server) {
        server.once(Hook::Connect, Act::WrongPassword);
        let pool = pool!(server);
        let error = pool.acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectFailed);
        assert_eq!(io_kind(&error), io::ErrorKind::PermissionDenied);
        assert_eq!(server.calls(Hook::Connect), 1);

        // Nothing is remembered against a password that has been put right.
        drop(pool.acquire().await.unwrap());
    }

    async fn a_timeout_behind_a_leak_names_the_holder(server) {
        let pool = pool!(server.max_size(1));
        let own_pool = pool.clone();
        let leak = move || (own_pool.pinjam().unwrap(), line!());
        let (_leaked, line) = std::thread::spawn(leak).join().unwrap();

        let error = pool.acquire_within(ms(100)).await.unwrap_err();
        let holder = format!("oldest loans: #1 from {}", site(line));
        assert_says(&error, &["look for a leak", "1 of 1 in use, 1 waiting", &holder]);
        assert!(!error.to_string().contains("itself"));
        assert!(error.connector_error().is_none());
    }

    async fn a_timeout_behind_a_backlog_says_so(server) {
        let pool = pool!(server.max_size(1));
        let first = pool.acquire().await.unwrap();
        let (second, third) = (queued(pool.acquire()), queued(pool.acquire_within(ms(1500))));
        sleep(ms(750)).await;
        drop(first);
        let _second = second.await.unwrap();
        assert_says(&third.await.unwrap_err(), &["backlog", "1 of 1 in use"]);
    }

    async fn a_timeout_in_a_paused_pool_says_so(server) {
        let pool = pool!(server);
        pool.pause();
        assert_says(&pool.acquire_within(ms(10)).await.unwrap_err(), &["the pool is paused"]);
        assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::Paused);
    }

    async fn a_timeout_behind_a_slow_connect_says_so(server) {
        let pool = pool!(server);
        let connect = server.hang_once(Hook::Connect);
        let error = pool.acquire_within(ms(10)).await.unwrap_err();
        assert_says(&error, &["connects are slow", "1 connecting"]);
        connect.open();
    }

    async fn tasks_that_wait_while_holding_a_loan_are_told_so(server) {
        let pool = pool!(server.max_size(5));
        let barrier = Arc::new(tokio::sync::Barrier::new(5));
        in_parallel(&pool, 5, |pool| {
            let barrier = Arc::clone(&barrier);
            async move {
                let (held, first) = (pool.acquire().await.unwrap(), line!());
                barrier.wait().await;
                let (error, second) = (pool.acquire_within(ms(20)).await.unwrap_err(), line!());
                barrier.wait().await;
                let own = format!("the waiting task itself borrowed #{} at {}", Loan::id(&held), site(first));
                assert_says(&error, &[&own, &format!("a loan at {}", site(second))]);
            }
        })
        .await;
    }

    async fn a_thread_that_waits_while_holding_a_loan_is_told_so(server) {
        let pool = pool!(server.max_size(1));
        let _held = pool.pinjam().unwrap();
        let error = pool.pinjam_within(ms(10)).unwrap_err();
        assert_says(&error, &["the waiting thread itself borrowed #1"]);
    }

    async fn a_long_loan_is_reported_once_with_its_site(server) {
        let leaks = Heard::new();
        let pool = pool!(server.leak_threshold(ms(40)).on_event(leaks.listener(|event| {
            match event.kind {
                EventKind::LeakSuspected { site, held, .. } => Some((site.line(), held)),
                _ => None,
            }
        })));
        pool.warm_up().await.unwrap();
        for reports in 1..=2 {
            let (_held, line) = (pool.acquire().await.unwrap(), line!());
            eventually(|| leaks.all().len() == reports).await;
            sleep(ms(200)).await;
            let [.., (reported_line, held)] = leaks.all()[..] else { unreachable!() };
            assert_eq!((leaks.all().len(), reported_line), (reports, line));
            assert!(held >= ms(40));
        }
    }

    async fn a_label_stays_text_in_an_error(server) {
        let pool = pool!(server.label("a\nb"));
        pool.close(AGES).await.unwrap();
        assert_eq!(pool.acquire().await.unwrap_err().to_string(), r"pool `a\nb` is closed");
    }

    async fn a_backlog_is_not_blamed_on_a_reset_that_has_only_just_begun(server) {
        let pool = pool!(server.max_size(1));
        let mut held = pool.acquire().await.unwrap();
        let waiter = queued(pool.acquire_within(ms(1500)));
        sleep(ms(1000)).await;
        let reset = server.hang_once(Hook::Reset);
        held.dirty = true;
        drop(held);
        assert_says(&waiter.await.unwrap_err(), &["backlog"]);
        assert_says(&pool.acquire_within(ms(10)).await.unwrap_err(), &["resets or closes are slow"]);
        reset.open();
    }

    async fn a_timeout_behind_a_waiter_that_nobody_polls_says_so(server) {
        let pool = pool!(server.max_size(1));
        let held = pool.acquire().await.unwrap();
        let _stalled = queued(pool.acquire());
        drop(held);
        assert_says(&pool.acquire_within(ms(20)).await.unwrap_err(), &["not being polled"]);
    }

    async fn a_timeout_is_never_early(server) {
        let pool = pool!(server.max_size(1));
        let _held = pool.acquire().await.unwrap();
        for timeout in [ms(3), ms(1000)] {
            (0..300).for_each(|_| drop(queued(pool.acquire())));
            let started = Instant::now();
            pool.acquire_within(timeout).await.unwrap_err();
            assert!(started.elapsed() >= timeout);
        }
    }

    async fn a_slow_leak_listener_delays_no_deadline(server) {
        let listener = |event: &Event<'_>| {
            if let EventKind::LeakSuspected { .. } = event.kind {
                std::thread::sleep(ms(3000));
            }
        };
        let pool = pool!(server.max_size(1).leak_threshold(ms(50)).on_event(listener));
        let _held = pool.acquire().await.unwrap();
        let started = Instant::now();
        pool.acquire_within(ms(300)).await.unwrap_err();
        assert!(started.elapsed() < ms(2000), "{:?}", started.elapsed());
    }
}
