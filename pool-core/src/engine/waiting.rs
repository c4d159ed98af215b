//! Waiting for the machine's reply, in a way that can be dropped at any point.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Engine, Inbox, Reply, Waiter};
use crate::clock::{Exact, Span};
use crate::error::Asked;
use crate::machine::{Address, Goal};
use crate::{Error, Lend};

pub(super) struct Waiting<'a, C: Lend> {
    engine: &'a Arc<Engine<C>>,
    inbox: Inbox<C>,
    ticket: u64,
}

impl<'a, C: Lend> Waiting<'a, C> {
    pub fn new(engine: &'a Arc<Engine<C>>, inbox: Inbox<C>, ticket: u64) -> Self {
        Self {
            engine,
            inbox,
            ticket,
        }
    }
}

impl<C: Lend> Future for Waiting<'_, C> {
    type Output = Reply<C>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply<C>> {
        Pin::new(&mut self.inbox).poll(context)
    }
}

impl<C: Lend> Drop for Waiting<'_, C> {
    #[inline]
    fn drop(&mut self) {
        if !self.inbox.is_read() {
            // The waiter holds a waker, so it is dropped out here, not under the lock.
            drop((self.engine).step_past_shelf(|machine, _| machine.leave(self.ticket)));
        }
    }
}

impl<C: Lend> Engine<C> {
    /// Waits until the whole pool reaches `goal`.
    pub async fn reach(self: &Arc<Self>, goal: Goal, patience: Span) -> Result<(), Error> {
        let since = Exact::now();
        let (waiter, inbox) = Waiter::pair();
        let ticket = self.step(|machine, step| machine.watch(goal, waiter, patience, step));
        let Reply::Refusal(refusal) = Waiting::new(self, inbox, ticket).await else {
            return Ok(());
        };
        let asked = match goal {
            Goal::Warm => Asked::WarmUp,
            Goal::Closed | Goal::Drained => Asked::Close,
        };
        let (pool, waited) = (self.events.shared_label(), Exact::now().since(since));
        Err(Error::new(pool, refusal, asked, waited))
    }
}
