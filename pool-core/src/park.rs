//! Blocking a thread on a future, which is how threads join the same queue as tasks.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::{Condvar, Mutex};

use crate::runner::Role;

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
    woken: Mutex<bool>,
    changed: Condvar,
}

impl Parker {
    fn park(&self) {
        let mut woken = self.woken.lock();
        #[cfg(feature = "tokio")]
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && runtime.runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread
        {
            // If this is a worker, the task that we wait for may be in its private slot, which no
            // other worker can steal from. Spawning pushes that task out, and wakes a worker.
            let moment = std::time::Duration::from_millis(1);
            let asleep = |woken: &mut bool| !*woken;
            if (self.changed.wait_while_for(&mut woken, asleep, moment)).timed_out() {
                parking_lot::MutexGuard::unlocked(&mut woken, || {
                    runtime.spawn(async {});
                    runtime.spawn(async {});
                });
            }
        }
        self.changed.wait_while(&mut woken, |woken| !*woken);
        *woken = false;
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        *self.woken.lock() = true;
        self.changed.notify_one();
    }
}
