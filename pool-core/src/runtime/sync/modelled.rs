use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use loom::sync::Arc;
pub(crate) use loom::sync::atomic::AtomicU64;

pub(crate) const MODELLED: bool = true;

pub(crate) const SLOTS: usize = 2;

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

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap()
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
