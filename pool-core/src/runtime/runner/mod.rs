//! Where jobs run. This is all that differs between the two pool types.

mod runtime_id;
#[cfg(feature = "tokio")]
mod tasks;
mod workers;

use std::cell::Cell;
use std::pin::Pin;

#[cfg(feature = "tokio")]
pub(crate) use tasks::is_multi_threaded;

pub(crate) use runtime_id::RuntimeId;
pub use workers::WorkerPool;

use crate::runtime::Job;
use crate::types::drive::{Drive, Plain};
use crate::{Lend, block_on};

pub(crate) trait Runner<C: Lend>: Send + Sync {
    /// Starts a job without waiting for it. If it cannot be run, its drop reports the failure.
    fn run(&self, job: Job<C>);

    /// Starts a reset, from a loan's drop.
    fn reset(&self, job: Job<C>) {
        self.run(job.registered());
    }

    /// Warns that a resource has left the pool, and may need its runtime after the pool is gone.
    fn outlive_pool(&self) {}

    /// Runs all later jobs on the pool's own runtime, because callers come from several runtimes.
    /// Returns true if that is a change.
    fn use_background(&self) -> bool {
        false
    }
}

/// A pool's runner, in a form that the derive's output can name.
pub struct AnyRunner<C: Lend>(pub(crate) Box<dyn Runner<C>>);

type JobFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Turns a job into the future that calls its connector.
type Perform<C> = fn(Job<C>) -> JobFuture;

/// Plain hooks run on the pool's own threads.
struct Threads<C: Lend>(WorkerPool, Perform<C>);

impl Plain {
    /// The runner for a connector whose `Drive<F>` is made of plain functions.
    pub fn runner<F: 'static, C: Drive<F>>() -> AnyRunner<C> {
        let perform: Perform<C> = |job| Box::pin(job.perform::<F>());
        AnyRunner(Box::new(Threads(WorkerPool::default(), perform)))
    }
}

impl<C: Lend> Runner<C> for Threads<C> {
    fn run(&self, job: Job<C>) {
        let job = (self.1)(job);
        // A job that gets no thread is dropped, which reports its failure.
        let _ = self.0.spawn(|| block_on(job));
    }
}

/// The kind of the current thread, which decides on which runtime the jobs that it starts run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Caller,
    /// A caller about to block, whose runtime may not get to run the job.
    BlockedCaller,
    Timer,
}

thread_local!(static ROLE: Cell<Role> = const { Cell::new(Role::Caller) });

impl Role {
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn current() -> Self {
        ROLE.get()
    }

    /// Sets the current thread's role, and returns its previous one.
    pub fn assume(self) -> Self {
        ROLE.replace(self)
    }
}
