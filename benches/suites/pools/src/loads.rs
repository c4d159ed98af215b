//! The shapes of load. Each has `on`, which makes a contender from a way to build a pool.

use std::hint::black_box;
use std::ops::DerefMut;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use harness::{Contender, Run, on_tasks, on_threads};
use tokio::runtime::Runtime;
use tokio::task::yield_now;

use crate::{ForTasks, ForThreads};

pub fn touch(loan: &mut impl DerefMut<Target = u64>) {
    *black_box(&mut **loan) += 1;
}

pub fn spin(time: Duration) {
    let started = Instant::now();
    while started.elapsed() < time {}
}

/// What a task does with each loan.
#[derive(Clone, Copy)]
pub enum Use {
    Briefly,
    Yielding,
    /// Holds two at once.
    InPairs,
    /// Yields and computes, both while it holds the loan and between loans, like a handler.
    AmidWork,
    /// Gives up on the acquire if one more turn of the executor does not bring it.
    Impatiently,
    /// Takes [`BURST`] loans, yields, and returns them all.
    InBursts,
    /// Spawns a task for each loan, as a server does for each request.
    Spawning,
}

pub const BURST: usize = 40;

#[derive(Clone, Copy)]
pub struct Tasks<'a> {
    pub runtime: &'a Runtime,
    pub tasks: u64,
    pub usage: Use,
}

impl<'a> Tasks<'a> {
    pub fn on<P: ForTasks>(self, name: &str, build: impl Fn() -> P) -> Contender<'a> {
        let pool = self.runtime.block_on(async { build() });
        Contender::new(name, move |operations| self.run(&pool, operations))
    }

    fn run<P: ForTasks>(self, pool: &P, operations: u64) -> Run {
        macro_rules! each_task {
            (|$pool:ident| $body:block) => {
                on_tasks(self.runtime, self.tasks, operations, |share| {
                    let $pool = pool.clone();
                    async move { for _ in 0..share $body }
                })
            };
        }
        match self.usage {
            Use::Briefly => each_task!(|pool| { touch(&mut pool.acquire().await) }),
            Use::Yielding => each_task!(|pool| {
                let mut loan = pool.acquire().await;
                yield_now().await;
                touch(&mut loan);
            }),
            Use::InPairs => each_task!(|pool| {
                let mut first = pool.acquire().await;
                touch(&mut pool.acquire().await);
                touch(&mut first);
            }),
            Use::AmidWork => each_task!(|pool| {
                let mut loan = pool.acquire().await;
                yield_now().await;
                touch(&mut loan);
                drop(loan);
                spin(Duration::from_micros(1));
                yield_now().await;
            }),
            Use::InBursts => {
                let bursts = operations.div_ceil(BURST as u64);
                let run = on_tasks(self.runtime, self.tasks, bursts, |share| {
                    let pool = pool.clone();
                    async move {
                        let mut loans = Vec::new();
                        for _ in 0..share {
                            while loans.len() < BURST {
                                loans.push(pool.acquire().await);
                            }
                            yield_now().await;
                            loans.drain(..).for_each(|mut loan| touch(&mut loan));
                        }
                    }
                });
                let operations = run.operations * BURST as u64;
                Run { operations, ..run }
            }
            Use::Spawning => each_task!(|pool| {
                let pool = pool.clone();
                let request = tokio::spawn(async move {
                    let mut loan = pool.acquire().await;
                    yield_now().await;
                    touch(&mut loan);
                });
                request.await.unwrap();
            }),
            Use::Impatiently => each_task!(|pool| {
                let loan = tokio::select! {
                    biased;
                    loan = pool.acquire() => Some(loan),
                    () = yield_now() => None,
                };
                if let Some(mut loan) = loan {
                    yield_now().await;
                    touch(&mut loan);
                }
            }),
        }
    }
}

/// Threads that return each loan at once.
#[derive(Clone, Copy)]
pub struct Threads(pub u64);

