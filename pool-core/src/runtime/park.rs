//! Blocking a thread on a future, which is how threads join the same queue as tasks.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use parking::Parker;

use super::runner::Role;

/// Runs a future on this thread, asleep on a condition variable while it waits.
///
/// It needs no runtime, and does not panic inside one. Adapters build their blocking calls on it.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let parker = Parker::new();
    let waker = Waker::from(parker.unparker());
    let _role = scopeguard::guard(Role::BlockedCaller.assume(), |before| _ = before.assume());
    // Inside a task, tokio's budget would run out and make the future wait for a yield.
    #[cfg(feature = "tokio")]
    let future = tokio::task::coop::unconstrained(future);
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            #[cfg(feature = "tokio")]
            Poll::Pending if tokio::runtime::worker_index().is_some() => park_worker(&parker),
            Poll::Pending => parker.park(),
        }
    }
}

/// Parks a runtime's worker, which may be holding up the very task that it waits for.
#[cfg(feature = "tokio")]
fn park_worker(parker: &Parker) {
    use std::time::Duration;

    /// A runtime that runs no new task for this long is taken to have no free worker.
    const STARVED: Duration = Duration::from_millis(20);

    let runtime = tokio::runtime::Handle::current();
    if !super::runner::is_multi_threaded(&runtime) {
        return parker.park();
    }
    let mut interval = Duration::from_millis(1);
    while !parker.park_timeout(interval) {
        // A worker has a private slot for one task, which no other can steal from. The first
        // spawn pushes that task out and wakes a worker; the second pushes out the first.
        let probe = runtime.spawn(async {});
        runtime.spawn(async {});
        if parker.park_timeout(STARVED) {
            return;
        }
        if !probe.is_finished() {
            // No worker is free, so hand this one's tasks to a new thread.
            return tokio::task::block_in_place(|| parker.park());
        }
        interval = (interval * 8).min(Duration::from_secs(1));
    }
}
