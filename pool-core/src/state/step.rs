//! What the machine asks its driver to do.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Work;
use crate::EventKind;
use crate::types::error::{Cause, Refusal};
use crate::types::record::Holder;
use crate::types::time::{Instant, Now};

/// A way to send one reply.
pub(crate) trait ReplySender: Sized {
    type Receiver;

    fn channel() -> (Self, Self::Receiver);
}

/// The machine's answer to one who waits.
pub(crate) enum Reply<R> {
    Resource(R),
    /// What was waited for has happened. To a job: it is overdue.
    Notice,
    Refusal(Arc<Refusal>),
}

/// A job to start. Its driver answers with [`finish`](super::Machine::finish), exactly once.
pub(crate) struct JobSpec<R, W: ReplySender> {
    pub id: u64,
    pub work: Work,
    pub resource: Option<R>,
    /// For a close, the error that led to it.
    pub cause: Option<Cause>,
    pub overdue: W::Receiver,
}

pub(crate) enum Action<R, W: ReplySender> {
    Reply(W, Reply<R>),
    Start(Box<JobSpec<R, W>>),
    Emit(Box<EventKind<'static>>),
    ReportLeaks(Box<[Holder]>),
    /// Call [`tick`](super::Machine::tick) at this time.
    WakeAt(Instant),
    /// A user's error, whose destructor must not run under the lock.
    Forget(Cause),
}

/// One turn of the machine: the time going in, and the actions coming out.
pub(crate) struct Step<R, W: ReplySender> {
    pub now: Now,
    pub actions: SmallVec<[Action<R, W>; 2]>,
}

impl<R, W: ReplySender> Step<R, W> {
    #[inline]
    pub fn new(now: Now) -> Self {
        Self {
            now,
            actions: SmallVec::new(),
        }
    }

    #[inline]
    pub(super) fn reply(&mut self, to: W, reply: Reply<R>) {
        self.actions.push(Action::Reply(to, reply));
    }

    pub(super) fn emit(&mut self, event: EventKind<'static>) {
        self.actions.push(Action::Emit(Box::new(event)));
    }
}
