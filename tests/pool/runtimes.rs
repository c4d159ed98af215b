//! Runtimes that come, go, stand still or are blocked.

use tokio::runtime::{Builder, Runtime, RuntimeFlavor};

use crate::support::*;

const KINDS: [Kind; 2] = [Kind::Async, Kind::Plain];

fn single_threaded() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn multi_threaded(workers: usize) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(workers)
        .enable_all()
        .build()
        .unwrap()
}

/// Stands for a query: it works only if the runtime that opened the session still runs.
async fn query(loan: &Loan<Server>) {
    if let Some(runtime) = &loan.runtime {
        runtime.spawn(async {}).await.expect("its runtime is gone");
    }
}

#[test]
fn a_loan_can_be_dropped_on_a_plain_thread_after_its_runtime_is_gone() {
    for server in KINDS.map(Server::new) {
        let pool = pool!(server.max_size(1));
        let mut loan = multi_threaded(1).block_on(pool.acquire()).unwrap();
        loan.dirty = true;
        std::thread::spawn(move || drop(loan)).join().unwrap();
        assert!(!pool.pinjam().unwrap().dirty);
    }
}

#[test]
fn a_loan_can_be_dropped_by_its_runtimes_shutdown() {
    for server in KINDS.map(Server::new) {
        let pool = pool!(server.max_size(1));
        let runtime = multi_threaded(1);
        let mut loan = runtime.block_on(pool.acquire()).unwrap();
        loan.dirty = true;
        runtime.spawn(async move {
            let _loan = loan;
            std::future::pending::<()>().await;
        });
        drop(runtime);
        assert!(!pool.pinjam().unwrap().dirty);
    }
}

#[test]
fn a_connect_cut_short_by_its_runtimes_shutdown_frees_its_slot() {
    let server = Server::new(Kind::Async);
    let pool = pool!(server.max_size(1).connect_timeout(AGES));
    let _never = server.hang_once(Hook::Connect);
    multi_threaded(1).block_on(async {
        drop(queued(pool.acquire()));
        eventually(|| server.calls(Hook::Connect) == 1).await;
    });
    assert_eq!(pool.pinjam().unwrap().serial, 1);
}

#[test]
fn a_reset_cut_short_by_its_runtimes_shutdown_has_not_succeeded() {
    let server = Server::new(Kind::Async);
    let pool = pool!(server.max_size(1).reset_timeout(AGES));
    let _never = server.hang_once(Hook::Reset);
    multi_threaded(1).block_on(async { pool.acquire().await.unwrap().dirty = true });
    assert_eq!(pool.pinjam().unwrap().serial, 2);
}

#[test]
fn one_pool_serves_single_threaded_runtimes_that_come_and_go() {
    for server in KINDS.map(Server::new) {
        let pool = pool!(server.max_size(3));
        let borrow = || async {
            let mut loan = pool.acquire().await.unwrap();
            query(&loan).await;
            loan.dirty = true;
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..10).for_each(|_| single_threaded().block_on(borrow())));
                scope.spawn(|| (0..10).for_each(|_| pinjam::block_on(borrow())));
            }
        });
        assert_eq!((pool.stats().served, pool.stats().closed), (80, 0));
    }
}

#[test]
fn upkeep_goes_on_after_each_multi_threaded_runtime() {
    for server in KINDS.map(Server::new) {
        let pool = pool!(server.idle_timeout(ms(300)));
        for _ in 0..3 {
            multi_threaded(2).block_on(async { query(&pool.acquire().await.unwrap()).await });
            single_threaded().block_on(eventually(|| server.open() == 0));
        }
        assert_eq!(server.calls(Hook::Close), server.opened());
    }
}

#[test]
fn hooks_run_on_the_callers_runtime_unless_told_otherwise() {
    let flavor = |pool: Lender<Server>| {
        let loan = multi_threaded(1).block_on(pool.acquire()).unwrap();
        loan.runtime.as_ref().unwrap().runtime_flavor()
    };
    let server = Server::new(Kind::Async);
    assert_eq!(flavor(pool!(server)), RuntimeFlavor::MultiThread);
    assert_eq!(
        flavor(pool!(server.background_runtime())),
        RuntimeFlavor::CurrentThread
    );
}

#[test]
fn the_blocking_form_works_inside_a_task_and_keeps_its_deadline() {
    for server in KINDS.map(Server::new) {
        for runtime in [single_threaded(), multi_threaded(1)] {
            let pool = pool!(server.max_size(1));
            server.always(Hook::Reset, Act::Take(ms(1)));
            let task = runtime.spawn(async move {
                pool.pinjam().unwrap().dirty = true;
                let _held = pool.pinjam().unwrap();
                pool.pinjam_within(ms(50)).unwrap_err()
            });
            let error = runtime.block_on(task).unwrap();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
        }
    }
}

#[test]
fn a_task_that_blocks_does_not_strand_the_reset_that_it_started() {
    let server = Server::new(Kind::Async);
    let pool = pool!(server.max_size(1));
    server.always(Hook::Reset, Act::Take(ms(1)));
    let runtime = multi_threaded(2);
    let task = runtime.spawn(async move {
        for _ in 0..20 {
            pool.pinjam().unwrap().dirty = true;
        }
    });
    runtime.block_on(task).unwrap();
    assert_eq!(server.opened(), 1);
}

