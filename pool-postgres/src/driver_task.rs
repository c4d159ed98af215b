//! The task that drives a connection, whose future a caller may also poll.
//!
//! Each request and each batch of rows goes through that task, and waking its thread can take
//! longer than a short query. So a caller outside the task's runtime polls the future itself.
//! Without that, a query takes 104 µs in place of 84 on a current-thread runtime, and 99 in place
//! of 84 from a thread. Shared reads also use it, to gather their requests into one write.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;

/// Wake-ups go to the task.
const IDLE: u8 = 0;
/// A caller is polling, and will act on a wake-up.
const POLLING_INLINE: u8 = 1;
/// A wake-up arrived while a caller was polling.
const WOKEN: u8 = 2;

/// The future that drives a connection.
pub(crate) struct DriverTask {
    /// `None` once it has ended.
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    state: AtomicU8,
    task: AtomicWaker,
}

impl DriverTask {
    /// Also gives the future to spawn.
    pub fn new(future: BoxFuture<'static, ()>) -> (Arc<Self>, impl Future<Output = ()>) {
        let driver_task = Arc::new(Self {
            future: Mutex::new(Some(future)),
            state: AtomicU8::new(IDLE),
            task: AtomicWaker::new(),
        });
        (Arc::clone(&driver_task), Task(driver_task))
    }

    /// Keeps wake-ups from the task until the guard is dropped, which then does the work.
    pub fn poll_inline(self: &Arc<Self>) -> Option<InlinePoll> {
        let before = (self.state).compare_exchange(IDLE, POLLING_INLINE, SeqCst, SeqCst);
        before.is_ok().then(|| InlinePoll(Arc::clone(self)))
    }

    fn poll(self: &Arc<Self>, slot: &mut Option<BoxFuture<'static, ()>>) -> Poll<()> {
        let waker = Waker::from(Arc::clone(self));
        let mut context = Context::from_waker(&waker);
        // A panic, as of a logger, ends the connection and not whoever happens to poll it.
        let progress = (slot.as_mut())
            .map(|future| catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(&mut context))));
        if let Some(Ok(Poll::Pending)) = progress {
            return Poll::Pending;
        }
        *slot = None;
        Poll::Ready(())
    }
}

impl Wake for DriverTask {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self
            .state
            .compare_exchange(POLLING_INLINE, WOKEN, SeqCst, SeqCst)
            == Err(IDLE)
        {
            self.task.wake();
        }
    }
}

pub(crate) struct InlinePoll(Arc<DriverTask>);

impl Drop for InlinePoll {
    fn drop(&mut self) {
        let driver_task = &self.0;
        if driver_task.state.swap(IDLE, SeqCst) == WOKEN {
            // On the caller's tokio budget, the future could be left waiting for the caller to yield.
            let is_waiting = driver_task.future.try_lock().is_some_and(|mut future| {
                unconstrained(poll_fn(|_| driver_task.poll(&mut future)))
                    .now_or_never()
                    .is_none()
            });
            if !is_waiting {
                driver_task.task.wake();
            }
        }
    }
}

struct Task(Arc<DriverTask>);

impl Future for Task {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.task.register(context.waker());
        self.0.poll(&mut self.0.future.lock())
    }
}

/// The future holds wakers that hold the `DriverTask`, so it has to be taken out.
impl Drop for Task {
    fn drop(&mut self) {
        let future = self.0.future.lock().take();
        drop(future);
    }
}
