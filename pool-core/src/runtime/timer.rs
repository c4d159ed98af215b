//! The thread that keeps a pool's deadlines.
//!
//! It is a plain thread because a runtime's timer never fires while that runtime is not running.
//! It starts on first need, sleeps until the earliest deadline, and ends with its [`Timer`].

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::catch_panic;
use crate::types::time::Instant;

/// Keeps deadlines on a thread of its own, so that they hold with any runtime or none.
pub struct Timer(Arc<Shared>);

struct Shared {
    started: AtomicBool,
    schedule: Mutex<Schedule>,
    changed: Condvar,
    on_tick: Box<dyn Fn() + Send + Sync>,
}

struct Schedule {
    next_tick: Instant,
    /// The futures in [`Timer::timeout`], by deadline and then by a number that tells them apart.
    sleepers: BTreeMap<(Instant, u64), Waker>,
    next_number: u64,
    stopped: bool,
}

impl Timer {
    /// A timer that calls `on_tick` on its thread at the times given to [`tick_by`](Self::tick_by).
    pub(crate) fn new(on_tick: impl Fn() + Send + Sync + 'static) -> Self {
        let schedule = Schedule {
            next_tick: Instant::NEVER,
            sleepers: BTreeMap::new(),
            next_number: 0,
            stopped: false,
        };
        Self(Arc::new(Shared {
            started: AtomicBool::new(crate::runtime::sync::MODELLED),
            schedule: Mutex::new(schedule),
            changed: Condvar::new(),
            on_tick: Box::new(on_tick),
        }))
    }

    /// Runs `future` for at most `limit`, and gives `None` if it has not finished by then. A
    /// future that is ready at once never touches the timer.
    ///
    /// # Errors
    ///
    /// If the system refuses to start the timer's thread. The next call tries again.
    pub async fn timeout<F: Future>(
        &self,
        limit: Duration,
        future: F,
    ) -> io::Result<Option<F::Output>> {
        let deadline = Instant::now().after(limit.into());
        let mut future = pin!(future);
        // A waker may run any code when it is dropped, so each is dropped after unlocking.
        let mut key = scopeguard::guard(None, |key| {
            drop(key.and_then(|key| self.0.schedule.lock().sleepers.remove(&key)));
        });
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(Some(output))),
            Poll::Pending if Instant::now() >= deadline => Poll::Ready(Ok(None)),
            Poll::Pending => {
                self.start()?;
                let (waker, mut schedule) = (context.waker().clone(), self.0.schedule.lock());
                if deadline < schedule.next_wake() {
                    self.0.changed.notify_one();
                }
                schedule.next_number += 1;
                let key = *key.get_or_insert((deadline, schedule.next_number));
                let _old_waker = schedule.sleepers.insert(key, waker);
                drop(schedule);
                Poll::Pending
            }
        })
        .await
    }

    /// Starts the thread, unless it is running.
    #[inline]
    pub(crate) fn start(&self) -> io::Result<()> {
        if self.0.started.load(Relaxed) {
            return Ok(());
        }
        let _one_at_a_time = self.0.schedule.lock();
        if !self.0.started.load(Relaxed) {
            let shared = Arc::clone(&self.0);
            let thread = std::thread::Builder::new().name("pinjam-timer".into());
            thread.spawn(move || shared.run())?;
            self.0.started.store(true, Relaxed);
        }
        Ok(())
    }

    /// Brings the next tick forward to `time`, if it is later than that.
    pub(crate) fn tick_by(&self, time: Instant) {
        let mut schedule = self.0.schedule.lock();
        schedule.next_tick = schedule.next_tick.min(time);
        self.0.changed.notify_one();
    }
}

impl Default for Timer {
    fn default() -> Self {
        Self::new(|| {})
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.schedule.lock().stopped = true;
        self.0.changed.notify_one();
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

impl Shared {
    fn run(&self) {
        let mut schedule = self.schedule.lock();
        while !schedule.stopped {
            let (now, next_wake) = (Instant::now(), schedule.next_wake());
            if schedule.next_tick <= now {
                schedule.next_tick = Instant::NEVER;
                MutexGuard::unlocked(&mut schedule, || catch_panic(&self.on_tick));
            } else if next_wake > now {
                let sleep = next_wake.min(schedule.next_tick).since(now);
                self.changed.wait_for(&mut schedule, sleep.into());
            } else if let Some((_, waker)) = schedule.sleepers.pop_first() {
                MutexGuard::unlocked(&mut schedule, || catch_panic(|| waker.wake()));
            }
        }
    }
}

impl Schedule {
    fn next_wake(&self) -> Instant {
        let first = self.sleepers.keys().next();
        first.map_or(Instant::NEVER, |&(deadline, _)| deadline)
    }
}

#[cfg(all(test, not(pinjam_loom)))]
mod tests {
    use std::future::{pending, ready};
    use std::task::Context;
    use std::time::Instant;

    use super::*;
    use crate::block_on;

    #[test]
    fn a_ready_future_starts_no_thread() {
        let timer = Timer::default();
        let output = block_on(timer.timeout(Duration::ZERO, ready(7)));
        assert_eq!(output.unwrap(), Some(7));
        assert!(!timer.0.started.load(Relaxed));
    }

    #[test]
    fn a_short_timeout_fires_beside_a_long_one_and_neither_leaves_an_entry() {
        let timer = Timer::default();
        let mut long = Box::pin(timer.timeout(Duration::MAX, pending::<()>()));
        let polled = long.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_pending());
        for limit in [Duration::from_millis(5); 2] {
            let started = Instant::now();
            let output = block_on(timer.timeout(limit, pending::<()>()));
            assert!(output.unwrap().is_none() && started.elapsed() >= limit);
        }
        drop(long);
        assert!(timer.0.schedule.lock().sleepers.is_empty());
    }
}
