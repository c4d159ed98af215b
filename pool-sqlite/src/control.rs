//! Stopping a call that is under way, and making it wait for the write lock.
//!
//! This is the part of a connection that is used while a call has the session locked: by a caller
//! who cancels, and by SQLite's callbacks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures_lite::future::or;
use parking_lot::Mutex;
use pool_core::adapter::Permit;
use pool_core::block_on;
use rusqlite::{InterruptHandle, ffi};

use crate::error::failure;
use crate::write_lock::{Wait, WriteLock};
use crate::{Error, Site};

thread_local! {
    /// The call that this thread is running. Before rusqlite 0.41 a busy handler is a bare
    /// function, so this is how it finds its connection.
    ///
    /// It is empty between calls, so it needs no destructor. Without one it stays usable while the
    /// destructors of other thread-locals run.
    static CURRENT: ManuallyDrop<RefCell<Option<Call>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// One call on a connection.
#[derive(Clone)]
pub(crate) struct Call {
    pub control: Arc<Control>,
    pub site: Site,
    /// When a scope's timeout ends a blocking call. An async call is cancelled instead.
    pub deadline: Option<Instant>,
}

pub(crate) struct Control {
    write_lock: Arc<WriteLock>,
    interrupt: InterruptHandle,
    /// An interrupt reaches only the statement under way. This flag stops the call's later ones.
    cancelled: AtomicBool,
    /// Whether the journal is a write-ahead log. It is set after `setup`, and until then nothing
    /// takes the write lock. Otherwise a `create table if not exists` in `setup` would keep a new
    /// reader waiting behind a long write.
    pub is_wal: OnceLock<bool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    permit: Option<Permit>,
    /// The number of the async call under way.
    running: Option<u64>,
    /// The async calls that wrote in a transaction, and whose results have not been read.
    unread_writes: Vec<u64>,
    /// Wakes the running call from its wait for the write lock.
    waker: Option<Waker>,
    /// The wait of the next or the current statement, if it has begun already.
    statement_wait: Option<Wait>,
    /// The wait that SQLite's busy handler is in.
    busy_wait: Option<Wait>,
}

/// Runs `work` with `call` as this thread's current call. With `None`, nothing can cancel it.
pub(crate) fn with_current<T>(call: Option<Call>, work: impl FnOnce() -> T) -> T {
    let outer = CURRENT.with(|current| current.replace(call));
    // The outer call, which is on another connection, must come back even after a panic.
    scopeguard::defer! { CURRENT.with(|current| current.replace(outer)); }
    work()
}

fn current() -> Option<Call> {
    CURRENT.with(|current| current.borrow().clone())
}

/// Whether this thread's current call was cancelled, or is past its deadline.
pub(crate) fn is_cancelled() -> bool {
    let is_over = |call: &Call| {
        call.control.cancelled.load(Relaxed) || call.deadline.is_some_and(|it| it <= Instant::now())
    };
    CURRENT.with(|current| current.borrow().as_ref().is_some_and(is_over))
}

pub(crate) fn refuse_if_cancelled() -> Result<(), Error> {
    if is_cancelled() {
        return Err(cancelled());
    }
    Ok(())
}

pub(crate) fn cancelled() -> Error {
    failure(ffi::SQLITE_INTERRUPT, "the call was cancelled").into()
}

/// SQLite's busy handler, which says whether to try for SQLite's own lock again.
///
/// A statement that went straight to the driver joins the queue for the write lock here. One that
/// has the write lock is kept out by someone who does not take it, such as another process, and can
/// only poll.
pub(crate) fn on_busy(attempts: i32) -> bool {
    let Some(Call { control, .. }) = current() else {
        return false;
    };
    let mut state = control.state.lock();
    if attempts == 0 {
        state.busy_wait = state.statement_wait.take();
    }
    let wait = *(state.busy_wait).get_or_insert_with(|| control.write_lock.start_wait(None));
    drop(state);
    // With any other journal, this may be a commit for which the holder of the lock is waiting.
    if control.is_wal.get() == Some(&true) && !control.has_write_lock() {
        return control.lock_within(wait).is_ok();
    }
    std::thread::sleep(Duration::from_millis(1));
    !is_cancelled() && !wait.time_left().is_zero()
}

impl Control {
    pub fn new(interrupt: InterruptHandle, write_lock: Arc<WriteLock>) -> Self {
        Self {
            write_lock,
            interrupt,
            cancelled: AtomicBool::new(false),
            is_wal: OnceLock::new(),
            state: Mutex::default(),
        }
    }

    pub fn is_current(self: &Arc<Self>) -> bool {
        current().is_some_and(|call| Arc::ptr_eq(&call.control, self))
    }

    /// Records which async call is under way, if any.
    pub fn set_running(&self, number: Option<u64>) {
        let mut state = self.state.lock();
        state.running = number;
        self.cancelled.store(false, Relaxed);
    }

    /// Stops the call with this number, if it is under way. The lock is held until the interrupt
    /// is sent, so that it cannot reach the next call.
    pub fn cancel(&self, number: u64) {
        let mut state = self.state.lock();
        if state.running == Some(number) {
            self.cancelled.store(true, Relaxed);
            self.interrupt.interrupt();
            let waker = state.waker.take();
            drop(state);
            waker.into_iter().for_each(Waker::wake);
        }
    }

    /// Records that the async call under way, if any, wrote in a transaction.
    pub fn note_write(&self) {
        let state = &mut *self.state.lock();
        state.unread_writes.extend(state.running);
    }

    /// Records that the caller has the result of the call with this number.
    pub fn note_read(&self, number: u64) {
        self.state.lock().unread_writes.retain(|&it| it != number);
    }

    /// Whether a write's result has gone unread since this was last asked.
    pub fn take_unread_writes(&self) -> bool {
        !std::mem::take(&mut self.state.lock().unread_writes).is_empty()
    }

    /// Has the next statement continue `wait`, or with `None` start a wait of its own.
    pub fn set_wait(&self, wait: Option<Wait>) {
        self.state.lock().statement_wait = wait;
    }

    pub fn has_write_lock(&self) -> bool {
        self.state.lock().permit.is_some()
    }

    /// Waits for the write lock, ahead of a statement that writes.
    pub fn take_write_lock(&self) -> Result<(), Error> {
        let start = || self.write_lock.start_wait(None);
        let wait = *self.state.lock().statement_wait.get_or_insert_with(start);
        self.lock_within(wait)
    }

    pub fn release_write_lock(&self) {
        let _permit = self.state.lock().permit.take();
    }

    fn lock_within(&self, wait: Wait) -> Result<(), Error> {
        let Some(call) = current().filter(|_| self.is_wal.get().is_some()) else {
            return Ok(());
        };
        let cancelled = poll_fn(|context| {
            self.state.lock().waker = Some(context.waker().clone());
            refuse_if_cancelled()?;
            Poll::Pending
        });
        let wait = call.deadline.map_or(wait, |deadline| wait.until(deadline));
        let granted = async { Ok::<_, Error>(self.write_lock.acquire(wait, call.site).await?) };
        let permit = block_on(or(granted, cancelled))?;
        self.state.lock().permit = Some(permit);
        refuse_if_cancelled()
    }
}
