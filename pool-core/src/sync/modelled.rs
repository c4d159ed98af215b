use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

pub(crate) use loom::sync::atomic::AtomicU64;

pub(crate) const MODELLED: bool = true;

pub(crate) const CELLS: usize = 2;

loom::lazy_static! {
    static ref THREADS: AtomicUsize = AtomicUsize::new(1);
}

loom::thread_local! {
    static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed);
    /// Time stands still, but for a thread that plays the timer.
    pub(crate) static TIME: Cell<u64> = Cell::new(0);
}

pub(crate) fn exact_nanos() -> u64 {
    TIME.with(Cell::get)
}

pub(crate) fn coarse_nanos() -> u64 {
    0
}

pub(crate) fn thread_number() -> usize {
    NUMBER.with(|number| *number)
}

pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// Swaps with the real one's ordering. Loom sees the index; the values sit where it does not look.
pub(crate) struct AtomicCell<T> {
    index: loom::sync::atomic::AtomicUsize,
    values: std::sync::Mutex<Vec<Option<T>>>,
}

impl<T> AtomicCell<T> {
    pub fn new(value: T) -> Self {
        Self {
            index: loom::sync::atomic::AtomicUsize::new(0),
            values: std::sync::Mutex::new(vec![Some(value)]),
        }
    }

    pub fn swap(&self, value: T) -> T {
        let mut values = self.values.lock().unwrap();
        let index = values.len();
        values.push(Some(value));
        drop(values);
        let before = self.index.swap(index, Ordering::AcqRel);
        self.values.lock().unwrap()[before].take().unwrap()
    }
}

enum Slot<T> {
    Empty(Option<Waker>),
    Full(T),
    Abandoned,
}

pub(crate) struct Sender<T>(Arc<Mutex<Slot<T>>>);

pub(crate) struct Receiver<T>(Arc<Mutex<Slot<T>>>);

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let slot = Arc::new(Mutex::new(Slot::Empty(None)));
    (Sender(Arc::clone(&slot)), Receiver(slot))
}

impl<T> Sender<T> {
    pub fn send(self, message: T) -> Result<(), T> {
        let mut slot = self.0.lock();
        let Slot::Empty(waker) = &mut *slot else {
            return Err(message);
        };
        let waker = waker.take();
        *slot = Slot::Full(message);
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
        Ok(())
    }
}

impl<T> Future for Receiver<T> {
    type Output = Result<T, ()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let waiting = Slot::Empty(Some(context.waker().clone()));
        match std::mem::replace(&mut *self.0.lock(), waiting) {
            Slot::Full(message) => Poll::Ready(Ok(message)),
            Slot::Empty(_) | Slot::Abandoned => Poll::Pending,
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let unread = std::mem::replace(&mut *self.0.lock(), Slot::Abandoned);
        drop(unread);
    }
}
