//! The part of a connection that is reached while a call has it locked: by the caller who cancels,
//! and by SQLite's callbacks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures_lite::future::or;
use parking_lot::Mutex;
use pool_core::block_on;
use rusqlite::{InterruptHandle, ffi};

use crate::error::failure;
use crate::writers::{Turn, Writers};
use crate::{Error, Site};

thread_local! {
    /// The call that this thread is running. Before rusqlite 0.41 a busy handler is a bare
    /// function, so this is how it finds its connection.
    ///
    /// It is empty between calls, so it needs no destructor. Without one it stays usable while the
    /// destructors of other thread-locals run.
    static CURRENT: ManuallyDrop<RefCell<Option<(Arc<Control>, Site)>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Control {
    pub writers: Arc<Writers>,
    interrupt: InterruptHandle,
    /// An interrupt reaches only a statement under way. This stops the later ones of that call.
    cancelled: AtomicBool,
    /// The outermost transaction that was dropped and is not yet rolled back, or `usize::MAX`.
    abandoned: AtomicUsize,
    /// Whether the journal is a write-ahead log. Until this is set, after `setup`, nothing queues:
    /// a `create table if not exists` there would keep a new reader waiting behind a long write.
    is_wal: OnceLock<bool>,
    /// Whether `state.turn` is there, to spare reads the lock.
    has_turn: AtomicBool,
    /// The microseconds that the next write has already waited.
    waited: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    turn: Option<Turn>,
    /// The number of the async call under way.
    running: Option<u64>,
    /// Wakes that call from its wait for the turn.
    waker: Option<Waker>,
    locked_out_since: Option<Instant>,
}

impl Control {
    pub fn install(
        driver: &mut rusqlite::Connection,
        writers: Arc<Writers>,
    ) -> rusqlite::Result<Arc<Self>> {
        let control = Arc::new(Self {
            writers,
            interrupt: driver.get_interrupt_handle(),
            cancelled: AtomicBool::new(false),
            abandoned: AtomicUsize::new(usize::MAX),
            is_wal: OnceLock::new(),
            has_turn: AtomicBool::new(false),
            waited: AtomicU64::new(0),
            state: Mutex::default(),
        });
        control.check_for_cancel_every(1000, driver)?;
        Self::handle_busy(driver)?;
        Ok(control)
    }

    pub fn check_for_cancel_every(
        self: &Arc<Self>,
        instructions: i32,
        driver: &mut rusqlite::Connection,
    ) -> rusqlite::Result<()> {
        let control = Arc::clone(self);
        driver.progress_handler(instructions, Some(move || control.is_cancelled()))
    }

    pub fn handle_busy(driver: &mut rusqlite::Connection) -> rusqlite::Result<()> {
        let on_busy: fn(i32) -> bool = |attempts| {
            let current = CURRENT.with(|call| call.borrow().clone());
            current.is_some_and(|(control, _)| control.wait_for_lock(attempts))
        };
        driver.busy_handler(Some(on_busy))
    }

    /// Makes this the connection whose call the thread runs, until the guard is dropped.
    #[inline]
    pub fn enter(self: &Arc<Self>, site: Site) -> Entered {
        Entered(CURRENT.with(|call| call.replace(Some((Arc::clone(self), site)))))
    }

    pub fn is_entered_here(self: &Arc<Self>) -> bool {
        CURRENT.with(|call| {
            call.borrow()
                .as_ref()
                .is_some_and(|(it, _)| Arc::ptr_eq(it, self))
        })
    }

    /// Says which async call is under way, if any.
    pub fn set_running(&self, call: Option<u64>) {
        let mut state = self.state.lock();
        state.running = call;
        self.cancelled.store(false, Relaxed);
    }

    /// Stops `call` if it is under way. The lock keeps this from reaching the next one.
    pub fn cancel(&self, call: u64) {
        let mut state = self.state.lock();
        if state.running == Some(call) {
            self.cancelled.store(true, Relaxed);
            self.interrupt.interrupt();
            let waker = state.waker.take();
            drop(state);
            waker.into_iter().for_each(Waker::wake);
        }
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    #[inline]
    pub fn refuse_if_cancelled(&self) -> Result<(), Error> {
        if self.is_cancelled() {
            return Err(failure(ffi::SQLITE_INTERRUPT, "the caller cancelled").into());
        }
        Ok(())
    }

    /// Has the transaction at `level` rolled back before anything else runs.
    pub fn abandon(&self, level: usize) {
        self.abandoned.fetch_min(level, Release);
    }

    #[inline]
    pub fn has_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed) != usize::MAX
    }

    pub fn take_abandoned(&self) -> usize {
        self.abandoned.swap(usize::MAX, Acquire)
    }

    pub fn start_queueing(&self, is_wal: bool) {
        self.is_wal.get_or_init(|| is_wal);
    }

    #[inline]
    pub fn has_turn(&self) -> bool {
        self.has_turn.load(Relaxed)
    }

    /// Counts `waited` against the next wait, which is for the same write.
    #[inline]
    pub fn set_waited(&self, waited: Duration) {
        self.waited.store(waited.as_micros() as u64, Relaxed);
    }

    fn start_of_wait(&self) -> Instant {
        Instant::now() - Duration::from_micros(self.waited.swap(0, Relaxed))
    }

    /// Waits for the turn, ahead of a statement that writes.
    pub fn take_turn(&self) -> Result<(), Error> {
        let since = self.start_of_wait();
        self.wait_for_turn(since)?;
        self.set_waited(since.elapsed());
        Ok(())
    }

    fn wait_for_turn(&self, since: Instant) -> Result<(), Error> {
        if self.is_wal.get().is_none() {
            return Ok(());
        }
        let site = CURRENT.with(|call| call.borrow().as_ref().map(|(_, site)| *site));
        let cancelled = poll_fn(|context| {
            self.state.lock().waker = Some(context.waker().clone());
            match self.refuse_if_cancelled() {
                Ok(()) => Poll::Pending,
                Err(cancelled) => Poll::Ready(Err(cancelled)),
            }
        });
        let turn = self
            .writers
            .take_turn(since, site.unwrap_or(Location::caller()));
        let turn = block_on(or(turn, cancelled))?;
        self.state.lock().turn = Some(turn);
        self.has_turn.store(true, Relaxed);
        self.refuse_if_cancelled()
    }

    pub fn release_turn(&self) {
        self.has_turn.store(false, Relaxed);
        let turn = self.state.lock().turn.take();
        drop(turn);
    }

    /// Whether to try for SQLite's lock again. A statement that went straight to the driver joins
    /// the queue here. One that has the turn is kept out by someone who does not queue, such as
    /// another process, and can only poll.
    fn wait_for_lock(&self, attempts: i32) -> bool {
        let since = match &mut self.state.lock().locked_out_since {
            Some(since) if attempts > 0 => *since,
            stale => *stale.insert(self.start_of_wait()),
        };
        // With any other journal this may be a commit, for which the turn's holder is waiting.
        if self.is_wal.get() == Some(&true) && !self.has_turn() {
            return self.wait_for_turn(since).is_ok();
        }
        std::thread::sleep(Duration::from_millis(1));
        !self.is_cancelled() && !self.writers.time_left(since).is_zero()
    }
}

/// Holds the call that this one is nested in, which is on another connection.
pub(crate) struct Entered(Option<(Arc<Control>, Site)>);

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        CURRENT.with(|call| call.replace(self.0.take()));
    }
}
