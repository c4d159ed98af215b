//! Async hooks run as tasks, on a runtime that is sure to keep running.
//!
//! A socket on a current-thread runtime works only while someone drives that runtime, and would
//! hang every other borrower. So the caller's runtime is used only if it is multi-threaded, and
//! only until a borrower from a second runtime appears (see [`RuntimeId`](super::RuntimeId)).

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use super::{AnyRunner, JobFuture, Perform, Role, Runner, WorkerPool};
use crate::runtime::Job;
use crate::types::drive::{Async, Drive};
use crate::{Lend, block_on};

struct Tasks<C: Lend> {
    perform: Perform<C>,
    only_background: AtomicBool,
    /// The runtime of the latest caller, for the jobs that the timer starts.
    latest: Mutex<Option<Handle>>,
    background: Arc<Background>,
    /// For jobs that may block. tokio's own blocking calls panic if the system refuses a thread.
    workers: Arc<WorkerPool>,
}

impl Async {
    /// The runner for a connector whose `Drive<F>` is made of async functions.
    pub fn runner<F: 'static, C: Drive<F>>() -> AnyRunner<C> {
        AnyRunner(Box::new(Tasks {
            perform: |job| Box::pin(job.perform::<F>()),
            only_background: AtomicBool::new(false),
            latest: Mutex::new(None),
            background: Arc::default(),
            workers: Arc::default(),
        }))
    }
}

impl<C: Lend> Tasks<C> {
    fn callers_runtime(&self) -> Option<Handle> {
        match Role::current() {
            _ if self.only_background.load(Relaxed) => None,
            Role::BlockedCaller => None,
            Role::Timer => self.latest.lock().clone(),
            Role::Caller => Handle::try_current().ok().filter(is_multi_threaded),
        }
    }
}

pub(crate) fn is_multi_threaded(runtime: &Handle) -> bool {
    runtime.runtime_flavor() == RuntimeFlavor::MultiThread
}

impl<C: Lend> Runner<C> for Tasks<C> {
    fn run(&self, job: Job<C>) {
        let job = match job.may_block() {
            true => Box::pin(on_worker(Arc::clone(&self.workers), (self.perform)(job))),
            false => (self.perform)(job),
        };
        let Some(runtime) = self.callers_runtime() else {
            return self.background.spawn(job);
        };
        *self.latest.lock() = Some(runtime.clone());
        // If the runtime shuts down before it starts the job, the job moves to the background.
        let background = Arc::clone(&self.background);
        let unstarted = scopeguard::guard(job, move |job| background.spawn(job));
        runtime.spawn(async move { ScopeGuard::into_inner(unstarted).await });
    }

    /// The first poll happens here, which spares a task for a reset that finds nothing to do, and
    /// gets a request on its way at once for one that does.
    fn reset(&self, job: Job<C>) {
        let (runtime, is_current) = match self.callers_runtime() {
            Some(runtime) => (Ok(runtime), true),
            // The loan was in a thread-local, and no runtime can be entered any more.
            None if Handle::try_current().is_err_and(|why| why.is_thread_local_destroyed()) => {
                return self.run(job.registered());
            }
            None => (self.background.handle(), false),
        };
        let Ok(runtime) = runtime else { return };
        let _entered = (!is_current).then(|| runtime.enter());
        let mut reset = (self.perform)(job);
        if (reset.as_mut().poll(&mut Context::from_waker(Waker::noop()))).is_pending() {
            runtime.spawn(reset);
        }
    }

    fn outlive_pool(&self) {
        self.background.lingers.store(true, Relaxed);
    }

    fn use_background(&self) -> bool {
        !self.only_background.swap(true, Relaxed)
    }
}

/// Runs a job on a thread of its own, with the current runtime as its context. If that runtime shuts
/// down, it drops this future, and the job is not polled again.
async fn on_worker(workers: Arc<WorkerPool>, mut job: JobFuture) {
    let (runtime, (mut running, ended)) = (Handle::current(), oneshot::channel::<()>());
    let work = poll_fn(move |context| {
        // This thread holds up no runtime, so the jobs that follow can run on this one too.
        Role::Caller.assume();
        let _entered = runtime.enter();
        match running.poll_closed(context) {
            Poll::Ready(()) => Poll::Ready(()),
            Poll::Pending => job.as_mut().poll(context),
        }
    });
    // Inside the runtime's own `block_on`, a resource's `Drop` could not call that again. A job that
    // gets no thread is dropped, which reports to the machine.
    let _ = workers.spawn(|| block_on(work));
    let _ = ended.await;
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
    fn spawn(&self, job: JobFuture) {
        if let Ok(runtime) = self.handle() {
            runtime.spawn(job);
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
