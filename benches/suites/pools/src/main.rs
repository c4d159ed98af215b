//! The pools themselves, with a resource that costs nothing.

use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bench_pools::baselines::{BareQueue, NoPool};
use bench_pools::loads::{Holding, InTurn, Mixed, Relay, Tasks, Threads, Use};
use bench_pools::loads::{repeating, spin, touch};
use bench_pools::peers::{self, BARE};
use bench_pools::{against_task_peers, against_thread_peers, ours, overload};
use harness::{Contender, Load, Run, Table};
use tokio::runtime::{Builder, Runtime};

fn main() {
    let runtime = harness::runtime();
    main_loads(&runtime);
    overloaded(&runtime);
    // These find regressions, and have no place in the manual.
    if !harness::is_writing() {
        interfaces(&runtime);
        other_loads(&runtime);
        scaling(&runtime);
        crowds();
    }
}

fn tasks(runtime: &Runtime, tasks: u64, usage: Use) -> Tasks<'_> {
    Tasks {
        runtime,
        tasks,
        usage,
    }
}

fn compare_tasks(table: &mut Table, name: &str, load: Tasks<'_>, size: usize) {
    table.compare(
        Load::new(name).at_least(load.tasks * 10),
        || against_task_peers!(load, BARE, size, "pinjam" => ours::bare(size)),
    );
}

macro_rules! compare_threads {
    ($table:ident, $name:expr, $load:expr, $size:expr) => {
        $table.compare($name, || {
            against_thread_peers!($load, BARE, $size, "pinjam" => ours::blocking($size))
        })
    };
}

fn main_loads(runtime: &Runtime) {
    let mut table = Table::new("pool");
    compare_tasks(
        &mut table,
        "1 task, size 10",
        tasks(runtime, 1, Use::Briefly),
        10,
    );
    compare_threads!(table, Load::new("1 thread, size 10"), Threads(1), 10);
    compare_tasks(
        &mut table,
        "8 tasks, size 16",
        tasks(runtime, 8, Use::Briefly),
        16,
    );
    compare_threads!(table, Load::new("2 threads, size 10"), Threads(2), 10);
    for (name, count, size) in [
        ("900 tasks, size 1,000, yielding", 900, 1000),
        ("64 tasks, size 8, yielding", 64, 8),
        ("10,000 tasks, size 10, yielding", 10_000, 10),
    ] {
        compare_tasks(&mut table, name, tasks(runtime, count, Use::Yielding), size);
    }
    let asleep = Holding(32, || std::thread::sleep(Duration::from_micros(100)));
    let name = Load::new("32 threads, size 4, holding 100 µs").at_least(4000);
    compare_threads!(table, name, asleep, 4);
    let busy = Holding(16, || spin(Duration::from_micros(1)));
    let name = Load::new("16 threads, size 4, holding 1 µs").at_least(100_000);
    compare_threads!(table, name, busy, 4);
    table.finish();
}

fn interfaces(runtime: &Runtime) {
    let mut table = Table::new("interfaces");
    let (lone, crowd) = (
        tasks(runtime, 1, Use::Briefly),
        tasks(runtime, 64, Use::Yielding),
    );
    for (name, load, size) in [("1 task", lone, 10), ("64 tasks, size 8", crowd, 8)] {
        let name = |what: &str| Load::new(format!("{name}: {what}")).at_least(load.tasks * 10);
        table.compare(name("the builder"), || {
            let derived = load.on("pinjam, derived", || ours::bare(size));
            vec![load.on("pinjam", || ours::built(size)), derived]
        });
        table.compare(
            name("on a blocking pool"),
            || against_task_peers!(load, BARE, size, "pinjam" => ours::blocking(size)),
        );
        table.compare(
            name("validate and a plain reset"),
            || against_task_peers!(load, HOOKED, size, "pinjam" => ours::hooked(size)),
        );
        table.compare(
            name("validate and an async reset"),
            || against_task_peers!(load, HOOKED, size, "pinjam" => ours::awaited(size)),
        );
    }
    table.compare(
        Load::new("8 tasks, size 16: validate and an async reset"),
        || {
            let load = tasks(runtime, 8, Use::Briefly);
            against_task_peers!(load, HOOKED, 16, "pinjam" => ours::awaited(16))
        },
    );
    table.compare(Load::new("1 thread: the builder"), || {
        let derived = Threads(1).on("pinjam, derived", || ours::blocking(10));
        vec![
            Threads(1).on("pinjam", || ours::built_blocking(10)),
            derived,
        ]
    });
    table.compare(
        Load::new("1 thread: on an async pool"),
        || against_thread_peers!(Threads(1), BARE, 10, "pinjam" => ours::bare(10)),
    );
    table.compare(
        Load::new("1 thread: validate and reset"),
        || against_thread_peers!(Threads(1), HOOKED, 10, "pinjam" => ours::blocking_hooked(10)),
    );
    for (name, threads) in [("1 thread", Threads(1)), ("2 threads", Threads(2))] {
        table.compare(Load::new(format!("{name}: a listener")), || {
            // r2d2 always times its loans for its event handler.
            let r2d2 = threads.on("r2d2", || peers::r2d2(BARE, 10));
            vec![threads.on("pinjam", || ours::heard(10)), r2d2]
        });
    }
    tries(&mut table);
    table.finish();
}

