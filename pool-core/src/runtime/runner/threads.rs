//! Plain hooks run on the pool's own threads.

use std::marker::PhantomData;

use super::{Runner, WorkerPool};
use crate::block_on;
use crate::runtime::Job;
use crate::types::drive::Drive;

/// The runner for connectors that implement `Drive<F>` with plain functions.
pub(crate) struct Threads<F>(WorkerPool, PhantomData<fn() -> F>);

impl<F> Threads<F> {
    pub fn new() -> Self {
        Self(WorkerPool::default(), PhantomData)
    }
}

impl<F: 'static, C: Drive<F>> Runner<C> for Threads<F> {
    fn run(&self, job: Job<C>) {
        // A job that gets no thread is dropped, which reports its failure.
        let _ = self.0.spawn(|| block_on(job.perform::<F>()));
    }
}
