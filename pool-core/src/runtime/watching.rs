//! Waiting for the whole pool to reach a state, in a way that can be dropped at any point.

use std::sync::Arc;

use super::{Engine, Machine, Reply, Sender};
use crate::state::{Goal, ReplySender, Ticket};
use crate::types::error::Asked;
use crate::types::time::{Instant, Nanos};
use crate::{Error, Lend};

impl<C: Lend> Engine<C> {
    /// Removes a waiter or a watcher, if it is still there, and calls `count` under the same lock.
    pub(super) fn leave<T>(&self, ticket: Ticket, count: impl FnOnce(&mut Machine<C>) -> T) -> T {
        // Removing a waiter may open the gate, but starts no job or loan, so no step is needed.
        let mut machine = self.machine.lock();
        let sender = machine.leave(ticket);
        self.cache.set_gate(machine.gate());
        let counted = count(&mut machine);
        drop(machine);
        // The sender holds a waker, which must be dropped outside the lock.
        drop(sender);
        counted
    }

    /// Waits until the whole pool reaches `goal`.
    pub async fn reach(self: &Arc<Self>, goal: Goal, timeout: Nanos) -> Result<(), Error> {
        let since = Instant::now();
        if goal == Goal::Warm {
            let refuse =
                |why| Error::new(self.events.shared_label(), why, Asked::WarmUp, Nanos::ZERO);
            self.start_timer().map_err(refuse)?;
        }
        let (waiter, receiver) = Sender::channel();
        let ticket = self.step(|machine, step| machine.watch(goal, waiter, timeout, step));
        let _leave = scopeguard::guard(ticket, |ticket| self.leave(ticket, |_| ()));
        let Reply::Refusal(refusal) = receiver.await else {
            return Ok(());
        };
        let asked = match goal {
            Goal::Warm => Asked::WarmUp,
            Goal::Closed | Goal::Drained => Asked::Close,
        };
        let (pool, waited) = (self.events.shared_label(), Instant::now().since(since));
        Err(Error::new(pool, refusal, asked, waited))
    }
}
