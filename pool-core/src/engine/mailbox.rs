//! A place for one reply, where the receiver may leave at any time.

use std::mem;
use std::task::{Context, Poll, Waker};

use crate::sync::Mutex;

pub(crate) struct Mailbox<T>(Mutex<State<T>>);

enum State<T> {
    Empty(Option<Waker>),
    Full(T),
    Abandoned,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self(Mutex::new(State::Empty(None)))
    }
}

impl<T> Mailbox<T> {
    /// Gives the reply back if the receiver has left.
    #[inline]
    pub fn deliver(&self, reply: T) -> Option<T> {
        let mut state = self.0.lock();
        let State::Empty(waker) = &mut *state else {
            return Some(reply);
        };
        let waker = waker.take();
        *state = State::Full(reply);
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        None
    }

    #[inline]
    pub fn poll(&self, context: &Context<'_>) -> Poll<T> {
        let mut state = self.0.lock();
        match mem::replace(&mut *state, State::Abandoned) {
            State::Full(reply) => Poll::Ready(reply),
            before => {
                *state = State::Empty(Some(context.waker().clone()));
                // The old waker's destructor is not ours to run under a lock.
                drop(state);
                drop(before);
                Poll::Pending
            }
        }
    }

    /// Leaves, with the reply if it has come.
    pub fn abandon(&self) -> Option<T> {
        let before = mem::replace(&mut *self.0.lock(), State::Abandoned);
        match before {
            State::Full(reply) => Some(reply),
            State::Empty(_) | State::Abandoned => None,
        }
    }
}
