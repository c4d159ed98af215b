//! Transactions and savepoints.

use std::fmt;
use std::ops::Deref;
use std::time::Instant;

use pool_core::{Lend, Lender};

use crate::{
    Command, Error, ErrorKind, Held, Modes, Origin, Request, Session, Source, Status, Step, Target,
};

/// A transaction, or a savepoint in one. It is rolled back if it is dropped.
///
/// Its statements are those of the database's `Query` trait. One from a pool owns its loan, and one
/// from a loan borrows it. If the database ends the transaction early, every later call fails, so
/// that no statement is committed separately.
#[must_use = "a transaction is rolled back as soon as it is dropped"]
pub struct Transaction<'a, S: Session> {
    held: Held<'a, S>,
    /// 1 for the transaction itself, 2 for a savepoint in it, and so on.
    depth: usize,
    request: Request,
    called_at: Instant,
    needs_rollback: bool,
    /// The loan's count at the start. Any more were abandoned in this transaction.
    earlier_abandoned_writes: usize,
}

/// Transactions that own their loan, and so can outlive the reference to their pool.
pub trait PoolExt<S: Session> {
    /// Borrows a connection, and starts a transaction on it.
    ///
    /// # Errors
    ///
    /// If the pool gives no loan, or the database refuses.
    ///
    /// # Cancel safety
    ///
    /// The future may be dropped at any point, and leaves no transaction open.
    #[track_caller]
    fn begin(&self) -> impl Future<Output = Result<Transaction<'static, S>, S::Error>> + Send {
        self.begin_with(Modes::new())
    }

    /// Like [`begin`](Self::begin), with an [`Isolation`](crate::Isolation) or other modes.
    #[track_caller]
    fn begin_with(
        &self,
        modes: impl Into<Modes>,
    ) -> impl Future<Output = Result<Transaction<'static, S>, S::Error>> + Send;
}

impl<C: Lend<Resource: Session>> PoolExt<C::Resource> for Lender<C> {
    fn begin_with(
        &self,
        modes: impl Into<Modes>,
    ) -> impl Future<
        Output = Result<Transaction<'static, C::Resource>, <C::Resource as Session>::Error>,
    > + Send {
        Target::pool(self).begin(modes.into())
    }
}

impl<'a, S: Session> Target<'_, 'a, S> {
    /// Starts a transaction, or a savepoint if the target is in a transaction already.
    ///
    /// # Errors
    ///
    /// The pool's or the database's, or a refusal if the connection is in a transaction that was
    /// begun with SQL of the program's own.
    pub async fn begin(mut self, modes: Modes) -> Result<Transaction<'a, S>, S::Error> {
        self.request.writes = !modes.read_only;
        let (request, called_at) = (self.request, Instant::now());
        let start = |held| Transaction::start(held, modes, request, called_at);
        // A `BEGIN` that is dropped is rolled back, so it leaves no write in doubt.
        let (transaction, call) = self.start("BEGIN", false, start).await?;
        call.complete();
        Ok(transaction)
    }
}

impl<'a, S: Session> Transaction<'a, S> {
    async fn start(
        held: Held<'a, S>,
        modes: Modes,
        request: Request,
        called_at: Instant,
    ) -> Result<Self, S::Error> {
        if !held.state().in_transaction() && held.status() == Status::Open {
            let text = "a transaction is already open on this connection; use `savepoint`";
            return Err(Error::new(ErrorKind::Refused, text).into());
        }
        let (depth, earlier_abandoned_writes) = {
            let mut loan = held.state().lock();
            loan.depth += 1;
            (loan.depth, loan.abandoned_writes)
        };
        // The guard exists before the command is sent, so that dropping this future rolls back.
        let mut transaction = Self {
            held,
            depth,
            request,
            called_at,
            needs_rollback: true,
            earlier_abandoned_writes,
        };
        let begun = transaction.send(Step::Begin(modes)).await;
        transaction.needs_rollback = begun.is_ok();
        begun.map(|()| transaction)
    }

    /// Starts a savepoint: a transaction inside this one, whose failure this one can survive.
    ///
    /// # Errors
    ///
    /// If this transaction has failed or ended, or the connection is lost.
    #[track_caller]
    pub fn savepoint(
        &mut self,
    ) -> impl Future<Output = Result<Transaction<'_, S>, S::Error>> + Send {
        Target::of(self).begin(Modes::new())
    }

    /// Commits. The changes of a savepoint become part of the transaction around it.
    ///
    /// # Errors
    ///
    /// The database's, [`RolledBack`](ErrorKind::RolledBack) or
    /// [`TransactionEnded`](ErrorKind::TransactionEnded). After
    /// [`Connection`](ErrorKind::Connection), the outcome is unknown.
    ///
    /// If the future of a statement that may have written was dropped, as by a timeout, nobody knows
    /// what the transaction holds. It is then rolled back, with [`Refused`](ErrorKind::Refused).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the transaction is either committed or rolled back, as a whole. A
    /// commit that has reached a server is never cancelled.
    pub async fn commit(self) -> Result<(), S::Error> {
        if self.state().lock().abandoned_writes == self.earlier_abandoned_writes {
            return self.end(Step::Commit).await;
        }
        self.end(Step::Rollback).await?;
        let text = "a statement was abandoned before its result was known, so the transaction was \
                    rolled back and not committed; to go on after a timeout, run the statement in \
                    a savepoint";
        Err(Error::new(ErrorKind::Refused, text).into())
    }

    /// Rolls back, and waits for that. Dropping the transaction does the same without waiting.
    ///
    /// # Errors
    ///
    /// [`TransactionEnded`](ErrorKind::TransactionEnded), or the loss of the connection, in which
    /// case the server rolls back by itself. A savepoint also gives
    /// [`RolledBack`](ErrorKind::RolledBack) if the transaction around it is gone too.
    pub async fn rollback(self) -> Result<(), S::Error> {
        let is_outermost = self.depth == 1;
        match self.end(Step::Rollback).await {
            Err(error) if is_outermost && error.as_ref().kind() == ErrorKind::RolledBack => Ok(()),
            result => result,
        }
    }

    async fn end(mut self, step: Step) -> Result<(), S::Error> {
        self.status().check()?;
        if step == Step::Commit && self.state().lock().depth > self.depth {
            // A savepoint was leaked, and so was never committed.
            let depth = self.depth + 1;
            let rollback = self.command(Step::Rollback);
            self.held.send(Command { depth, ..rollback }).await?;
        }
        self.needs_rollback = false;
        let ended = self.send(step).await;
        self.needs_rollback = ended.is_err();
        ended
    }

    fn send(&self, step: Step) -> impl Future<Output = Result<(), S::Error>> + Send {
        self.held.send(self.command(step))
    }

    fn command(&self, step: Step) -> Command {
        Command {
            step,
            depth: self.depth,
            owns_loan: self.held.is_loan(),
            request: self.request,
            called_at: self.called_at,
        }
    }
}

impl<S: Session> Drop for Transaction<'_, S> {
    fn drop(&mut self) {
        if self.needs_rollback {
            drop(self.send(Step::Rollback));
        }
        let mut loan = self.state().lock();
        loan.depth = self.depth - 1;
        loan.abandoned_writes = self.earlier_abandoned_writes;
    }
}

impl<S: Session> Source for Transaction<'_, S> {
    type Resource = S;

    fn origin(&self) -> Origin<'_, S> {
        Origin::Transaction(self, self.depth)
    }
}

impl<S: Session> Deref for Transaction<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.held
    }
}

impl<S: Session> fmt::Debug for Transaction<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("depth", &self.depth)
            .finish_non_exhaustive()
    }
}
