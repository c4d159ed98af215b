//! The races that matter, on the real engine, in every order with up to two preemptions.
//!
//! `LOOM_MAX_PREEMPTIONS` raises that. A lost wake-up shows as a deadlock, which loom reports.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use loom::future::block_on;
use loom::thread::JoinHandle;

use super::{Engine, Job};
use crate::config::{Limits, Options};
use crate::runtime::runner::Runner;
use crate::types::drive::Plain;
use crate::{ErrorKind, Events, Lend, Lender, Loan, Returned};

#[derive(Default)]
struct Counter {
    open: AtomicUsize,
}

impl Lend for Counter {
    type Resource = ();
    type Error = Infallible;

    fn on_return(&self, (): &mut ()) -> Returned {
        Returned::Clean
    }
}

impl crate::blocking::Connector for Counter {
    fn connect(&self) -> Result<(), Infallible> {
        self.open.fetch_add(1, Relaxed);
        Ok(())
    }

    fn close(&self, (): ()) {
        self.open.fetch_sub(1, Relaxed);
    }
}

/// Runs each job on the thread that caused it, which keeps the models small.
struct Inline;

impl Runner<Counter> for Inline {
    fn run(&self, job: Job<Counter>) {
        assert!(is_ready(pin!(job.perform::<Plain>())));
    }
}

fn is_ready(future: Pin<&mut impl Future>) -> bool {
    (future.poll(&mut Context::from_waker(Waker::noop()))).is_ready()
}

fn spawn<T: 'static + Send>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let thread = loom::thread::Builder::new().stack_size(1 << 16);
    thread.spawn(work).unwrap()
}

/// Runs `race` on a pool of `max_size`, and then checks that the pool is idle and has lost no
/// capacity.
fn model(max_size: usize, race: fn(&Lender<Counter>)) {
    let run = move || {
        let limits = Limits {
            max_size,
            ..Limits::DEFAULT
        };
        let events = Events::new("model", Vec::new(), false);
        let (connector, runner) = (Counter::default(), Box::new(Inline));
        let pool = Lender::new(Engine::new(
            connector,
            Default::default(),
            Options::NONE,
            limits,
            events,
            runner,
        ));
        race(&pool);
        let counts = pool.engine().step(|machine, _| machine.counts());
        assert_eq!((counts.in_use, counts.waiting), (0, 0));
        assert_eq!(counts.idle, pool.connector().open.load(Relaxed));
        assert!(counts.size == counts.idle && counts.size <= counts.max_size);
    };
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || spawn(run).join().unwrap());
}

fn borrow_once(pool: &Lender<Counter>) -> JoinHandle<Result<u64, ErrorKind>> {
    let pool = pool.clone();
    spawn(move || {
        block_on(pool.acquire())
            .map(|loan| Loan::id(&loan))
            .map_err(|error| error.kind())
    })
}

#[test]
fn a_return_against_an_enqueue_serves_the_waiter() {
    model(1, |pool| {
        let loan = block_on(pool.acquire()).unwrap();
        let waiter = borrow_once(pool);
        drop(loan);
        assert_eq!(waiter.join().unwrap(), Ok(1));
    });
}

#[test]
fn a_return_against_two_enqueues_serves_both() {
    model(1, |pool| {
        let loan = block_on(pool.acquire()).unwrap();
        let waiters = [borrow_once(pool), borrow_once(pool)];
        drop(loan);
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Ok(1), Ok(1)]);
    });
}

#[test]
fn returns_that_displace_each_other_against_enqueues_serve_every_waiter() {
    model(3, |pool| {
        let loans = [(); 3].map(|()| block_on(pool.acquire()).unwrap());
        let returner = spawn(move || drop(loans));
        let _all = [(); 3].map(|()| block_on(pool.acquire()).unwrap());
        returner.join().unwrap();
    });
}

#[test]
fn a_hand_off_against_a_cancellation_reaches_the_next_waiter() {
    model(1, |pool| {
        let loan = block_on(pool.acquire()).unwrap();
        let (mut first, mut second) = (Box::pin(pool.acquire()), Box::pin(pool.acquire()));
        assert!(!is_ready(first.as_mut()) && !is_ready(second.as_mut()));
        let returner = spawn(move || drop(loan));
        drop(first);
        assert_eq!(Loan::id(&block_on(second).unwrap()), 1);
        returner.join().unwrap();
    });
}

#[test]
fn a_hand_off_against_a_timeout_loses_nothing() {
    model(1, |pool| {
        let loan = block_on(pool.acquire()).unwrap();
        let mut waiter = Box::pin(pool.acquire_within(Duration::from_secs(1)));
        assert!(!is_ready(waiter.as_mut()));
        let engine = Arc::clone(pool.engine());
        let timer = spawn(move || {
            crate::runtime::sync::TIME.with(|time| time.set(2_000_000_000));
            engine.step(|machine, step| machine.tick(step));
        });
        let returner = spawn(move || drop(loan));
        let served = block_on(waiter).is_ok();
        timer.join().unwrap();
        returner.join().unwrap();
        let totals = pool.engine().step(|machine, _| machine.totals());
        assert_eq!(totals.timed_out, u64::from(!served));
        assert_eq!(Loan::id(&pool.try_acquire().unwrap()), 1);
    });
}

#[test]
fn a_close_against_a_return_and_an_acquire_closes_everything() {
    model(1, |pool| {
        let loan = block_on(pool.acquire()).unwrap();
        let (returner, waiter) = (spawn(move || drop(loan)), borrow_once(pool));
        block_on(pool.close(Duration::MAX)).unwrap();
        assert_eq!(pool.connector().open.load(Relaxed), 0);
        assert!(matches!(
            waiter.join().unwrap(),
            Ok(1) | Err(ErrorKind::Closed)
        ));
        returner.join().unwrap();
    });
}

#[test]
fn a_shrink_against_a_return_and_an_acquire_ends_at_the_new_size() {
    model(2, |pool| {
        let [first, second] = [(); 2].map(|()| block_on(pool.acquire()).unwrap());
        let (returner, waiter) = (spawn(move || drop(first)), borrow_once(pool));
        pool.resize(1).unwrap();
        drop(second);
        returner.join().unwrap();
        waiter.join().unwrap().unwrap();
        assert_eq!(pool.connector().open.load(Relaxed), 1);
    });
}

#[test]
fn a_growth_against_an_acquire_serves_the_waiter() {
    model(1, |pool| {
        let _held = block_on(pool.acquire()).unwrap();
        let waiter = borrow_once(pool);
        pool.resize(2).unwrap();
        assert_eq!(waiter.join().unwrap(), Ok(2));
    });
}

#[test]
fn a_clear_against_returns_retires_the_resources() {
    model(2, |pool| {
        let loans = [(); 2].map(|()| block_on(pool.acquire()).unwrap());
        let returner = spawn(move || drop(loans));
        pool.clear();
        returner.join().unwrap();
        assert_eq!(pool.connector().open.load(Relaxed), 0);
    });
}
