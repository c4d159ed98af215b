//! Blocking a thread on a future, which is how threads join the same queue as tasks.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::runtime::runner::Role;

/// A runtime that runs no new task for this long is taken to have no free worker.
#[cfg(feature = "tokio")]
const STARVED: Duration = Duration::from_millis(20);

/// Runs a future on this thread, asleep on a condition variable while it waits.
///
/// It needs no runtime, and does not panic inside one. Adapters build their blocking calls on it.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let parker = Arc::new(Parker::default());
    let waker = Waker::from(Arc::clone(&parker));
    let _role = Restore(Role::BlockedCaller.assume());
    // Inside a task, tokio would ration the polls, and then wait for a yield that never comes.
    #[cfg(feature = "tokio")]
    let future = tokio::task::coop::unconstrained(future);
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => parker.park(),
        }
    }
}

struct Restore(Role);

impl Drop for Restore {
    fn drop(&mut self) {
        self.0.assume();
    }
}

#[derive(Default)]
struct Parker {
    woken: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Parker {
    fn park(&self) {
        #[cfg(feature = "tokio")]
        if self.sleep_in_runtime() {
            return;
        }
        self.sleep(Duration::MAX);
    }

    /// Whether it was woken in time.
    fn sleep(&self, limit: Duration) -> bool {
        let mut lock = self.lock.lock();
        let asleep = |(): &mut ()| !self.woken.swap(false, Acquire);
        !(self.changed.wait_while_for(&mut lock, asleep, limit)).timed_out()
    }

    /// If this thread is a runtime's worker, it may be holding up the very task that it waits for.
    /// Says whether it was woken while seeing to that.
    #[cfg(feature = "tokio")]
    fn sleep_in_runtime(&self) -> bool {
        let current = tokio::runtime::worker_index().map(|_| tokio::runtime::Handle::current());
        let Some(runtime) = current.filter(crate::runtime::runner::is_multi_threaded) else {
            return false;
        };
        let mut timeout = Duration::from_millis(1);
        while !self.sleep(timeout) {
            // A worker has a private slot for one task, which no other can steal from. The first
            // spawn pushes that task out and wakes a worker; the second pushes out the first.
            let probe = runtime.spawn(async {});
            runtime.spawn(async {});
            if self.sleep(STARVED) {
                break;
            }
            if !probe.is_finished() {
                // No worker is free, so hand this one's tasks to a new thread.
                return tokio::task::block_in_place(|| self.sleep(Duration::MAX));
            }
            timeout = (timeout * 8).min(Duration::from_secs(1));
        }
        true
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Release);
        // Waits out a sleeper who is between looking at the flag and falling asleep.
        drop(self.lock.lock());
        self.changed.notify_one();
    }
}
