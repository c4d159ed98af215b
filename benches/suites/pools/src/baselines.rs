//! What a load costs without a pool, which no pool can beat by much.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::ForTasks;

/// The executor's yields alone.
#[derive(Clone)]
pub struct NoPool;

/// Order of arrival alone: a count and a queue of wakers under one lock. It has no resources,
/// deadlines or stats, and is wrong for a task that is cancelled or woken by anything else.
#[derive(Clone)]
pub struct BareQueue(Arc<Mutex<(usize, VecDeque<Waker>)>>);

struct Permit<'a>(Option<&'a BareQueue>, u64);

impl BareQueue {
    pub fn new(size: usize) -> Self {
        Self(Arc::new(Mutex::new((size, VecDeque::new()))))
    }

    fn take_or_join(&self, waker: Waker) -> Poll<()> {
        let (free, queue) = &mut *self.0.lock();
        if *free == 0 {
            queue.push_back(waker);
            return Poll::Pending;
        }
        *free -= 1;
        Poll::Ready(())
    }

    fn release(&self) -> Option<Waker> {
        let (free, queue) = &mut *self.0.lock();
        *free += usize::from(queue.is_empty());
        queue.pop_front()
    }
}

impl ForTasks for NoPool {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        Permit(None, 0)
    }
}

impl ForTasks for BareQueue {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        let mut asked = false;
        let turn = poll_fn(|context| match std::mem::replace(&mut asked, true) {
            false => self.take_or_join(context.waker().clone()),
            true => Poll::Ready(()),
        });
        turn.await;
        Permit(Some(self), 0)
    }
}

impl Deref for Permit<'_> {
    type Target = u64;

    fn deref(&self) -> &u64 {
        &self.1
    }
}

impl DerefMut for Permit<'_> {
    fn deref_mut(&mut self) -> &mut u64 {
        &mut self.1
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(next) = self.0.and_then(BareQueue::release) {
            next.wake();
        }
    }
}
