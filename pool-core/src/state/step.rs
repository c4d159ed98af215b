//! What the machine asks the runtime to do.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::EventKind;
use crate::types::error::{Cause, Refusal, Work};
use crate::types::record::Holder;
use crate::types::time::{Instant, Now};

/// The sending half of a channel for one [`Reply`].
pub(crate) trait ReplySender: Sized {
    type Receiver;

    fn channel() -> (Self, Self::Receiver);
}

/// The machine's answer to a waiter, a watcher or a job.
pub(crate) enum Reply<R> {
    Resource(R),
    /// To a watcher: the goal is reached. To a job: it is overdue.
    Notice,
    Refusal(Arc<Refusal>),
}

/// A job to start. The runtime must answer with [`finish`](super::Machine::finish), exactly once.
pub(crate) struct JobSpec<R, W: ReplySender> {
    pub id: u64,
    pub work: Work,
    pub resource: Option<R>,
    /// For a close, the error that led to it.
    pub cause: Option<Cause>,
    pub overdue: W::Receiver,
}

/// Anything that can run a user's code is an action, because it must not run under the lock.
pub(crate) enum Action<R, W: ReplySender> {
    Reply(W, Reply<R>),
    Start(Box<JobSpec<R, W>>),
    Emit(Box<EventKind<'static>>),
    ReportLeaks(Box<[Holder]>),
    /// Call [`tick`](super::Machine::tick) at this time.
    WakeAt(Instant),
    /// Drop a connector's error.
    Drop(Cause),
}

/// One turn of the machine: the time going in, and the actions coming out.
pub(crate) struct Step<R, W: ReplySender> {
    pub now: Now,
    pub actions: SmallVec<[Action<R, W>; 2]>,
}

impl<R, W: ReplySender> Step<R, W> {
    #[inline]
    pub fn new(now: Now) -> Self {
        let actions = SmallVec::new();
        Self { now, actions }
    }

    #[inline]
    pub(super) fn reply(&mut self, to: W, reply: Reply<R>) {
        self.actions.push(Action::Reply(to, reply));
    }

    pub(super) fn emit(&mut self, event: EventKind<'static>) {
        self.actions.push(Action::Emit(Box::new(event)));
    }

    pub(super) fn drop_later(&mut self, error: Option<(Cause, Instant)>) {
        self.actions
            .extend(error.map(|(cause, _)| Action::Drop(cause)));
    }
}
