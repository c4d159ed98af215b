//! Who has the driver's connection: nobody, or a step whose caller has left.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::Poll;

use super::wire::{Step, Wire, poll_once};
use crate::Error;
use crate::error::Fault;

pub(super) enum Line {
    Idle(Wire),
    Busy(Pin<Box<dyn Future<Output = Wire> + Send>>, Urgency),
    Gone,
}

/// What becomes of a step that is still running when its loan comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    Stop,
    /// It ends a transaction, which must not be left in doubt.
    Await,
}

impl Line {
    pub fn idle(&mut self) -> Result<&mut Wire, Error> {
        match self {
            Self::Idle(wire) if wire.is_usable() => Ok(wire),
            _ => Err(Fault::Unusable.into()),
        }
    }

    /// Takes a step. If this future is dropped, the line keeps the rest of it.
    pub async fn drive<T, F>(
        &mut self,
        urgency: Urgency,
        step: impl FnOnce(Wire) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Step<T>> + Send + 'static,
        T: 'static,
    {
        self.idle()?;
        let Self::Idle(wire) = mem::replace(self, Self::Gone) else {
            unreachable!("the line was idle just above");
        };
        let mut flight = Flight {
            rest: Some(Box::pin(step(wire))),
            line: self,
            urgency,
        };
        let (wire, result) = poll_fn(|context| {
            // It is out of the flight while it runs, so that one that panics is not kept.
            let mut rest = flight.rest.take().expect("a step ends only once");
            let progress = rest.as_mut().poll(context);
            flight.rest = progress.is_pending().then_some(rest);
            progress
        })
        .await;
        *flight.line = Self::Idle(wire);
        result
    }

    /// Sends a step from where nothing can wait. Its reply is read by [`finish`](Self::finish).
    pub fn start<F>(&mut self, step: impl FnOnce(Wire) -> F)
    where
        F: Future<Output = Step<()>> + Send + 'static,
    {
        let _ = poll_once(tokio::task::coop::unconstrained(
            self.drive(Urgency::Await, step),
        ));
    }

    /// Waits for the step that was left behind, if there is one.
    pub async fn finish(&mut self) {
        poll_fn(|context| {
            *self = match mem::replace(self, Self::Gone) {
                Self::Busy(mut rest, urgency) => match rest.as_mut().poll(context) {
                    Poll::Ready(wire) => Self::Idle(wire),
                    Poll::Pending => Self::Busy(rest, urgency),
                },
                settled => settled,
            };
            match self {
                Self::Busy(..) => Poll::Pending,
                _ => Poll::Ready(()),
            }
        })
        .await;
    }
}

struct Flight<'a, T: 'static, F: Future<Output = Step<T>> + Send + 'static> {
    rest: Option<Pin<Box<F>>>,
    line: &'a mut Line,
    urgency: Urgency,
}

impl<T, F: Future<Output = Step<T>> + Send> Drop for Flight<'_, T, F> {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take() {
            *self.line = Line::Busy(Box::pin(async { rest.await.0 }), self.urgency);
        }
    }
}
