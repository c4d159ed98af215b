//! Where jobs run. This is all that differs between the two pool types.

mod runtime_id;
#[cfg(feature = "tokio")]
mod tasks;
mod threads;
mod workers;

use std::cell::Cell;

#[cfg(feature = "tokio")]
pub(crate) use tasks::{Tasks, is_multi_threaded};

pub(crate) use runtime_id::RuntimeId;
pub(crate) use threads::Threads;
pub use workers::WorkerPool;

use crate::Lend;
use crate::runtime::Job;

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
    #[inline]
    pub fn current() -> Self {
        ROLE.get()
    }

    /// Sets the current thread's role, and returns its previous one.
    pub fn assume(self) -> Self {
        ROLE.replace(self)
    }
}