#[test]
fn blocked_workers_are_served_or_time_out_without_their_executor() {
    for server in KINDS.map(Server::new) {
        let pool = pool!(server.max_size(1));
        let held = pool.pinjam().unwrap();
        let (runtime, watcher) = (multi_threaded(2), single_threaded());
        let blocked = [1, 2].map(|waiting| {
            let own_pool = pool.clone();
            let task = runtime.spawn(async move { own_pool.pinjam().map(drop) });
            watcher.block_on(eventually(|| pool.stats().waiting == waiting));
            task
        });
        let never_polled = queued(pool.acquire());

        drop(held);
        for task in blocked {
            watcher.block_on(task).unwrap().unwrap();
        }
        assert_eq!(
            pool.pinjam_within(ms(20)).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        drop(never_polled);
        drop(pool.pinjam().unwrap());
    }
}

#[test]
fn pools_and_loans_can_cross_threads() {
    fn crosses<T: Send + Sync + 'static>(value: T) -> T {
        std::thread::spawn(move || value).join().unwrap()
    }
    let pool = crosses(
        pinjam::Pool::builder(Server::new(Kind::Async))
            .build()
            .unwrap(),
    );
    assert_eq!(Loan::id(&crosses(pool.pinjam().unwrap())), 1);
}

#[test]
fn a_loan_can_be_dropped_by_its_threads_exit() {
    thread_local!(static KEPT: std::cell::Cell<Option<Loan<Server>>> = const { std::cell::Cell::new(None) });
    for server in KINDS.map(Server::new) {
        let pool = pool!(server.max_size(1));
        let own_pool = pool.clone();
        let thread = std::thread::spawn(move || {
            // Touched first, so that it is destroyed after the runtime's own thread-locals.
            KEPT.set(None);
            let mut loan = single_threaded().block_on(own_pool.acquire()).unwrap();
            loan.dirty = true;
            KEPT.set(Some(loan));
        });
        thread.join().unwrap();
        let loan = pool.pinjam().unwrap();
        assert_eq!((loan.serial, loan.dirty), (1, false));
    }
}

#[test]
fn the_blocking_form_works_in_a_local_set_beside_busy_workers() {
    let server = Server::new(Kind::Async);
    let pool = pool!(server.max_size(1));
    let _held = pool.pinjam().unwrap();
    let (runtime, local) = (multi_threaded(1), tokio::task::LocalSet::new());
    runtime.spawn(async { std::thread::sleep(ms(300)) });
    let waiter = local.spawn_local(async move { pool.pinjam_within(ms(100)).unwrap_err() });
    let error = local.block_on(&runtime, waiter).unwrap();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

#[test]
fn a_pool_can_be_built_used_and_closed_in_a_thread_locals_destructor() {
    struct AtExit(Server, std::sync::mpsc::Sender<ErrorKind>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            let server = &self.0;
            let pool = pool!(server.max_size(1));
            pool.pinjam().unwrap().dirty = true;
            let held = pool.pinjam().unwrap();
            let refusal = pool.pinjam_within(ms(5)).unwrap_err();
            held.discard();
            pool.close_blocking(AGES).unwrap();
            self.1.send(refusal.kind()).unwrap();
        }
    }
    thread_local!(static LAST: std::cell::Cell<Option<AtExit>> = const { std::cell::Cell::new(None) });

    for server in KINDS.map(Server::new) {
        // The order of first use decides whether tokio's thread-locals are destroyed before ours.
        for outlives_tokio in [true, false] {
            let (server, (send, sent)) = (server.clone(), std::sync::mpsc::channel());
            let thread = std::thread::spawn(move || {
                if outlives_tokio {
                    LAST.set(None);
                }
                single_threaded().block_on(async { drop(pool!(server).acquire().await) });
                LAST.set(Some(AtExit(server, send)));
            });
            thread.join().unwrap();
            assert_eq!(sent.recv(), Ok(ErrorKind::TimedOut));
        }
    }
}

#[test]
fn a_connect_that_ends_with_its_runtime_is_no_failure() {
    let server = Server::new(Kind::Async);
    let pool = pool!(server.max_size(1));
    let (_gate, runtime) = (server.hang_once(Hook::Connect), multi_threaded(1));
    runtime.block_on(async { pool.try_acquire().map(drop).unwrap_err() });
    while server.calls(Hook::Connect) == 0 {
        std::thread::yield_now();
    }
    let mut warm_up = std::pin::pin!(pool.warm_up());
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(warm_up.as_mut().poll(&mut context).is_pending());
    drop(runtime);
    pinjam::block_on(warm_up).unwrap();
    assert_eq!(pool.stats().connect_failures, 0);
}

#[test]
fn a_resources_drop_may_block_on_a_runtime() {
    let server = Server::new(Kind::Async);
    let (pool, runtime) = (pool!(server.max_size(1)), multi_threaded(1));
    let (ended, end) = std::sync::mpsc::channel();
    runtime.block_on(async {
        let (mut loan, handle) = (pool.acquire().await.unwrap(), runtime.handle().clone());
        loan.on_drop = Some(Box::new(move || {
            handle.block_on(async { ended.send(()).unwrap() })
        }));
        loan.discard();
    });
    end.recv().expect("the drop runs to its end");
}
