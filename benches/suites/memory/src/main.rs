//! What each pool allocates. A program of its own, as counting allocations slows them down.

use std::alloc::System;
use std::task::{Context, Waker};

use bench_pools::peers::{self, BARE, Order::Lifo};
use bench_pools::{ForTasks, ours};
use harness::Table;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const COUNT: usize = 10_000;

fn kept_for_each(region: &Region<'_, System>) -> usize {
    let change = region.change();
    (change.bytes_allocated - change.bytes_deallocated) / COUNT
}

async fn fill(pool: &impl ForTasks) -> Vec<impl Sized> {
    let mut loans = Vec::with_capacity(COUNT);
    for _ in 0..COUNT {
        loans.push(pool.acquire().await);
    }
    loans
}

async fn row<P: ForTasks>(name: &str, build: impl Fn() -> P) -> String {
    let region = Region::new(HEAP);
    let pool = build();
    drop(fill(&pool).await);
    let resource = kept_for_each(&region);

    let region = Region::new(HEAP);
    for _ in 0..COUNT {
        drop(pool.acquire().await);
    }
    let allocations = region.change().allocations as f64 / COUNT as f64;

    let _held = fill(&pool).await;
    let mut waiters = Vec::with_capacity(COUNT);
    let region = Region::new(HEAP);
    for _ in 0..COUNT {
        let mut waiter = Box::pin(tokio::task::coop::unconstrained(pool.acquire()));
        let polled = waiter
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_pending());
        waiters.push(waiter);
    }
    let waiter = kept_for_each(&region);
    // Its closing would be counted in the next row.
    std::mem::forget(pool.clone());
    format!("| {name} | {allocations} | {resource} | {waiter} |\n")
}

fn main() {
    Table::new("memory").finish_with(|| {
        harness::runtime().block_on(async {
            [
                "| pool | allocations per acquire | bytes per resource | bytes per waiter |\n"
                    .into(),
                "| --- | --: | --: | --: |\n".into(),
                row("pinjam", || ours::bare(COUNT)).await,
                row("asyncband", || peers::asyncband(BARE, COUNT, Lifo)).await,
                row("deadpool", || peers::deadpool(BARE, COUNT, Lifo)).await,
                row("bb8", || peers::bb8(BARE, COUNT, Lifo)).await,
                row("mobc", || peers::mobc(BARE, COUNT)).await,
            ]
            .concat()
        })
    });
}
