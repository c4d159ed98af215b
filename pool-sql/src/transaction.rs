//! Transactions and savepoints.

use std::fmt;
use std::ops::Deref;
use std::time::Instant;

use pool_core::{Lend, Lender};

use crate::call::Kind;
use crate::observe::{Observation, Outcome};
use crate::state::LoanState;
use crate::{
    Call, Command, Error, ErrorKind, Held, Modes, Origin, Request, Session, Source, Status, Step,
    Target,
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
    needs_rollback: bool,
    /// Whether it was opened through a shared reference to its loan or connection.
    is_connections_child: bool,
    /// The loan's count of abandoned writes when this transaction began.
    earlier_abandoned_writes: usize,
}

/// A new transaction, or why it could not start.
type Begun<'a, S> = Result<Transaction<'a, S>, <S as Session>::Error>;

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
    fn begin(&self) -> impl Future<Output = Begun<'static, S>> + Send {
        self.begin_with(Modes::new())
    }

    /// Like [`begin`](Self::begin), with an [`Isolation`](crate::Isolation) or other modes.
    #[track_caller]
    fn begin_with(&self, modes: impl Into<Modes>)
    -> impl Future<Output = Begun<'static, S>> + Send;
}

impl<C: Lend<Resource: Session>> PoolExt<C::Resource> for Lender<C> {
    fn begin_with(
        &self,
        modes: impl Into<Modes>,
    ) -> impl Future<Output = Begun<'static, C::Resource>> + Send {
        Target::pool(self).begin(modes.into())
    }
}

/// Transactions for code that takes `&impl Query`, and so does not know what it was given.
///
/// Every `Query` has these methods, and such code needs no import for them. This trait is not in the
/// prelude, so that `transaction` on a loan is the loan's own method, which borrows it mutably.
pub trait Nest: Source<Resource: Session> + Send + Sync {
    /// Starts a transaction on a pool or a loan, or a savepoint in a transaction. Until it ends,
    /// other calls on that loan or transaction are refused.
    ///
    /// # Errors
    ///
    /// The pool's or the database's, or a refusal if another call is using the loan or transaction.
    ///
    /// # Cancel safety
    ///
    /// The future may be dropped at any point, and leaves no new transaction open.
    #[track_caller]
    fn transaction(&self) -> impl Future<Output = Begun<'_, Self::Resource>> + Send {
        self.transaction_with(Modes::new())
    }

    /// Like [`transaction`](Self::transaction), with an [`Isolation`](crate::Isolation) or other
    /// modes. A savepoint has the modes of its transaction, and is refused if it asks for a stronger
    /// isolation than that did.
    #[track_caller]
    fn transaction_with(
        &self,
        modes: impl Into<Modes>,
    ) -> impl Future<Output = Begun<'_, Self::Resource>> + Send {
        Target::of(self).nest(modes.into())
    }
}

impl<Q: Source<Resource: Session> + Send + Sync + ?Sized> Nest for Q {}

/// How the caller reaches the loan or the connection that a transaction starts on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// The transaction starts on a pool, or on another transaction.
    Indirect,
    Exclusive,
    Shared,
}

impl<'a, S: Session> Target<'_, 'a, S> {
    /// Starts a transaction on a pool, or on a connection that the caller borrows mutably.
    ///
    /// # Errors
    ///
    /// The pool's or the database's, or a refusal if the connection is in a transaction already.
    pub fn begin(self, modes: Modes) -> impl Future<Output = Begun<'a, S>> + Send {
        self.start_transaction(modes, Access::Exclusive)
    }

    /// Starts a transaction, or a savepoint if the target is in a transaction already.
    ///
    /// # Errors
    ///
    /// Those of [`Nest::transaction`].
    pub fn nest(self, modes: Modes) -> impl Future<Output = Begun<'a, S>> + Send {
        self.start_transaction(modes, Access::Shared)
    }

    async fn start_transaction(mut self, modes: Modes, access: Access) -> Begun<'a, S> {
        self.request.writes = !modes.read_only;
        let access = if self.is_connection() {
            access
        } else {
            Access::Indirect
        };
        let start = |held, request| Transaction::start(held, modes, access, request);
        let sql = match self.is_connection() || self.as_pool().is_some() {
            true => "BEGIN",
            false => "SAVEPOINT",
        };
        // A `BEGIN` that is dropped is rolled back, so it leaves no write in doubt.
        let (mut transaction, call) = self.start(sql, Kind::Harmless, start).await?;
        call.complete(Outcome::Rows(None));
        if let Some(pool) = self.as_pool().filter(|_| S::DEFERS_BEGIN) {
            let begin = transaction.command(Step::Begin(modes));
            transaction.held.make_movable(pool.clone_handle(), begin);
        }
        Ok(transaction)
    }
}

