//! What the layer asks of an adapter's connection.

use std::panic::Location;
use std::time::Instant;

use crate::{AnyLoan, AnyPool, Dialect, Error, ErrorKind, Isolation, Modes, State};

/// A connection to a SQL database.
pub trait Session: Send + Sync + Sized + 'static {
    /// The adapter's error type, which [`adapter!`](crate::adapter) declares.
    type Error: From<Error> + AsRef<Error> + Send + 'static;

    /// The database's name in OpenTelemetry's `db.system.name`, such as `"postgresql"`.
    const SYSTEM: &'static str;

    /// How the database writes comments and quoted text.
    const DIALECT: Dialect;

    /// The weakest isolation level that a transaction can have if it asks for none.
    const LEAST_ISOLATION: Isolation = Isolation::ReadCommitted;

    /// Whether [`send`](Self::send) leaves a transaction's `Begin` to go with its first statement.
    /// If that statement [never ran](Error::with_never_ran), a transaction from a pool then starts
    /// again on another connection. Such an adapter must have [`closed_copy`](Self::closed_copy).
    const DEFERS_BEGIN: bool = false;

    /// The layer's own record of this connection.
    fn state(&self) -> &State;

    /// Whether a transaction will be open once the commands that were already sent have run. This
    /// must not wait, or use the [`State`].
    fn status(&self) -> Status;

    /// Begins or ends a transaction or a savepoint.
    ///
    /// Commands and statements must run in the order in which they were sent. A `Rollback` must do
    /// nothing if its `Begin` did not take place.
    ///
    /// # Cancel safety
    ///
    /// The future may be dropped at any point, also before its first poll, as when a transaction is
    /// dropped. A `Rollback` must take place all the same, and a `Commit` must either take place or
    /// become a rollback. A `Begin` may be given up, and is followed by a `Rollback`.
    fn send(&self, command: Command) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// If all that `sql` does is to change the session, gives the text of a refusal, with the
    /// remedy. A pool that resets its connections refuses such a call, because the change would
    /// vanish as soon as the call returned.
    fn refusal_on_pool(_sql: &str) -> Option<String> {
        None
    }

    /// Whether the current transaction met a [conflict](Error::with_conflict) that no call may have
    /// reported, as when the call was dropped or went to the driver directly.
    fn saw_conflict(&self) -> bool {
        false
    }

    /// A connection that belongs to no loan, and fails every call. A transaction holds it in place of
    /// this dead one while it waits for another.
    fn closed_copy(&self) -> Option<Self> {
        None
    }

    /// Borrows a connection for a call on a pool. An adapter overrides this if some calls must first
    /// wait for something else, as SQLite's writers wait for each other.
    fn borrow(
        pool: &dyn AnyPool<Self>,
        request: Request,
    ) -> impl Future<Output = Result<AnyLoan<Self>, Self::Error>> + Send {
        async move { Ok(pool.borrow(request.site).await.map_err(Error::from)?) }
    }
}

/// Whether a connection has a transaction open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// None is open.
    Idle,
    /// One is open.
    Open,
    /// None is open, because the database rolled it back when a statement failed.
    RolledBack,
    /// A statement that could change the status is still running. An adapter that says this calls
    /// [`check`](Self::check) itself, before it runs the next statement or command of a transaction.
    Unknown,
}

impl Status {
    /// Checks that a transaction which the program believes to be open still is. Otherwise the
    /// database would commit each of its remaining statements separately.
    ///
    /// # Errors
    ///
    /// [`RolledBack`](ErrorKind::RolledBack) or [`TransactionEnded`](ErrorKind::TransactionEnded).
    pub fn check(self) -> Result<(), Error> {
        match self {
            Self::Open | Self::Unknown => Ok(()),
            Self::RolledBack => Err(Error::new(
                ErrorKind::RolledBack,
                "the database rolled this transaction back at an earlier error; run it again",
            )),
            Self::Idle => Err(Error::new(
                ErrorKind::TransactionEnded,
                "an earlier statement ended this transaction, and may have committed it",
            )),
        }
    }
}

/// Who makes a call, and for what.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Where the user's code made the call.
    pub site: &'static Location<'static>,
    /// Whether the caller is a thread that blocks. The adapter may then do the work on that thread.
    pub blocking: bool,
    /// Whether the call may write. If such a call is dropped in a transaction, nobody knows what
    /// the transaction holds, so its commit is refused.
    pub writes: bool,
    /// When the scope's `timeout` ends the call, for a call on a scope that has one.
    pub deadline: Option<Instant>,
}

/// The start or the end of a transaction or savepoint.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Command {
    /// What to do.
    pub step: Step,
    /// 1 for the transaction itself, 2 for a savepoint in it, and so on.
    pub depth: usize,
    /// Whether the transaction has the whole loan, so that a `Begin` is the loan's first request, and
    /// a `Commit` or `Rollback` its last.
    pub owns_loan: bool,
    /// The call that began the transaction.
    pub request: Request,
}

/// What a [`Command`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Starts the transaction or the savepoint.
    Begin(Modes),
    /// Keeps its work.
    Commit,
    /// Undoes its work, and that of the savepoints in it.
    Rollback,
}

impl Command {
    /// The command as standard SQL. A `Begin` has no modes here, since each database writes them in
    /// its own way.
    pub fn sql(&self) -> String {
        let savepoint = format_args!("SAVEPOINT pinjam_{}", self.depth - 1);
        match (self.step, self.depth) {
            (Step::Begin(_), 1) => "BEGIN".into(),
            (Step::Commit, 1) => "COMMIT".into(),
            (Step::Rollback, 1) => "ROLLBACK".into(),
            (Step::Begin(_), _) => savepoint.to_string(),
            (Step::Commit, _) => format!("RELEASE {savepoint}"),
            (Step::Rollback, _) => format!("ROLLBACK TO {savepoint}; RELEASE {savepoint}"),
        }
    }
}
