//! Spreading a load's operations over tasks or threads.

use std::sync::Barrier;
use std::time::Instant;

use tokio::runtime::{Builder, Runtime};

use crate::Run;

/// A multi-threaded runtime with two workers.
pub fn runtime() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_all().build();
    runtime.expect("a runtime starts")
}

/// Spawns `tasks` tasks, each made by `task` from its share of the operations.
pub fn on_tasks<F>(runtime: &Runtime, tasks: u64, operations: u64, task: impl Fn(u64) -> F) -> Run
where
    F: Future<Output = ()> + Send + 'static,
{
    let share = operations.div_ceil(tasks);
    let started = Instant::now();
    let handles: Vec<_> = (0..tasks).map(|_| runtime.spawn(task(share))).collect();
    runtime.block_on(async {
        // From the last, so that this thread is seldom woken.
        for handle in handles.into_iter().rev() {
            handle.await.expect("a task of the load failed");
        }
    });
    finished(share * tasks, started)
}

/// Runs `work` on `threads` threads at once, each with its share of the operations.
pub fn on_threads(threads: u64, operations: u64, work: impl Fn(u64) + Sync) -> Run {
    let share = operations.div_ceil(threads);
    let start = Barrier::new(threads as usize);
    let started = std::thread::scope(|scope| {
        let run = || {
            start.wait();
            let started = Instant::now();
            work(share);
            started
        };
        let handles: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        let starts = handles.into_iter().map(|handle| handle.join());
        starts
            .map(|start| start.expect("a thread of the load failed"))
            .min()
    });
    finished(share * threads, started.expect("a load has a thread"))
}

fn finished(operations: u64, started: Instant) -> Run {
    Run {
        operations,
        elapsed: started.elapsed(),
        worst_wait: None,
    }
}
