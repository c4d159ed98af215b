//! Letting a blocked thread do the work of a connection's task.
//!
//! A request goes through that task, and waking the thread that runs it takes longer than a short
//! query. So a thread that is about to wait for the reply polls the task's future itself.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

thread_local! {
    /// Whether this thread is polling a blocking call, and will run the errands that it wakes.
    static IS_CALLING: Cell<bool> = const { Cell::new(false) };
    static WOKEN: RefCell<Vec<Arc<Errand>>> = const { RefCell::new(Vec::new()) };
}

struct Errand {
    /// `None` once it has ended.
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    task: AtomicWaker,
}

/// The future to spawn in place of `future`.
pub(crate) fn shared(
    future: impl Future<Output = ()> + Send + 'static,
) -> impl Future<Output = ()> {
    Task(Arc::new(Errand {
        future: Mutex::new(Some(Box::pin(future))),
        task: AtomicWaker::new(),
    }))
}

/// Blocks on a call, and runs the errands that it wakes.
pub(crate) fn block_on<F: Future>(call: F) -> F::Output {
    let mut call = pin!(call);
    pool_core::block_on(poll_fn(|context| {
        let _calling = Calling {
            is_nested: IS_CALLING.replace(true),
        };
        call.as_mut().poll(context)
    }))
}

struct Calling {
    is_nested: bool,
}

/// A nested call runs the outer one's errands too, as it may be about to wait for them.
impl Drop for Calling {
    fn drop(&mut self) {
        IS_CALLING.set(false);
        while let Ok(Some(errand)) = WOKEN.try_with(|woken| woken.borrow_mut().pop()) {
            let run = (errand.future.try_lock()).map(|mut future| errand.poll(&mut future));
            if run != Some(Poll::Pending) {
                errand.task.wake();
            }
        }
        IS_CALLING.set(self.is_nested);
    }
}

impl Errand {
    fn poll(self: &Arc<Self>, slot: &mut Option<BoxFuture<'static, ()>>) -> Poll<()> {
        // It is out of its slot while it runs, so that one that panics is not kept.
        let waker = Waker::from(Arc::clone(self));
        *slot = slot.take().and_then(|mut future| {
            let progress = future.as_mut().poll(&mut Context::from_waker(&waker));
            progress.is_pending().then_some(future)
        });
        if slot.is_some() {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }
}

impl Wake for Errand {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let list = |woken: &RefCell<Vec<Arc<Self>>>| woken.borrow_mut().push(Arc::clone(self));
        if !IS_CALLING.get() || WOKEN.try_with(list).is_err() {
            self.task.wake();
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
