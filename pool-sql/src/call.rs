//! A call that has its connection.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use crate::movable::Movable;
use crate::observe::{Observation, Outcome};
use crate::{AnyLoan, AnyPool, Command, Error, ErrorKind, Session, Status};

/// A connection, for the length of one call, stream or transaction.
pub struct Held<'a, S> {
    connection: Connection<'a, S>,
    deadline: Option<Instant>,
}

enum Connection<'a, S> {
    /// A loan that was taken for this call. It ends when the last clone is dropped.
    Loan(AnyLoan<S>),
    /// A connection that the caller already holds.
    Given(&'a S),
    /// The loan of a transaction, for its first call.
    Shared(AnyLoan<S>),
    /// The loan of a transaction, for that transaction itself.
    Movable(Arc<Movable<S>>),
}

impl<'a, S> Held<'a, S> {
    pub(crate) fn loan(loan: AnyLoan<S>) -> Self {
        Self {
            connection: Connection::Loan(loan),
            deadline: None,
        }
    }

    pub(crate) fn with_deadline(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    pub(crate) fn shared(loan: AnyLoan<S>) -> Self {
        Self {
            connection: Connection::Shared(loan),
            deadline: None,
        }
    }

    /// Lets the transaction that owns this loan start again on another of `pool`.
    pub(crate) fn make_movable(&mut self, pool: Box<dyn AnyPool<S> + Send>, begin: Command) {
        if let Connection::Loan(loan) = &self.connection {
            let movable = Movable::new(pool, AnyLoan::clone(loan), begin);
            self.connection = Connection::Movable(Arc::new(movable));
        }
    }

    pub(crate) fn as_movable(&self) -> Option<&Movable<S>> {
        match &self.connection {
            Connection::Movable(movable) => Some(movable),
            _ => None,
        }
    }

    pub(crate) fn given(session: &'a S) -> Self {
        Self {
            connection: Connection::Given(session),
            deadline: None,
        }
    }

    /// Whether this call, stream or transaction is the only use of its loan.
    pub fn is_loan(&self) -> bool {
        matches!(
            self.connection,
            Connection::Loan(_) | Connection::Movable(_)
        )
    }

    /// When the scope's `timeout` ends this call. The layer drops the call's future then. An adapter
    /// needs this only for work that blocks, and so cannot be dropped.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}

impl<S> Deref for Held<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        match &self.connection {
            Connection::Loan(loan) | Connection::Shared(loan) => loan,
            Connection::Movable(movable) => movable.pin(),
            Connection::Given(session) => session,
        }
    }
}

impl<S> Clone for Held<'_, S> {
    fn clone(&self) -> Self {
        let connection = match &self.connection {
            Connection::Loan(loan) => Connection::Loan(AnyLoan::clone(loan)),
            Connection::Given(session) => Connection::Given(*session),
            Connection::Shared(loan) => Connection::Shared(AnyLoan::clone(loan)),
            Connection::Movable(movable) => Connection::Movable(Arc::clone(movable)),
        };
        Self {
            connection,
            deadline: self.deadline,
        }
    }
}

impl<S> fmt::Debug for Held<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held").finish_non_exhaustive()
    }
}

/// A statement that has started and not yet ended. It derefs to its connection. Dropping it
/// abandons the statement.
#[must_use = "the statement is abandoned unless the call is finished"]
pub struct Call<'a, S: Session> {
    held: Held<'a, S>,
    kind: Kind,
    /// `None` once the call has ended.
    observation: Option<Observation>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// If such a call is dropped, its transaction may still commit.
    Harmless,
    Write,
    /// A stream is often dropped early on purpose, so that does not count as an abandoned write.
    Stream,
}

impl<'a, S: Session> Call<'a, S> {
    /// The caller has counted this call in [`LoanState::calls`](crate::state::LoanState::calls).
    pub(crate) fn new(held: Held<'a, S>, kind: Kind, observation: Observation) -> Self {
        Self {
            held,
            kind,
            observation: Some(observation),
        }
    }

    /// Makes the connection refuse other calls until this one ends.
    pub(crate) fn into_stream(mut self) -> Self {
        self.state().lock().is_streaming = true;
        self.kind = Kind::Stream;
        self
    }

    /// Ends the call, with its value and the number of rows that it returned or changed.
    ///
    /// # Errors
    ///
    /// The one given, or [`TransactionLeftOpen`](ErrorKind::TransactionLeftOpen) if the return of
    /// the loan is about to undo what the call did.
    pub fn finish<T>(self, mut result: Result<(T, Option<u64>), S::Error>) -> Result<T, S::Error> {
        if result.is_ok() && self.held.is_loan() && self.status() == Status::Open {
            let text = "the call left a transaction open, which was rolled back; \
                        each call on a pool has its own loan, so use `begin`";
            result = Err(Error::new(ErrorKind::TransactionLeftOpen, text).into());
        }
        self.complete(match &result {
            Ok((_, rows)) => Outcome::Rows(*rows),
            Err(error) => Outcome::Failed(error.as_ref()),
        });
        result.map(|(value, _)| value)
    }

    pub(crate) fn complete(mut self, outcome: Outcome<'_>) {
        if let Outcome::Failed(error) = outcome {
            let is_in_doubt = self.kind == Kind::Write && error.kind() == ErrorKind::TimedOut;
            let mut loan = self.state().lock();
            loan.has_conflict |= error.is_conflict();
            loan.abandoned_writes += usize::from(is_in_doubt);
        }
        if let Some(observation) = self.observation.take() {
            observation.end(&*self.held, outcome);
        }
    }
}

impl<S: Session> Deref for Call<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.held
    }
}

impl<S: Session> Drop for Call<'_, S> {
    fn drop(&mut self) {
        let unfinished = self.observation.take();
        let mut loan = self.held.state().lock();
        loan.calls -= 1;
        loan.is_streaming &= self.kind != Kind::Stream;
        loan.abandoned_writes += usize::from(self.kind == Kind::Write && unfinished.is_some());
        drop(loan);
        if let Some(observation) = unfinished {
            let outcome = match self.kind {
                Kind::Stream => Outcome::Rows(None),
                Kind::Harmless | Kind::Write => Outcome::Abandoned,
            };
            observation.end(&*self.held, outcome);
        }
    }
}

impl<S: Session> fmt::Debug for Call<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}
