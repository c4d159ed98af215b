//! Transactions and savepoints.

use std::fmt;
use std::ops::DerefMut;

use mysql_async::Conn;
use pool_core::adapter::{Held, Isolation, Place};
use tokio::sync::MutexGuard;

use crate::session::{COMMIT, ROLLBACK, Scope};
use crate::{Connection, Error, ErrorKind, Query, Target};

/// How a transaction begins. An [`Isolation`] converts to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Modes {
    isolation: Option<Isolation>,
    read_only: bool,
}

impl Modes {
    /// The session's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the isolation level.
    pub fn isolation(self, level: Isolation) -> Self {
        let isolation = Some(level);
        Self { isolation, ..self }
    }

    /// Has the server refuse writes.
    pub fn read_only(self) -> Self {
        let read_only = true;
        Self { read_only, ..self }
    }

    pub(crate) fn sql(self) -> String {
        let access = if self.read_only { " READ ONLY" } else { "" };
        match self.isolation.map(Isolation::as_sql) {
            Some(level) => {
                format!("SET TRANSACTION ISOLATION LEVEL {level}; START TRANSACTION{access}")
            }
            None => format!("START TRANSACTION{access}"),
        }
    }
}

impl From<Isolation> for Modes {
    fn from(level: Isolation) -> Self {
        Self::new().isolation(level)
    }
}

/// A transaction, or a savepoint within one. Its statements are those of [`Query`].
///
/// Dropping it sends the rollback at once. A statement that fails is undone alone, and the
/// transaction goes on, unless the server ends it: then every later call fails, rather than commit
/// by itself.
#[must_use = "a transaction is rolled back when it is dropped"]
pub struct Transaction<'a> {
    held: Held<'a, Connection>,
    savepoint: Option<String>,
    is_over: bool,
}

impl<'a> Transaction<'a> {
    pub(crate) fn begun(held: Held<'a, Connection>) -> Self {
        Self {
            held,
            savepoint: None,
            is_over: false,
        }
    }

    /// Commits, or for a savepoint, keeps its work as part of the transaction.
    ///
    /// # Errors
    ///
    /// The server's, [`RolledBack`](ErrorKind::RolledBack) or
    /// [`TransactionEnded`](ErrorKind::TransactionEnded). After
    /// [`Connection`](ErrorKind::Connection), the outcome is unknown.
    ///
    /// # Cancel safety
    ///
    /// Once it is sent, a commit runs to its end. Dropped before that, this rolls back.
    pub async fn commit(mut self) -> Result<(), Error> {
        let sql = match &self.savepoint {
            Some(name) => format!("RELEASE SAVEPOINT {name}"),
            None => COMMIT.into(),
        };
        let mut session = self.held.lock().await;
        session.enter(Scope::Transaction).await?;
        self.is_over = true;
        let committed = session.batch(&sql).await;
        self.is_over = committed.is_ok();
        committed
    }

    /// Rolls back, and waits for that.
    ///
    /// # Errors
    ///
    /// The server's, or [`TransactionEnded`](ErrorKind::TransactionEnded). For a savepoint, also
    /// [`RolledBack`](ErrorKind::RolledBack), as the transaction around it is gone too.
    pub async fn rollback(mut self) -> Result<(), Error> {
        let mut session = self.held.lock().await;
        match session.enter(Scope::Transaction).await {
            Err(error) if error.kind() == ErrorKind::RolledBack && self.savepoint.is_none() => {
                return Ok(());
            }
            entered => entered?,
        }
        self.is_over = true;
        session.roll_back(self.rollback_sql()).await
    }

    /// Makes a savepoint, which can be rolled back without the rest.
    ///
    /// # Errors
    ///
    /// Those of any statement in the transaction.
    pub async fn savepoint(&mut self) -> Result<Transaction<'_>, Error> {
        let name = self.held.lock().await.savepoint().await?;
        let mut inner = Transaction::begun(Held::Given(&self.held));
        inner.savepoint = Some(name);
        Ok(inner)
    }

    /// The driver's connection, inside this transaction. See [`Connection::driver`].
    ///
    /// # Errors
    ///
    /// Those of any statement in the transaction.
    pub async fn driver(&mut self) -> Result<impl DerefMut<Target = Conn> + Send, Error> {
        let mut session = self.held.lock().await;
        session.expose(Scope::Transaction).await?;
        Ok(MutexGuard::map(session, |session| {
            session.conn().expect("it was exposed just above")
        }))
    }

    fn rollback_sql(&self) -> String {
        match &self.savepoint {
            Some(name) => format!("ROLLBACK TO SAVEPOINT {name}"),
            None => ROLLBACK.into(),
        }
    }
}

impl Query for Transaction<'_> {
    fn target(&self) -> Target<'_> {
        let (place, scope) = (Place::given(&*self.held), Scope::Transaction);
        Target { place, scope }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // Only a call that was leaked can hold the lock, and then the loan's return rolls back.
        if !self.is_over
            && let Some(mut session) = self.held.try_lock()
        {
            session.undo(self.rollback_sql());
        }
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("savepoint", &self.savepoint)
            .finish_non_exhaustive()
    }
}