fn tries(table: &mut Table) {
    let (ours, r2d2) = (ours::blocking(1), peers::r2d2(BARE, 1));
    let deadpool = peers::deadpool(BARE, 1, peers::Order::Lifo);
    ours.warm_up_blocking().unwrap();
    let mut compare = |name: &str, threads| {
        table.compare(Load::new(name), || {
            vec![
                repeating("pinjam", threads, || {
                    ours.try_acquire().iter_mut().for_each(touch)
                }),
                repeating("deadpool", threads, || {
                    peers::try_get(&deadpool).iter_mut().for_each(touch)
                }),
                repeating("r2d2", threads, || {
                    r2d2.try_get().iter_mut().for_each(touch)
                }),
            ]
        });
    };
    compare("1 thread: `try_acquire`", 1);
    compare("2 threads, size 1: `try_acquire`, often refused", 2);
    let _held = (
        ours.try_acquire().unwrap(),
        peers::try_get(&deadpool).unwrap(),
        r2d2.try_get().unwrap(),
    );
    compare("1 thread: `try_acquire`, refused", 1);
}

fn other_loads(runtime: &Runtime) {
    let mut table = Table::new("loads");
    let single = Builder::new_current_thread().enable_all().build().unwrap();
    let wide = Builder::new_multi_thread()
        .worker_threads(8)
        .enable_all()
        .build()
        .unwrap();
    for (name, load, size) in [
        (
            "current-thread runtime: 1 task",
            tasks(&single, 1, Use::Briefly),
            10,
        ),
        (
            "current-thread runtime: 64 tasks, size 8",
            tasks(&single, 64, Use::Yielding),
            8,
        ),
        (
            "2 tasks, size 10, two loans at once",
            tasks(runtime, 2, Use::InPairs),
            10,
        ),
        (
            "3 tasks, size 1, yielding",
            tasks(runtime, 3, Use::Yielding),
            1,
        ),
        (
            "21 tasks, size 20, yielding",
            tasks(runtime, 21, Use::Yielding),
            20,
        ),
        (
            "100 tasks, size 64, 1 µs between loans",
            tasks(runtime, 100, Use::AmidWork),
            64,
        ),
        (
            "200 tasks, size 10, most cancelled",
            tasks(runtime, 200, Use::Impatiently),
            10,
        ),
        (
            "4 tasks, size 200, 40 loans at once",
            tasks(runtime, 4, Use::InBursts),
            200,
        ),
        (
            "50 callers, size 64, a task for each loan",
            tasks(runtime, 50, Use::Spawning),
            64,
        ),
        (
            "50 callers, size 10, a task for each loan",
            tasks(runtime, 50, Use::Spawning),
            10,
        ),
        (
            "8 workers: 30 tasks, size 32, yielding",
            tasks(&wide, 30, Use::Yielding),
            32,
        ),
        (
            "8 workers: 200 tasks, size 32, yielding",
            tasks(&wide, 200, Use::Yielding),
            32,
        ),
    ] {
        compare_tasks(&mut table, name, load, size);
    }
    compare_threads!(table, Load::new("1 thread, 8 pools in turn"), InTurn(8), 10);
    compare_threads!(
        table,
        Load::new("loans returned on another thread"),
        Relay,
        1000
    );
    compare_threads!(table, Load::new("8 threads, size 10"), Threads(8), 10);
    for size in [16, 4] {
        let mixed = Mixed(tasks(runtime, 8, Use::Yielding), 2);
        table.compare(
            Load::new(format!("8 tasks and 2 threads, size {size}")),
            || {
                let peer = |order| mixed.on("asyncband", || peers::asyncband(BARE, size, order));
                let ours = mixed.on("pinjam", || ours::bare(size));
                vec![ours, peer(peers::Order::Fifo), peer(peers::Order::Lifo)]
            },
        );
    }
    table.finish();
}