impl Threads {
    pub fn on<'a, P: ForThreads + 'a>(self, name: &str, build: impl Fn() -> P) -> Contender<'a> {
        let pool = build();
        repeating(name, self.0, move || touch(&mut pool.borrow()))
    }
}

pub fn repeating<'a>(name: &str, threads: u64, work: impl Fn() + Sync + 'a) -> Contender<'a> {
    Contender::new(name, move |operations| {
        on_threads(threads, operations, |share| (0..share).for_each(|_| work()))
    })
}

/// Threads that hold each loan for a while, and time their waits.
#[derive(Clone, Copy)]
pub struct Holding(pub u64, pub fn());

impl Holding {
    pub fn on<'a, P: ForThreads + 'a>(self, name: &str, build: impl Fn() -> P) -> Contender<'a> {
        let (Self(threads, hold), pool) = (self, build());
        Contender::new(name, move |operations| {
            let worst = Mutex::new(None);
            let run = on_threads(threads, operations, |share| {
                let waits = (0..share).map(|_| {
                    let asked = Instant::now();
                    let _loan = pool.borrow();
                    let wait = asked.elapsed();
                    hold();
                    wait
                });
                let own_worst = waits.max();
                let mut worst = worst.lock().unwrap();
                *worst = own_worst.max(*worst);
            });
            let worst_wait = worst.into_inner().unwrap();
            Run { worst_wait, ..run }
        })
    }
}

/// One thread that borrows from this many pools in turn.
#[derive(Clone, Copy)]
pub struct InTurn(pub usize);

impl InTurn {
    pub fn on<'a, P: ForThreads + 'a>(self, name: &str, build: impl Fn() -> P) -> Contender<'a> {
        let pools: Vec<P> = (0..self.0).map(|_| build()).collect();
        Contender::new(name, move |operations| {
            on_threads(1, operations, |share| {
                let turns = pools.iter().cycle().take(share as usize);
                turns.for_each(|pool| touch(&mut pool.borrow()));
            })
        })
    }
}

/// One thread borrows, and sends its loans in batches to another, which returns them.
#[derive(Clone, Copy)]
pub struct Relay;

impl Relay {
    const BATCH: u64 = 32;

    pub fn on<'a, P: ForThreads + 'a>(self, name: &str, build: impl Fn() -> P) -> Contender<'a> {
        let pool = build();
        Contender::new(name, move |operations| {
            on_threads(1, operations.next_multiple_of(Self::BATCH), |share| {
                std::thread::scope(|scope| {
                    let (send, receive) = mpsc::sync_channel::<Vec<_>>(16);
                    scope.spawn(move || receive.into_iter().for_each(drop));
                    for _ in 0..share / Self::BATCH {
                        let batch = (0..Self::BATCH).map(|_| pool.borrow()).collect();
                        send.send(batch).unwrap();
                    }
                });
            })
        })
    }
}

/// A load of tasks, with threads that make as many loans from the same pool meanwhile.
#[derive(Clone, Copy)]
pub struct Mixed<'a>(pub Tasks<'a>, pub u64);

impl<'a> Mixed<'a> {
    pub fn on<P: ForTasks + ForThreads>(self, name: &str, build: impl Fn() -> P) -> Contender<'a> {
        let (Self(tasks, threads), pool) = (self, build());
        Contender::new(name, move |operations| {
            let borrow = |share| (0..share).for_each(|_| touch(&mut pool.borrow()));
            let half = operations.div_ceil(2);
            std::thread::scope(|scope| {
                let beside = scope.spawn(|| on_threads(threads, half, borrow));
                let (run, beside) = (tasks.run(&pool, half), beside.join().unwrap());
                Run {
                    operations: run.operations + beside.operations,
                    elapsed: run.elapsed.max(beside.elapsed),
                    worst_wait: None,
                }
            })
        })
    }
}
