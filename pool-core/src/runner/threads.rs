//! Plain hooks run on threads that start when needed and end when idle.
//!
//! There is no cap, because a hook that hangs must not hold up another. `max_size` bounds the jobs.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Runner;
use crate::block_on;
use crate::blocking::Connector;
use crate::drive::Plain;
use crate::engine::Job;

/// How long a thread waits for another job.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) struct Threads<C: Connector>(Arc<Crew<C>>);

struct Crew<C: Connector> {
    state: Mutex<State<C>>,
    called: Condvar,
}

struct State<C: Connector> {
    jobs: VecDeque<Job<C>>,
    /// Threads that will look at `jobs` before they run a hook.
    free: usize,
    dismissed: bool,
}

impl<C: Connector> Threads<C> {
    pub fn new() -> Self {
        let state = State {
            jobs: VecDeque::new(),
            free: 0,
            dismissed: false,
        };
        Self(Arc::new(Crew {
            state: Mutex::new(state),
            called: Condvar::new(),
        }))
    }
}

impl<C: Connector> Runner<C> for Threads<C> {
    fn run(&self, job: Job<C>) {
        let mut state = self.0.state.lock();
        state.jobs.push_back(job);
        self.0.call_one(state);
    }
}

impl<C: Connector> Drop for Threads<C> {
    fn drop(&mut self) {
        self.0.state.lock().dismissed = true;
        self.0.called.notify_all();
    }
}

impl<C: Connector> Crew<C> {
    /// Sees that one thread is on its way to the jobs. It calls the next before it starts work, so
    /// a batch of quick jobs needs few threads, and a batch of slow ones gets one each.
    fn call_one(self: &Arc<Self>, mut state: MutexGuard<'_, State<C>>) {
        if state.jobs.is_empty() {
            return;
        }
        if state.free > 0 {
            self.called.notify_one();
            return;
        }
        state.free += 1;
        drop(state);
        let crew = Arc::clone(self);
        let thread = std::thread::Builder::new().name("pinjam-worker".into());
        if thread.spawn(move || crew.work()).is_err() {
            let mut state = self.state.lock();
            state.free -= 1;
            let failed = std::mem::take(&mut state.jobs);
            drop(state);
            drop(failed);
        }
    }

    fn work(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.free -= 1;
                self.call_one(state);
                let _ = catch_unwind(AssertUnwindSafe(|| block_on(job.perform::<Plain>())));
                state = self.state.lock();
                state.free += 1;
            } else if state.dismissed
                || (self.called.wait_for(&mut state, LINGER).timed_out() && state.jobs.is_empty())
            {
                state.free -= 1;
                return;
            }
        }
    }
}
