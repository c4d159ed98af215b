//! Waiting for a moment without sleeping.
//!
//! Waking a thread takes several times as long as a short statement, and a call needs two wake-ups.
//! So while a call is the only one under way, both sides watch for a moment before they sleep.
//! Among several calls that would take a core from one that has work.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::future::{or, poll_fn};

/// About what the two wake-ups cost.
const WATCH: Duration = Duration::from_micros(20);

/// The calls that wait for an answer, in all pools, since they share the cores.
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// Waits for a job's answer. It watches by asking to be polled again, so other tasks run meanwhile.
pub(crate) async fn watch_for<T>(answer: impl Future<Output = T>) -> T {
    let (_counted, since) = (Call::begin(), Instant::now());
    let watch = poll_fn(|context| {
        if is_worth_watching(since) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    });
    or(answer, watch).await
}

pub(crate) fn is_worth_watching(since: Instant) -> bool {
    static HAS_SECOND_CORE: LazyLock<bool> =
        LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
    *HAS_SECOND_CORE && CALLS.load(Relaxed) <= 1 && since.elapsed() < WATCH
}

/// One of [`CALLS`].
struct Call;

impl Call {
    fn begin() -> Self {
        CALLS.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Relaxed);
    }
}
