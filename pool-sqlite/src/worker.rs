//! The thread that runs one connection's async calls.
//!
//! Waking a thread takes several times as long as a short statement, and a call needs two wake-ups.
//! So while a call is the only one under way, both sides watch for a moment before they sleep.
//! Among several calls that would take a core from one that has work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, mpsc};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::future::{or, poll_fn};
use parking_lot::Mutex;

use crate::Error;

/// About what the two wake-ups cost.
const WATCH: Duration = Duration::from_micros(20);

/// The calls that wait for an answer, in all pools, since they share the cores.
static CALLS: AtomicUsize = AtomicUsize::new(0);

type Job = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first job, and ends when this is dropped.
#[derive(Default)]
pub(crate) struct Worker(Mutex<Option<mpsc::Sender<Job>>>);

impl Worker {
    pub fn post(&self, job: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let mut started = self.0.lock();
        let sender = match &mut *started {
            Some(sender) => sender,
            none => {
                let (sender, jobs) = mpsc::channel();
                let thread = std::thread::Builder::new().name("pinjam-sqlite".into());
                thread.spawn(move || work(&jobs)).map_err(Error::other)?;
                none.insert(sender)
            }
        };
        (sender.send(Box::new(job))).expect("the thread outlives its sender");
        Ok(())
    }
}

fn work(jobs: &mpsc::Receiver<Job>) {
    while let Some(job) = next_job(jobs) {
        // What a job drops is the user's, and may panic.
        drop(catch_unwind(AssertUnwindSafe(job)));
    }
}

fn next_job(jobs: &mpsc::Receiver<Job>) -> Option<Job> {
    let since = Instant::now();
    while is_worth_watching(since) {
        if let Ok(job) = jobs.try_recv() {
            return Some(job);
        }
        std::hint::spin_loop();
    }
    jobs.recv().ok()
}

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

fn is_worth_watching(since: Instant) -> bool {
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
