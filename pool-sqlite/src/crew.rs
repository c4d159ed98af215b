//! The threads that run a pool's async calls.
//!
//! A thread that ends one call takes the next, from any connection, so a busy pool seldom wakes
//! one. But a call may run for long, so none is left waiting without a *scout*: a thread that has
//! no call, and is awake or about to be.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::vigil::is_worth_watching;

/// How long a thread sleeps without work before it ends.
const LINGER: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce() + Send>;

/// Its threads start on need, and end when this is dropped.
#[derive(Default)]
pub(crate) struct Crew(Arc<Shared>);

/// One connection's way to the crew. Its jobs run one at a time, in order.
pub(crate) struct Lane {
    crew: Arc<Crew>,
    id: u64,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    summoned: Condvar,
}

#[derive(Default)]
struct State {
    /// The jobs that wait only for a thread, with their lanes.
    ready: VecDeque<(u64, Job)>,
    /// For each lane with a job that is ready or running, the jobs behind that one.
    behind: BTreeMap<u64, VecDeque<Job>>,
    scouts: usize,
    dismissed: bool,
}

impl Lane {
    pub fn new(crew: Arc<Crew>) -> Self {
        static LANES: AtomicU64 = AtomicU64::new(0);
        let id = LANES.fetch_add(1, Relaxed);
        Self { crew, id }
    }

    pub fn post(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let (shared, job) = (&self.crew.0, Box::new(job));
        let mut state = shared.state.lock();
        if let Some(behind) = state.behind.get_mut(&self.id) {
            behind.push_back(job);
            return Ok(());
        }
        shared.ensure_scout(&mut state)?;
        state.behind.insert(self.id, VecDeque::new());
        state.ready.push_back((self.id, job));
        Ok(())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.0.state.lock().dismissed = true;
        self.0.summoned.notify_all();
    }
}

impl Shared {
    fn ensure_scout(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        if state.scouts == 0 {
            if !self.summoned.notify_one() {
                let shared = Arc::clone(self);
                let thread = std::thread::Builder::new().name("pinjam-sqlite".into());
                thread.spawn(move || shared.work())?;
            }
            state.scouts = 1;
        }
        Ok(())
    }

    fn work(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while let Some((lane, first)) = self.scout(&mut state) {
            let mut next = Some(first);
            while let Some(job) = next {
                // What a job drops is the user's, and may panic.
                MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))));
                next = state.behind.get_mut(&lane).and_then(VecDeque::pop_front);
            }
            state.behind.remove(&lane);
            state.scouts += 1;
        }
    }

    /// Gives a scout its next job, or `None` if it is no longer needed.
    fn scout(self: &Arc<Self>, state: &mut MutexGuard<'_, State>) -> Option<(u64, Job)> {
        loop {
            let since = Instant::now();
            while state.ready.is_empty() && is_worth_watching(since) {
                MutexGuard::unlocked(state, || (0..8).for_each(|_| std::hint::spin_loop()));
            }
            // A thread that the dismissal woke was never counted.
            state.scouts = state.scouts.saturating_sub(1);
            if let Some(job) = state.ready.pop_front() {
                if !state.ready.is_empty() {
                    // If no thread can start, the rest wait for this one.
                    let _ = self.ensure_scout(state);
                }
                return Some(job);
            }
            if state.dismissed || self.summoned.wait_for(state, LINGER).timed_out() {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    const AGES: Duration = Duration::from_secs(8);

    #[test]
    fn no_job_waits_for_one_in_another_lane() {
        let crew = Arc::new(Crew::default());
        let lanes = [(); 6].map(|()| Lane::new(Arc::clone(&crew)));
        for round in 0..300 {
            let lanes = &lanes[..=round % lanes.len()];
            let (all_run, (end, ended)) = (Arc::new(Barrier::new(lanes.len())), mpsc::channel());
            for lane in lanes {
                let (all_run, end) = (Arc::clone(&all_run), end.clone());
                lane.post(move || _ = end.send(all_run.wait())).unwrap();
            }
            ended.recv_timeout(AGES).unwrap();
        }
    }

    #[test]
    fn a_lane_keeps_its_order_past_a_panic() {
        let (lane, (end, ended)) = (Lane::new(Arc::default()), mpsc::channel());
        for number in 0..1000 {
            let end = end.clone();
            let job = move || {
                std::thread::yield_now();
                end.send(number).unwrap();
                if number == 500 {
                    std::panic::resume_unwind(Box::new(()));
                }
            };
            lane.post(job).unwrap();
        }
        assert!((0..1000).all(|number| ended.recv_timeout(AGES) == Ok(number)));
    }

    #[test]
    fn the_threads_end_with_the_crew() {
        let (lane, (end, ended)) = (Lane::new(Arc::default()), mpsc::channel());
        let shared = Arc::downgrade(&lane.crew.0);
        lane.post(move || end.send(()).unwrap()).unwrap();
        ended.recv().unwrap();
        let is_asleep = |state: &State| state.behind.is_empty() && state.scouts == 0;
        while !is_asleep(&lane.crew.0.state.lock()) {
            std::thread::yield_now();
        }
        drop(lane);
        let dropped = Instant::now();
        while shared.strong_count() > 0 {
            assert!(dropped.elapsed() < AGES);
            std::thread::yield_now();
        }
    }
}
