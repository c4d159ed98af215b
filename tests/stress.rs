//! Threads and tasks under random cancellation, timeouts, resizes and failures.
//!
//! `PINJAM_STRESS_ACQUIRES` sets how many loans each pool type gives. This is a program of its own
//! because it watches the whole heap.

use std::alloc::System;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use pinjam::{ErrorKind, Lend, Lender, Loan, Returned};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const LARGEST_SIZE: usize = 12;

#[derive(Default)]
struct Flaky {
    calls: AtomicU64,
    opened: AtomicU64,
    closed: AtomicU64,
    open: AtomicU64,
    overfull: AtomicBool,
    served: AtomicU64,
    done: AtomicBool,
}

#[derive(Default)]
struct Token {
    lent: bool,
    dirty: bool,
    broken: bool,
}

impl Flaky {
    fn sometimes_fail(&self) -> Result<(), &'static str> {
        match Rng::with_seed(self.calls.fetch_add(1, Relaxed)).u8(..) {
            _ if self.done.load(Relaxed) => Ok(()),
            0..4 => Err("a scripted failure"),
            4 => std::panic::resume_unwind(Box::new(())),
            _ => Ok(()),
        }
    }

    fn open(&self) -> Result<Token, &'static str> {
        self.sometimes_fail()?;
        self.opened.fetch_add(1, SeqCst);
        if self.open.fetch_add(1, SeqCst) >= LARGEST_SIZE as u64 {
            self.overfull.store(true, SeqCst);
        }
        Ok(Token::default())
    }

    fn clean(&self, token: &mut Token) -> Result<(), &'static str> {
        self.sometimes_fail().map(|()| token.dirty = false)
    }

    fn shut(&self) {
        self.closed.fetch_add(1, SeqCst);
        self.open.fetch_sub(1, SeqCst);
    }
}

impl Lend for Flaky {
    type Resource = Token;
    type Error = &'static str;

    fn on_return(&self, token: &mut Token) -> Returned {
        token.lent = false;
        match (token.broken, token.dirty) {
            (true, _) => Returned::Broken,
            (_, true) => Returned::NeedsReset,
            _ => Returned::Clean,
        }
    }
}

impl pinjam::Connector for Flaky {
    async fn connect(&self) -> Result<Token, &'static str> {
        self.open()
    }

    async fn validate(&self, _: &mut Token) -> Result<(), &'static str> {
        self.sometimes_fail()
    }

    async fn reset(&self, token: &mut Token) -> Result<(), &'static str> {
        tokio::task::yield_now().await;
        self.clean(token)
    }

    async fn close(&self, _: Token) {
        self.shut();
    }
}

impl pinjam::blocking::Connector for Flaky {
    fn connect(&self) -> Result<Token, &'static str> {
        self.open()
    }

    fn validate(&self, _: &mut Token) -> Result<(), &'static str> {
        self.sometimes_fail()
    }

    fn reset(&self, token: &mut Token) -> Result<(), &'static str> {
        self.clean(token)
    }

    fn close(&self, _: Token) {
        self.shut();
    }
}

/// Gives up after a few polls.
async fn impatiently<F: Future>(future: F, mut polls: u8) -> Option<F::Output> {
    let mut future = pin!(future);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Pending if polls > 0 => {
            polls -= 1;
            context.waker().wake_by_ref();
            Poll::Pending
        }
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(output) => Poll::Ready(Some(output)),
    })
    .await
}

async fn borrow(pool: &Lender<Flaky>, rng: &mut Rng) -> Option<Loan<Flaky>> {
    match rng.u8(..10) {
        0 => pool.try_acquire().ok(),
        1 => impatiently(pool.acquire(), rng.u8(..3)).await?.ok(),
        2 => (pool
            .acquire_within(Duration::from_micros(rng.u64(..300)))
            .await)
            .ok(),
        _ => Some(pool.acquire().await.expect("a patient caller is served")),
    }
}

async fn caller(pool: Lender<Flaky>, seed: u64, yields: bool) {
    let mut rng = Rng::with_seed(seed);
    while !pool.connector().done.load(Relaxed) {
        let loan = borrow(&pool, &mut rng).await;
        if yields && (loan.is_none() || rng.bool()) {
            tokio::task::yield_now().await;
        }
        let Some(mut loan) = loan else { continue };
        assert!(!loan.lent && !loan.dirty && !loan.broken);
        pool.connector().served.fetch_add(1, Relaxed);
        loan.lent = true;
        match rng.u16(..4000) {
            0 => loan.broken = true,
            1 => loan.discard(),
            2..60 => loan.dirty = true,
            _ => {}
        }
    }
}

fn heap_in_use() -> usize {
    let stats = HEAP.stats();
    stats
        .bytes_allocated
        .saturating_sub(stats.bytes_deallocated)
}

fn stress(pool: &Lender<Flaky>, acquires: u64) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let tasks = (0..12).map(|seed| runtime.spawn(caller(pool.clone(), seed, true)));
    let tasks: Vec<_> = tasks.collect();
    let threads = [100, 101, 102].map(|seed| {
        let pool = pool.clone();
        std::thread::spawn(move || pinjam::block_on(caller(pool, seed, false)))
    });

    let (flaky, mut rng) = (pool.connector(), Rng::with_seed(0));
    let mut early_heap = None;
    while flaky.served.load(Relaxed) < acquires && !tasks.iter().any(|task| task.is_finished()) {
        std::thread::sleep(Duration::from_millis(2));
        match rng.u8(..50) {
            0 => pool.clear(),
            1..10 => pool.resize(rng.usize(1..=LARGEST_SIZE)).unwrap(),
            _ => {}
        }
        if flaky.served.load(Relaxed) > acquires / 10 {
            early_heap.get_or_insert_with(heap_in_use);
        }
    }
    let late_heap = heap_in_use();
    flaky.done.store(true, Relaxed);
    for task in tasks {
        runtime.block_on(task).unwrap();
    }
    threads.into_iter().for_each(|it| it.join().unwrap());
    // The histograms grow a little with each longer wait that they see.
    assert!(
        late_heap < early_heap.unwrap() + 100_000,
        "{early_heap:?} to {late_heap}"
    );

    pool.resize(5).unwrap();
    let five = [(); 5].map(|()| pool.pinjam().unwrap());
    assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
    drop(five);
    pool.close_blocking(Duration::from_secs(60)).unwrap();

    let (stats, opened) = (pool.stats(), flaky.opened.load(SeqCst));
    assert_eq!(stats.served, flaky.served.load(SeqCst) + 5);
    assert_eq!(
        [stats.created, stats.closed, flaky.closed.load(SeqCst)],
        [opened; 3]
    );
    assert!(!flaky.overfull.load(SeqCst) && stats.peak_size <= LARGEST_SIZE);
    assert!(
        stats.timed_out > 0 && opened > 2 * LARGEST_SIZE as u64,
        "{stats:?}"
    );
}

#[test]
fn nothing_is_lent_twice_lost_or_closed_twice_and_memory_stays_flat() {
    let acquires = std::env::var("PINJAM_STRESS_ACQUIRES");
    let acquires = acquires.map_or(200_000, |text| text.trim().parse().unwrap());
    let timeout = Duration::from_secs(60);
    let tasks = pinjam::Pool::builder(Flaky::default()).acquire_timeout(timeout);
    stress(&tasks.build().unwrap(), acquires);
    let threads = pinjam::blocking::Pool::builder(Flaky::default()).acquire_timeout(timeout);
    stress(&threads.build().unwrap(), acquires);
}
