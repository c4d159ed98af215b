//! Letting a caller do the work of its connection's task.
//!
//! Each request and each batch of rows goes through that task, and waking its thread can take
//! longer than a short query. So a caller outside its runtime, who would have to do that, polls
//! the task's future itself.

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
const UNATTENDED: u8 = 0;
/// A caller is at work, and will act on a wake-up.
const ATTENDED: u8 = 1;
/// There has been one.
const WOKEN: u8 = 2;

/// The future that drives a connection.
pub(crate) struct Errand {
    /// `None` once it has ended.
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    state: AtomicU8,
    task: AtomicWaker,
}

impl Errand {
    /// Also gives the future to spawn.
    pub fn new(future: BoxFuture<'static, ()>) -> (Arc<Self>, impl Future<Output = ()>) {
        let errand = Arc::new(Self {
            future: Mutex::new(Some(future)),
            state: AtomicU8::new(UNATTENDED),
            task: AtomicWaker::new(),
        });
        (Arc::clone(&errand), Task(errand))
    }

    /// Keeps wake-ups from the task until the guard is dropped, which then does the work.
    pub fn attend(self: &Arc<Self>) -> Option<Attendance> {
        let before = (self.state).compare_exchange(UNATTENDED, ATTENDED, SeqCst, SeqCst);
        before.is_ok().then(|| Attendance(Arc::clone(self)))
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

impl Wake for Errand {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.compare_exchange(ATTENDED, WOKEN, SeqCst, SeqCst) == Err(UNATTENDED) {
            self.task.wake();
        }
    }
}

pub(crate) struct Attendance(Arc<Errand>);

impl Drop for Attendance {
    fn drop(&mut self) {
        let errand = &self.0;
        if errand.state.swap(UNATTENDED, SeqCst) == WOKEN {
            // On the caller's tokio budget, the errand could be left waiting for the caller to yield.
            let is_waiting = errand.future.try_lock().is_some_and(|mut future| {
                unconstrained(poll_fn(|_| errand.poll(&mut future)))
                    .now_or_never()
                    .is_none()
            });
            if !is_waiting {
                errand.task.wake();
            }
        }
    }
}

struct Task(Arc<Errand>);

impl Future for Task {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.task.register(context.waker());
        self.0.poll(&mut self.0.future.lock())
    }
}

/// The future holds wakers that hold the errand, so it has to be taken out.
impl Drop for Task {
    fn drop(&mut self) {
        let future = self.0.future.lock().take();
        drop(future);
    }
}
