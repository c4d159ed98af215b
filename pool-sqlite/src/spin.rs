//! Spinning briefly before sleeping.
//!
//! An async call needs two wake-ups, of the worker and then of the task, and each takes several
//! times as long as a short statement. Without this module a point query from one task takes 21 µs
//! in place of 3.4 µs.
//! Only a lone call spins, because among several it would take a core from one that has work.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use scopeguard::defer;

/// About what the two wake-ups cost.
const LIMIT: Duration = Duration::from_micros(20);

/// The calls that are waiting for a reply. All pools are counted, since they share the cores.
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// Waits for a worker's reply. It spins by asking to be polled again, so other tasks still run.
pub(crate) async fn for_reply<F: Future + Unpin>(mut reply: F) -> F::Output {
    CALLS.fetch_add(1, Relaxed);
    defer! { CALLS.fetch_sub(1, Relaxed); }
    let start = Instant::now();
    poll_fn(|context| {
        let polled = Pin::new(&mut reply).poll(context);
        if polled.is_pending() && should_spin(start) {
            context.waker().wake_by_ref();
        }
        polled
    })
    .await
}

/// Keeps a worker awake until it has another job, or for a moment at most.
pub(crate) fn for_job(is_idle: impl Fn() -> bool) {
    let start = Instant::now();
    while is_idle() && should_spin(start) {
        (0..8).for_each(|_| std::hint::spin_loop());
    }
}

fn should_spin(start: Instant) -> bool {
    static HAS_SECOND_CORE: LazyLock<bool> =
        LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
    *HAS_SECOND_CORE && CALLS.load(Relaxed) <= 1 && start.elapsed() < LIMIT
}
