//! Running one connection's async calls in order, on the pool's threads.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use pool_core::adapter::WorkerPool;

use crate::spin;

type Job = Box<dyn FnOnce() + Send>;

/// `None` while no worker is running this queue.
type Jobs = Mutex<Option<VecDeque<Job>>>;

/// Its jobs run one at a time, in order. They never wait for the jobs of another queue.
pub(crate) struct SerialQueue {
    workers: Arc<WorkerPool>,
    jobs: Arc<Jobs>,
}

impl SerialQueue {
    pub fn new(workers: Arc<WorkerPool>) -> Self {
        let jobs = Arc::default();
        Self { workers, jobs }
    }

    pub fn push(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut jobs = self.jobs.lock();
        if jobs.is_none() {
            let shared = Arc::clone(&self.jobs);
            self.workers.spawn(move || run(&shared))?;
        }
        jobs.get_or_insert_default().push_back(Box::new(job));
        Ok(())
    }
}

fn run(jobs: &Jobs) {
    loop {
        let mut queue = jobs.lock();
        let Some(job) = queue.as_mut().and_then(VecDeque::pop_front) else {
            *queue = None;
            return;
        };
        drop(queue);
        // A job drops the user's values, which may panic.
        let _ = catch_unwind(AssertUnwindSafe(job));
        spin::for_job(|| jobs.lock().as_ref().is_some_and(VecDeque::is_empty));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};
    use std::time::Duration;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn no_job_waits_for_one_in_another_queue() {
        let workers = Arc::new(WorkerPool::default());
        let queues = [(); 6].map(|()| SerialQueue::new(Arc::clone(&workers)));
        for round in 0..300 {
            let queues = &queues[..=round % queues.len()];
            let (all_run, (end, ended)) = (Arc::new(Barrier::new(queues.len())), mpsc::channel());
            for queue in queues {
                let (all_run, end) = (Arc::clone(&all_run), end.clone());
                queue.push(move || _ = end.send(all_run.wait())).unwrap();
            }
            ended.recv_timeout(TIMEOUT).unwrap();
        }
    }

    #[test]
    fn a_queue_keeps_its_order_past_a_panic() {
        let (queue, (end, ended)) = (SerialQueue::new(Arc::default()), mpsc::channel());
        for number in 0..1000 {
            let end = end.clone();
            let job = move || {
                std::thread::yield_now();
                end.send(number).unwrap();
                if number == 500 {
                    std::panic::resume_unwind(Box::new(()));
                }
            };
            queue.push(job).unwrap();
        }
        assert!((0..1000).all(|number| ended.recv_timeout(TIMEOUT) == Ok(number)));
    }
}