fn scaling(runtime: &Runtime) {
    let mut table = Table::new("scaling");
    let sizes = [10, 100, 1000, 10_000].map(|size| (size * 9 / 10, size));
    let crowds = [100, 1000, 10_000, 100_000].map(|waiters| (waiters + 10, 10));
    for (count, size) in sizes.into_iter().chain(crowds) {
        let load = tasks(runtime, count as u64, Use::Yielding);
        let name = Load::new(format!("{count} tasks, size {size}")).at_least(load.tasks * 10);
        table.compare(name, || {
            vec![
                load.on("pinjam", || ours::bare(size)),
                load.on("no pool, but a queue", || BareQueue::new(size)),
                load.on("no pool", || NoPool),
            ]
        });
    }
    table.finish();
}

/// Waiters queue on one thread; half then leave, from all over the queue, and half time out.
fn crowds() {
    let mut table = Table::new("crowds");
    let pool = ours::blocking(1);
    let _held = pool.pinjam().unwrap();
    for count in [10_000, 30_000, 100_000] {
        let timeout = Duration::from_micros(count);
        let crowd = || {
            let mut waiters = Vec::new();
            let mut context = Context::from_waker(Waker::noop());
            let started = Instant::now();
            for _ in 0..count {
                // One deadline for all, so that the expiries do not hide in the sleep before them.
                let mut waiter =
                    Box::pin(pool.acquire_within(timeout.saturating_sub(started.elapsed())));
                if waiter.as_mut().poll(&mut context).is_pending() {
                    waiters.push(Some(waiter));
                }
            }
            let length = waiters.len();
            (0..length / 2).for_each(|turn| waiters[turn * 7919 % length] = None);
            let queued_and_left = started.elapsed();
            for waiter in waiters.into_iter().flatten() {
                assert!(pinjam::block_on(waiter).is_err());
            }
            // Not the sleep until the deadline.
            started.elapsed() - timeout.saturating_sub(queued_and_left)
        };
        table.compare(Load::new(format!("{count} waiters")), || {
            vec![Contender::new("pinjam", |operations| {
                let crowds = operations.div_ceil(count);
                let elapsed = (0..crowds).map(|_| crowd()).sum();
                Run {
                    operations: crowds * count,
                    elapsed,
                    worst_wait: None,
                }
            })]
        });
    }
    table.finish();
}

/// With no deadline every call counts, so that contender shows the pool's capacity.
fn overloaded(runtime: &Runtime) {
    let mut table = Table::new("overload");
    let ours = |name, deadline, pool: pinjam::Lender<ours::Bare>| {
        overload::on(name, runtime, deadline, move || {
            let pool = pool.clone();
            async move { pool.acquire().await.ok() }
        })
    };
    table.compare(
        Load::new("twice the capacity: each call that meets its deadline"),
        || {
            let pool = || ours::bare(overload::SIZE);
            let scope = pinjam::Lender::clone(&pool().scope().timeout(overload::DEADLINE));
            vec![
                ours("pinjam, a scope's `timeout`", overload::DEADLINE, scope),
                ours("pinjam, no deadline", Duration::MAX, pool()),
                ours("pinjam, an outer timeout only", overload::DEADLINE, pool()),
            ]
        },
    );
    table.finish();
}
