//! What a pool costs its process. One test, as each part watches the whole process.

use std::alloc::System;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use pinjam::{ErrorKind, Lend, Lender, Returned};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

struct Free;

impl Lend for Free {
    type Resource = ();
    type Error = std::convert::Infallible;

    fn on_return(&self, (): &mut ()) -> Returned {
        Returned::Clean
    }
}

impl pinjam::Connector for Free {
    async fn connect(&self) -> Result<(), Self::Error> {
        Ok(())
    }
}

impl pinjam::blocking::Connector for Free {
    fn connect(&self) -> Result<(), Self::Error> {
        Ok(())
    }
}

fn is_pending(future: Pin<&mut impl Future>) -> bool {
    (future.poll(&mut Context::from_waker(Waker::noop()))).is_pending()
}

fn the_hot_path_allocates_nothing(pool: &Lender<Free>) {
    let cycle = || {
        drop(pool.pinjam().unwrap());
        drop(pool.try_acquire().unwrap());
        assert!(!is_pending(std::pin::pin!(pool.acquire())));
    };
    drop(pool.pinjam().unwrap());
    // The pool's threads may still be starting, and the heap's count is the whole process's.
    let quiet = (0..100).any(|_| {
        let region = Region::new(HEAP);
        (0..10_000).for_each(|_| cycle());
        region.change().allocations == 0
    });
    assert!(quiet);
}

/// Half of the crowd leaves in random order, and the rest time out.
fn a_crowd_of_waiters_leaves_nothing_behind(pool: &Lender<Free>) {
    let _held = pool.pinjam().unwrap();
    let (region, mut rng) = (Region::new(HEAP), fastrand::Rng::with_seed(3));
    let mut crowd = Vec::new();
    for number in 0..100_000 {
        let own_deadline = if number % 2 == 0 { 0 } else { rng.u64(..500) };
        let mut waiter = Box::pin(pool.acquire_within(Duration::from_millis(1500 + own_deadline)));
        assert!(is_pending(waiter.as_mut()));
        crowd.push(waiter);
    }
    rng.shuffle(&mut crowd);
    crowd.truncate(50_000);
    for waiter in crowd {
        assert_eq!(
            pinjam::block_on(waiter).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    }
    pool.pinjam_within(Duration::from_millis(1)).unwrap_err();
    let change = region.change();
    assert!(
        change.bytes_allocated < change.bytes_deallocated + 100_000,
        "{change:?}"
    );
    assert_eq!(pool.stats().waiting, 0);
}

fn waiters_who_leave_behind_one_who_stays_take_no_room(pool: &Lender<Free>) {
    let join = || {
        let mut waiter = Box::pin(pool.acquire_within(Duration::MAX));
        assert!(is_pending(waiter.as_mut()));
        waiter
    };
    let (_held, _first, mut _last) = (pool.pinjam().unwrap(), join(), join());
    let region = Region::new(HEAP);
    (0..50_000).for_each(|_| _last = join());
    let change = region.change();
    assert!(
        change.bytes_allocated < change.bytes_deallocated + 100_000,
        "{change:?}"
    );
}

/// How often each of the pool's threads has been scheduled.
#[cfg(target_os = "linux")]
fn pool_threads() -> Vec<String> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = threads.flat_map(|task| std::fs::read_to_string(task?.path().join("status")));
    let ours = statuses.filter(|status| status.starts_with("Name:\tpinjam-"));
    let switches = |status: String| status.lines().filter(|it| it.contains("ctxt")).collect();
    ours.map(switches).collect()
}

#[cfg(target_os = "linux")]
fn its_threads_sleep_while_it_is_idle_and_end_with_it(pool: Lender<Free>) {
    let started = Instant::now();
    let after = |millis: u64| {
        assert!(
            started.elapsed() < Duration::from_secs(30),
            "{:?}",
            pool_threads()
        );
        std::thread::sleep(Duration::from_millis(millis));
        pool_threads()
    };
    assert!(!pool_threads().is_empty());
    while pool_threads() != after(1000) {}
    drop(pool);
    while !after(10).is_empty() {}
}

/// The system refuses a thread here by having no address space for its stack, because a limit on
/// processes does not apply to root. This must run before any thread has ended and left a stack.
#[cfg(target_os = "linux")]
fn without_new_threads<T>(work: impl FnOnce() -> T) -> T {
    use rustix::process::{Resource, getrlimit, setrlimit};

    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    let (usual, mut tight) = (getrlimit(Resource::As), getrlimit(Resource::As));
    tight.current = Some(pages * rustix::param::page_size() as u64 + (1 << 20));
    setrlimit(Resource::As, tight).unwrap();
    let output = work();
    setrlimit(Resource::As, usual).unwrap();
    output
}

#[cfg(target_os = "linux")]
fn a_call_that_can_have_no_timer_fails_and_the_next_one_has_it(pool: &Lender<Free>) {
    let errors = without_new_threads(|| {
        [
            pool.pinjam().map(drop),
            pool.try_acquire().map(drop),
            pool.warm_up_blocking(),
        ]
    });
    for error in errors.map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::NoThread);
        assert!(error.to_string().contains("os error"), "{error}");
    }

    let _held = pool.pinjam().unwrap();
    let error = pool.pinjam_within(Duration::from_millis(5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

/// The close is started on the pool's own runtime, and then on the caller's.
#[cfg(target_os = "linux")]
fn a_close_that_can_have_no_thread_harms_no_runtime(on_background: &Lender<Free>) {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).build().unwrap();
    let on_callers = pinjam::Pool::builder(Free).max_size(1).build().unwrap();
    let close = |pool: &Lender<Free>, loan: pinjam::Loan<Free>| {
        without_new_threads(|| {
            loan.discard();
            while pool.stats().size > 0 {
                std::thread::yield_now();
            }
        });
    };
    close(on_background, on_background.pinjam().unwrap());
    runtime.block_on(async {
        close(&on_callers, on_callers.acquire().await.unwrap());
        drop(on_callers.acquire().await.expect("the worker still runs"));
    });
}

#[test]
fn a_pool_costs_little_and_leaves_nothing() {
    let pools: [Lender<Free>; 2] = [
        Lender::clone(&pinjam::Pool::builder(Free).max_size(1).build().unwrap()),
        Lender::clone(
            &pinjam::blocking::Pool::builder(Free)
                .max_size(1)
                .build()
                .unwrap(),
        ),
    ];
    #[cfg(target_os = "linux")]
    {
        a_call_that_can_have_no_timer_fails_and_the_next_one_has_it(&pools[0]);
        a_close_that_can_have_no_thread_harms_no_runtime(&pools[0]);
    }
    for pool in pools {
        the_hot_path_allocates_nothing(&pool);
        a_crowd_of_waiters_leaves_nothing_behind(&pool);
        waiters_who_leave_behind_one_who_stays_take_no_room(&pool);
        #[cfg(target_os = "linux")]
        its_threads_sleep_while_it_is_idle_and_end_with_it(pool);
    }
}
