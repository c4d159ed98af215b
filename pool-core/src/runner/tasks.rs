//! Async hooks run as tasks, on a runtime that is sure to keep running.
//!
//! A socket on a current-thread runtime works only while someone drives that runtime, and would
//! hang every other borrower. So the caller's runtime is used only if it is multi-threaded.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use super::{Role, Runner};
use crate::Connector;
use crate::drive::Async;
use crate::engine::Job;

pub(crate) struct Tasks {
    only_background: bool,
    /// The runtime of the latest caller, for the jobs that the timer starts.
    latest: Mutex<Option<Handle>>,
    background: Arc<Background>,
}

impl Tasks {
    pub fn new(only_background: bool) -> Self {
        Self {
            only_background,
            latest: Mutex::new(None),
            background: Arc::default(),
        }
    }

    fn callers_runtime(&self) -> Option<Handle> {
        match Role::current() {
            _ if self.only_background => None,
            Role::BlockedCaller => None,
            Role::Timer => self.latest.lock().clone(),
            Role::Caller => Handle::try_current().ok().filter(is_multi_threaded),
        }
    }
}

pub(crate) fn is_multi_threaded(runtime: &Handle) -> bool {
    runtime.runtime_flavor() == RuntimeFlavor::MultiThread
}

impl<C: Connector> Runner<C> for Tasks {
    fn run(&self, job: Job<C>) {
        let Some(runtime) = self.callers_runtime() else {
            return self.background.spawn(job);
        };
        *self.latest.lock() = Some(runtime.clone());
        let mut unstarted = Unstarted(Some(job), Arc::clone(&self.background));
        runtime.spawn(async move {
            if let Some(job) = unstarted.take() {
                job.perform::<Async>().await;
            }
        });
    }

    /// The first poll happens here, which spares a task for a reset that finds nothing to do, and
    /// gets a request on its way at once for one that does.
    fn reset(&self, job: Job<C>) {
        let (runtime, is_current) = match self.callers_runtime() {
            Some(runtime) => (Ok(runtime), true),
            // The loan was in a thread-local, and no runtime can be entered any more.
            None if Handle::try_current().is_err_and(|why| why.is_thread_local_destroyed()) => {
                return self.run(job.enlisted());
            }
            None => (self.background.handle(), false),
        };
        let Ok(runtime) = runtime else { return };
        let _entered = (!is_current).then(|| runtime.enter());
        let mut reset = Box::pin(job.perform::<Async>());
        if (reset.as_mut().poll(&mut Context::from_waker(Waker::noop()))).is_pending() {
            runtime.spawn(reset);
        }
    }

    fn outlive_pool(&self) {
        self.background.lingers.store(true, Relaxed);
    }
}

/// Moves a job to the background if its runtime shuts down before running it.
struct Unstarted<C: Connector>(Option<Job<C>>, Arc<Background>);

impl<C: Connector> Unstarted<C> {
    fn take(&mut self) -> Option<Job<C>> {
        self.0.take()
    }
}

impl<C: Connector> Drop for Unstarted<C> {
    fn drop(&mut self) {
        if let Some(job) = self.take() {
            self.1.spawn(job);
        }
    }
}

/// A runtime that starts on first need. Its own thread owns and drops it, since a runtime cannot
/// be dropped inside another.
#[derive(Default)]
struct Background {
    /// Dropping the sender stops the thread.
    running: Mutex<Option<(Handle, oneshot::Sender<()>)>>,
    /// Whether to run on until its last task ends, which may be a detached connection's.
    lingers: Arc<AtomicBool>,
}

impl Background {
    fn spawn<C: Connector>(&self, job: Job<C>) {
        if let Ok(runtime) = self.handle() {
            runtime.spawn(job.perform::<Async>());
        }
    }

    fn handle(&self) -> io::Result<Handle> {
        let mut running = self.running.lock();
        if let Some((handle, _)) = &*running {
            return Ok(handle.clone());
        }
        let (stop, stopped) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        let lingers = Arc::clone(&self.lingers);
        let thread = std::thread::Builder::new().name("pinjam-runtime".into());
        thread.spawn(move || {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let _ = started.send(runtime.handle().clone());
            runtime.block_on(async {
                let _ = stopped.await;
                while lingers.load(Relaxed) && runtime.metrics().num_alive_tasks() > 0 {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            });
            io::Result::Ok(())
        })?;
        let handle: Handle = start.recv().map_err(io::Error::other)?;
        *running = Some((handle.clone(), stop));
        Ok(handle)
    }
}
