//! Transactions and savepoints.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use pool_core::adapter::Isolation;

use crate::target::Held;
use crate::{Connection, Error, ErrorKind, tap};

/// The modes of a transaction. What is not set is the server's default.
///
/// ```
/// use pinjam::postgres::{Modes, Isolation};
///
/// let report = Modes::new().isolation(Isolation::Serializable).read_only().deferrable();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Modes {
    isolation: Option<Isolation>,
    read_only: bool,
    deferrable: bool,
}

impl Modes {
    /// The server's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the isolation level.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = Some(isolation);
        self
    }

    /// Has the server refuse writes.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Lets a serializable, read-only transaction wait for a snapshot on which it cannot fail.
    pub fn deferrable(mut self) -> Self {
        self.deferrable = true;
        self
    }

    fn sql(self) -> String {
        let words = [
            Some("BEGIN"),
            self.isolation.map(|_| "ISOLATION LEVEL"),
            self.isolation.map(Isolation::as_sql),
            self.read_only.then_some("READ ONLY"),
            self.deferrable.then_some("DEFERRABLE"),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

impl From<Isolation> for Modes {
    fn from(isolation: Isolation) -> Self {
        Self::new().isolation(isolation)
    }
}

/// A transaction, or a savepoint in one. It is rolled back if dropped.
///
/// Its queries are those of [`Query`](crate::Query). One from a pool owns its loan, and one from a
/// loan borrows it.
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let tx = db.begin().await?;
/// tx.execute("update accounts set balance = balance - 5 where id = $1", &[&1]).await?;
/// tx.execute("update accounts set balance = balance + 5 where id = $1", &[&2]).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
#[must_use = "a transaction is rolled back as soon as it is dropped"]
pub struct Transaction<'a> {
    held: Held<'a>,
    /// How many savepoints deep this is.
    depth: usize,
    /// Whether its end has been sent.
    ended: bool,
    /// The connection's open calls at the start. Any more at the end were abandoned in this
    /// transaction.
    open_calls: usize,
}

impl Connection {
    /// Starts a transaction that borrows this connection.
    ///
    /// # Errors
    ///
    /// If one is already open, or the connection is lost.
    ///
    /// # Cancel safety
    ///
    /// The future may be dropped at any point, and leaves no transaction open.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.transaction_with(Modes::new()).await
    }

    /// Like [`transaction`](Self::transaction), with an [`Isolation`] or other modes.
    ///
    /// # Errors
    ///
    /// Also if the server refuses the modes.
    pub async fn transaction_with(
        &mut self,
        modes: impl Into<Modes>,
    ) -> Result<Transaction<'_>, Error> {
        Transaction::start(Held::Given(self), modes.into()).await
    }
}

impl<'a> Transaction<'a> {
    /// Starts one on a new loan, for a caller who has waited since `asked`.
    ///
    /// The round trip of a `BEGIN` shows that the modes are allowed and the session lives, while a
    /// pool can still try another. A connection that was at work during the wait needs no such proof.
    pub(crate) async fn lent(held: Held<'a>, modes: Modes, asked: Instant) -> Result<Self, Error> {
        if modes == Modes::new() && held.returned > asked && held.link.tap.lock().holds_reset() {
            held.enqueue(&[&held.marker, tap::BEGIN].concat());
            return Ok(Self::new(held, 0));
        }
        Self::start(held, modes).await
    }

    async fn start(held: Held<'a>, modes: Modes) -> Result<Self, Error> {
        if held.in_transaction() {
            let text = "a transaction is already open on this connection; use `savepoint`";
            return Err(Error::new(ErrorKind::Refused, text));
        }
        Self::open(held, 0, &modes.sql())
            .await
            .map_err(|mut error| {
                // A BEGIN that ran on a session that is gone has left nothing behind.
                error.never_ran |= error.ends_session();
                error
            })
    }

    fn new(held: Held<'a>, depth: usize) -> Self {
        Self {
            open_calls: held.open_calls(),
            held,
            depth,
            ended: false,
        }
    }

    async fn open(held: Held<'a>, depth: usize, sql: &str) -> Result<Self, Error> {
        let call = held.begin_call(sql)?;
        // Made first, so that it rolls back if this future is dropped.
        let mut transaction = Self::new(held, depth);
        // The call that opens the transaction is not one of those before it.
        transaction.open_calls -= 1;
        transaction.end_with_batch(call, sql).await?;
        Ok(transaction)
    }

    /// Starts a savepoint: a transaction inside this one, whose failure this one can survive.
    ///
    /// # Errors
    ///
    /// If this transaction has failed, or the connection is lost.
    pub async fn savepoint(&mut self) -> Result<Transaction<'_>, Error> {
        let depth = self.depth + 1;
        let sql = format!("SAVEPOINT pinjam_{depth}");
        Transaction::open(Held::Given(&self.held), depth, &sql).await
    }

    /// Commits. The changes of a savepoint become part of the transaction around it.
    ///
    /// # Errors
    ///
    /// If the server rolls back instead, as it does after any statement in the transaction has
    /// failed (SQLSTATE 25P02). After [`ErrorKind::Connection`] the outcome is unknown.
    ///
    /// If the future of one of its statements was dropped, as by a timeout, nobody knows what that
    /// statement wrote. The transaction is then rolled back, with [`ErrorKind::Refused`].
    ///
    /// # Cancel safety
    ///
    /// Once polled, the commit goes on and is never cancelled.
    pub async fn commit(mut self) -> Result<(), Error> {
        if self.abandoned_calls() > 0 {
            self.rollback().await?;
            let text = "a statement was abandoned before its result was known, so the transaction \
                        was rolled back and not committed; to go on after a timeout, run the \
                        statement in a savepoint";
            return Err(Error::new(ErrorKind::Refused, text));
        }
        if self.depth == 0 {
            return self.finish("COMMIT").await;
        }
        let released = self.finish(&format!("RELEASE pinjam_{}", self.depth)).await;
        // A savepoint that has failed is still there, for the drop to roll back to.
        self.ended = released.is_ok();
        released
    }

    /// Rolls back, and waits for that. An abandoned statement that still runs is cancelled first.
    /// Dropping the transaction also rolls back, without waiting.
    ///
    /// # Errors
    ///
    /// If the connection is lost, in which case the server rolls back by itself.
    pub async fn rollback(mut self) -> Result<(), Error> {
        self.stop_abandoned().await?;
        self.forget_open_calls(self.abandoned_calls());
        self.finish(&self.rollback_sql()).await
    }

    fn abandoned_calls(&self) -> usize {
        self.held.open_calls() - self.open_calls
    }

    async fn finish(&mut self, sql: &str) -> Result<(), Error> {
        let call = self.begin_call(sql)?;
        self.mark_ended();
        self.end_with_batch(call, sql).await
    }

    fn mark_ended(&mut self) {
        self.ended = true;
        self.borrower.ending.store(self.depth == 0, Relaxed);
    }

    fn rollback_sql(&self) -> String {
        match self.depth {
            0 => "ROLLBACK".into(),
            depth => format!("ROLLBACK TO pinjam_{depth}; RELEASE pinjam_{depth}"),
        }
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.held
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.ended {
            // Through `client`, which notes that nobody waits for this request.
            self.client();
            self.forget_open_calls(self.abandoned_calls());
            self.enqueue(&self.rollback_sql());
            self.mark_ended();
        }
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("depth", &self.depth)
            .finish_non_exhaustive()
    }
}
