//! A call that has its connection.

use std::fmt;
use std::ops::Deref;

use crate::{AnyLoan, Error, ErrorKind, Session, Status};

/// A connection, for the length of one call, stream or transaction.
pub enum Held<'a, S> {
    /// It was borrowed for the purpose, and goes back to the pool when the last clone is dropped.
    Loan(AnyLoan<S>),
    /// The caller has it already.
    Given(&'a S),
}

impl<S> Held<'_, S> {
    /// Whether this is the only use of its loan.
    pub fn is_loan(&self) -> bool {
        matches!(self, Self::Loan(_))
    }
}

impl<S> Deref for Held<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        match self {
            Self::Loan(loan) => loan,
            Self::Given(session) => session,
        }
    }
}

impl<S> Clone for Held<'_, S> {
    fn clone(&self) -> Self {
        match self {
            Self::Loan(loan) => Self::Loan(AnyLoan::clone(loan)),
            Self::Given(session) => Self::Given(session),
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
#[derive(Debug)]
#[must_use = "the statement is abandoned unless the call is finished"]
pub struct Call<'a, S: Session> {
    held: Held<'a, S>,
    kind: Kind,
    has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Read,
    Write,
    /// A stream is often dropped early on purpose, so that does not count as an abandoned write.
    Stream,
}

impl<'a, S: Session> Call<'a, S> {
    pub(crate) fn new(held: Held<'a, S>, is_write: bool) -> Self {
        Self {
            held,
            kind: if is_write { Kind::Write } else { Kind::Read },
            has_ended: false,
        }
    }

    /// Has the connection refuse other calls until this one ends.
    pub(crate) fn into_stream(mut self) -> Self {
        self.state().lock().is_streaming = true;
        self.kind = Kind::Stream;
        self
    }

    pub(crate) fn complete(mut self) {
        self.has_ended = true;
    }

    /// Ends the call, with its value and the number of rows that it returned or changed.
    ///
    /// # Errors
    ///
    /// The one given, or [`TransactionLeftOpen`](ErrorKind::TransactionLeftOpen) if the return of
    /// the loan is about to undo what the call did.
    pub fn finish<T>(self, result: Result<(T, Option<u64>), S::Error>) -> Result<T, S::Error> {
        let result = result.and_then(|(value, _rows)| {
            if self.held.is_loan() && self.status() == Status::Open {
                let text = "the call left a transaction open, which was rolled back; \
                            each call on a pool has its own loan, so use `begin`";
                return Err(Error::new(ErrorKind::TransactionLeftOpen, text).into());
            }
            Ok(value)
        });
        self.complete();
        result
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
        match self.kind {
            Kind::Stream => self.state().lock().is_streaming = false,
            Kind::Write if !self.has_ended => self.state().lock().abandoned_writes += 1,
            Kind::Write | Kind::Read => {}
        }
    }
}
