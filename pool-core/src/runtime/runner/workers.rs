//! A pool of threads that start when needed and end when idle.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// How long a thread waits for another job before it ends.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// Threads for work that blocks, such as a plain connector's hooks.
///
/// The number of threads has no cap, so a job that hangs never delays another. Callers must bound
/// their own jobs, as a pool does with `max_size`. A thread ends after five seconds without work,
/// or when this is dropped and no job is left.
#[derive(Default)]
pub struct WorkerPool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    job_added: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// Threads that are asleep, or awake and about to look at `jobs`.
    idle: usize,
    /// Those of the idle threads that are asleep.
    sleeping: usize,
    is_dropped: bool,
}

impl WorkerPool {
    /// Runs `job` on one of the threads. A panic in it ends only that job.
    ///
    /// # Errors
    ///
    /// If every thread is busy and no other can be started. The job is then dropped.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut state = self.0.state.lock();
        // On an error `job` is dropped after `state`, so its destructor runs without the lock.
        self.0.wake_one(&mut state)?;
        state.jobs.push_back(Box::new(job));
        Ok(())
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.0.state.lock().is_dropped = true;
        self.0.job_added.notify_all();
    }
}

impl fmt::Debug for WorkerPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerPool").finish_non_exhaustive()
    }
}

impl Shared {
    /// Makes sure that one thread is about to look at the queue. That thread wakes the next before
    /// it starts its job, so quick jobs share a few threads and slow ones get one each.
    fn wake_one(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        if state.idle > state.sleeping {
            return Ok(());
        }
        if state.sleeping > 0 {
            // A sleeper that this misses has just timed out, and looks at the queue anyway.
            state.sleeping -= usize::from(self.job_added.notify_one());
            return Ok(());
        }
        let shared = Arc::clone(self);
        let thread = std::thread::Builder::new().name("pinjam-worker".into());
        thread.spawn(move || shared.work())?;
        state.idle += 1;
        Ok(())
    }

    fn work(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.idle -= 1;
                if !state.jobs.is_empty() {
                    // If no thread can start, the other jobs wait for this one.
                    let _ = self.wake_one(&mut state);
                }
                MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))));
                state.idle += 1;
            } else if state.is_dropped || !self.sleep(&mut state) {
                state.idle -= 1;
                return;
            }
        }
    }

    /// Waits for a job, and returns false if none came in time.
    fn sleep(&self, state: &mut MutexGuard<'_, State>) -> bool {
        state.sleeping += 1;
        let timed_out = self.job_added.wait_for(state, KEEP_ALIVE).timed_out();
        // A thread that `wake_one` woke has already been taken off the count.
        state.sleeping -= usize::from(timed_out);
        !timed_out || !state.jobs.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[test]
    fn no_job_waits_for_another_even_after_a_panic() {
        let workers = WorkerPool::default();
        (workers.spawn(|| std::panic::resume_unwind(Box::new(())))).unwrap();
        for round in 0..300 {
            let jobs = 1 + round % 6;
            let (all_running, (done, finished)) = (Arc::new(Barrier::new(jobs)), mpsc::channel());
            for _ in 0..jobs {
                let (all_running, done) = (Arc::clone(&all_running), done.clone());
                (workers.spawn(move || _ = done.send(all_running.wait()))).unwrap();
            }
            finished.recv_timeout(Duration::from_secs(60)).unwrap();
        }
    }
}
