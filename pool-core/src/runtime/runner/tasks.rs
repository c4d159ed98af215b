//! Async hooks run as tasks, on a runtime that is sure to keep running.
//!
//! A socket on a current-thread runtime works only while someone drives that runtime, and would
//! hang every other borrower. So the caller's runtime is used only if it is multi-threaded, and
//! only until a borrower from a second runtime appears (see [`RuntimeId`](super::RuntimeId)).

use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::{Role, Runner};
use crate::runtime::Job;
use crate::types::drive::Drive;

/// The runner for connectors that implement `Drive<F>` with async functions.
pub(crate) struct Tasks<F> {
    only_background: AtomicBool,
    /// The runtime of the latest caller, for the jobs that the timer starts.
    latest: Mutex<Option<Handle>>,
    background: Arc<Background>,
    flavor: PhantomData<fn() -> F>,
}

impl<F> Tasks<F> {
    pub fn new(only_background: bool) -> Self {
        Self {
            only_background: only_background.into(),
            latest: Mutex::new(None),
            background: Arc::default(),
            flavor: PhantomData,
        }
    }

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

impl<F: 'static, C: Drive<F>> Runner<C> for Tasks<F> {
    fn run(&self, job: Job<C>) {
        let Some(runtime) = self.callers_runtime() else {
            return self.background.spawn::<F, C>(job);
        };
        *self.latest.lock() = Some(runtime.clone());
        let mut unstarted = Unstarted::<F, C> {
            job: Some(job),
            background: Arc::clone(&self.background),
            flavor: PhantomData,
        };
        runtime.spawn(async move {
            match unstarted.take() {
                Some(job) if job.may_block() => {
                    let mut job = pin!(job.perform::<F>());
                    poll_fn(|context| block_in_place(|| job.as_mut().poll(context))).await;
                }
                Some(job) => job.perform::<F>().await,
                None => {}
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
                return self.run(job.registered());
            }
            None => (self.background.handle(), false),
        };
        let Ok(runtime) = runtime else { return };
        let _entered = (!is_current).then(|| runtime.enter());
        let mut reset = Box::pin(job.perform::<F>());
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

/// Moves a job to the background if its runtime shuts down before running it.
struct Unstarted<F: 'static, C: Drive<F>> {
    job: Option<Job<C>>,
    background: Arc<Background>,
    flavor: PhantomData<fn() -> F>,
}

impl<F, C: Drive<F>> Unstarted<F, C> {
    fn take(&mut self) -> Option<Job<C>> {
        self.job.take()
    }
}

impl<F, C: Drive<F>> Drop for Unstarted<F, C> {
    fn drop(&mut self) {
        if let Some(job) = self.take() {
            self.background.spawn::<F, C>(job);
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
    fn spawn<F: 'static, C: Drive<F>>(&self, job: Job<C>) {
        let Ok(runtime) = self.handle() else { return };
        if job.may_block() {
            let handle = runtime.clone();
            runtime.spawn_blocking(move || handle.block_on(job.perform::<F>()));
        } else {
            runtime.spawn(job.perform::<F>());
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