/// Why no transaction or savepoint can start now, if none can.
fn refusal<S: Session>(
    session: &S,
    loan: &LoanState,
    modes: Modes,
    access: Access,
) -> Option<&'static str> {
    let is_in_foreign_transaction = match loan.depth {
        0 => session.status() == Status::Open,
        _ => access == Access::Exclusive,
    };
    let isolation = loan.isolation.max(Some(S::LEAST_ISOLATION));
    if is_in_foreign_transaction {
        Some("a transaction is already open on this connection; use `savepoint`")
    } else if loan.calls > 1 {
        Some("another call is using this connection, and would become part of the new transaction")
    } else if loan.depth > 0 && modes.isolation > isolation {
        Some(
            "a savepoint cannot have a stronger isolation than its transaction; begin the outer \
             transaction with that isolation",
        )
    } else {
        None
    }
}

impl<'a, S: Session> Transaction<'a, S> {
    async fn start(
        held: Held<'a, S>,
        modes: Modes,
        access: Access,
        request: Request,
    ) -> Begun<'a, S> {
        let (depth, earlier_abandoned_writes) = {
            let mut loan = held.state().lock();
            if let Some(text) = refusal(&*held, &loan, modes, access) {
                return Err(Error::new(ErrorKind::Refused, text).into());
            }
            if loan.depth == 0 {
                (loan.isolation, loan.has_conflict) = (modes.isolation, false);
            }
            loan.connection_has_child |= access == Access::Shared;
            loan.depth += 1;
            (loan.depth, loan.abandoned_writes)
        };
        // The guard exists before the command is sent, so that dropping this future rolls back.
        let mut transaction = Self {
            held,
            depth,
            request,
            needs_rollback: true,
            is_connections_child: access == Access::Shared,
            earlier_abandoned_writes,
        };
        let begun = transaction.send(Step::Begin(modes)).await;
        transaction.needs_rollback = begun.is_ok();
        transaction.request.deadline = None;
        begun.map(|()| transaction)
    }

    /// [`Nest::transaction`]: a savepoint that needs no `&mut`.
    #[track_caller]
    pub fn transaction(&self) -> impl Future<Output = Begun<'_, S>> + Send {
        Nest::transaction(self)
    }

    /// [`Nest::transaction_with`].
    #[track_caller]
    pub fn transaction_with(
        &self,
        modes: impl Into<Modes>,
    ) -> impl Future<Output = Begun<'_, S>> + Send {
        Nest::transaction_with(self, modes)
    }

    /// Starts a savepoint: a transaction inside this one, whose failure this one can survive.
    ///
    /// # Errors
    ///
    /// If this transaction has failed or ended, or the connection is lost.
    #[track_caller]
    pub fn savepoint(&mut self) -> impl Future<Output = Begun<'_, S>> + Send {
        Nest::transaction(self)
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
        self.rollback().await?;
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
        let is_outermost = self.is_outermost();
        match self.end(Step::Rollback).await {
            Err(error) if is_outermost && error.as_ref().kind() == ErrorKind::RolledBack => Ok(()),
            result => result,
        }
    }

    /// Sets the deadline for every later statement on this transaction's own loan.
    pub(crate) fn set_deadline(&self, deadline: Instant) {
        let set = |session: &S| session.state().lock().deadline = Some(deadline);
        match self.held.as_movable() {
            Some(movable) => set(&movable.current()),
            None => set(&self.held),
        }
    }

    pub(crate) fn is_outermost(&self) -> bool {
        self.depth == 1
    }

    async fn end(mut self, step: Step) -> Result<(), S::Error> {
        self.status().check()?;
        if step == Step::Commit && self.state().lock().depth > self.depth {
            // A savepoint was leaked, and so was never committed.
            let depth = self.depth + 1;
            let rollback = self.command(Step::Rollback);
            self.held.send(Command { depth, ..rollback }).await?;
        }
        let sql = match (step, self.is_outermost()) {
            (Step::Commit, true) => "COMMIT",
            (Step::Commit, false) => "RELEASE SAVEPOINT",
            (_, true) => "ROLLBACK",
            (_, false) => "ROLLBACK TO SAVEPOINT",
        };
        let mut observation = Observation::start::<S>(sql, self.request);
        let _running = observation.run(&*self.held, sql);
        self.state().lock().calls += 1;
        let call = Call::new(Held::given(&*self.held), Kind::Harmless, observation);
        self.needs_rollback = false;
        let ended = self.send(step).await;
        self.needs_rollback = ended.is_err();
        call.complete(Outcome::of(&ended));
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
        loan.connection_has_child &= !self.is_connections_child;
        loan.abandoned_writes = self.earlier_abandoned_writes;
    }
}

impl<S: Session> Source for Transaction<'_, S> {
    type Resource = S;

    fn origin(&self) -> Origin<'_, S> {
        match self.held.as_movable() {
            Some(movable) => Origin::Movable(movable),
            None => Origin::Transaction(self, self.depth),
        }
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
