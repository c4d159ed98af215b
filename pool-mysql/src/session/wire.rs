//! The steps that a borrower takes on the driver's connection.
//!
//! The driver cannot recover from a future dropped halfway: every later reply comes one behind. So
//! each step owns the connection and gives it back at its end, and one whose caller has left can
//! be kept and finished.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Params, QueryResult, Statement, TextProtocol};
use pool_sql::Status;

use crate::{Error, Outcome};

pub(super) struct Wire {
    pub conn: Conn,
    pub transaction: Status,
    /// Set when work that should have been rolled back was not.
    spoiled: bool,
}

pub(super) type Step<T> = (Wire, Result<T, Error>);

impl Wire {
    pub fn new(conn: Conn) -> Self {
        Self {
            conn,
            transaction: Status::Idle,
            spoiled: false,
        }
    }

    /// The driver also counts a connection as disconnected after a command was dropped halfway.
    pub fn is_usable(&self) -> bool {
        !self.spoiled && !self.conn.is_disconnected()
    }

    pub async fn ping(mut self) -> Step<()> {
        let result = self.conn.ping().await;
        (self, result.map_err(Error::from))
    }

    pub async fn prepare(mut self, sql: String) -> Step<Statement> {
        let result = self.conn.prep(sql).await;
        (self, result.map_err(Error::from))
    }

    pub async fn execute<T: FromRow>(
        mut self,
        what: Statement,
        params: Params,
    ) -> Step<Outcome<T>> {
        let result = Reading(&mut self.conn).execute(what, params).await;
        self.follow_transaction(result.as_ref().err()).await;
        (self, result)
    }

    pub async fn batch(mut self, sql: String) -> Step<()> {
        let result = Reading(&mut self.conn).0.query_drop(sql).await;
        let result = result.map_err(Error::from);
        self.follow_transaction(result.as_ref().err()).await;
        (self, result)
    }

    /// Rolls back a transaction or a savepoint, with nobody there to hear of a failure.
    pub async fn undo(self, sql: String) -> Step<()> {
        if self.transaction != Status::Open {
            return (self, Ok(()));
        }
        let (mut wire, result) = self.batch(sql).await;
        wire.spoiled = result.is_err();
        (wire, result)
    }

    /// Whether the latest reply, unless it was an error, said that a transaction is open.
    pub fn server_says_open(&self) -> Option<bool> {
        let status = self.conn.last_ok_packet()?.status_flags();
        Some(status.contains(StatusFlags::SERVER_STATUS_IN_TRANS))
    }

    pub fn has_unread_rows(&mut self) -> bool {
        has_unread_rows(&mut self.conn)
    }

    /// Closes the socket without waiting for the server.
    pub fn sever(mut self) {
        drop(Reading(&mut self.conn));
    }

    /// Follows the server after a statement. An error carries no status, so a ping fetches it.
    pub async fn follow_transaction(&mut self, error: Option<&Error>) {
        if self.server_says_open().is_none() && self.is_usable() {
            let _ = self.conn.ping().await;
        }
        self.transaction = match self.server_says_open() {
            Some(true) => Status::Open,
            Some(false) if error.is_some_and(Error::is_rollback) => Status::RolledBack,
            Some(false) => Status::Idle,
            None => self.transaction,
        };
    }
}

/// A connection in the middle of a result. Dropped there, the driver would start a task that reads
/// to the end, however far that is.
struct Reading<'a>(&'a mut Conn);

impl Reading<'_> {
    async fn execute<T: FromRow>(
        self,
        what: Statement,
        params: Params,
    ) -> Result<Outcome<T>, Error> {
        // The driver answers a wrong count by closing the connection.
        let given = match &params {
            Params::Empty => Some(0),
            Params::Positional(values) => Some(values.len()),
            Params::Named(_) => None,
        };
        let wanted = usize::from(what.num_params());
        if let Some(given) = given.filter(|&given| given != wanted) {
            return Err(Error::parameters(wanted, given));
        }

        let mut result = self.0.exec_iter(what, params).await?;
        let mut rows = Ok(Vec::new());
        while let Some(row) = result.next().await? {
            if let Ok(kept) = &mut rows {
                match T::from_row_opt(row) {
                    Ok(row) => kept.push(row),
                    Err(refused) => rows = Err(Error::conversion::<T>(&refused.0)),
                }
            }
        }
        result.drop_result().await?;
        Ok(Outcome {
            rows: rows?,
            rows_affected: self.0.affected_rows(),
            last_insert_id: self.0.last_insert_id(),
        })
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        if has_unread_rows(self.0) {
            // A command that is begun and dropped marks the connection as not worth tidying.
            let _ = poll_once(self.0.ping());
        }
    }
}

fn has_unread_rows(conn: &mut Conn) -> bool {
    !QueryResult::<TextProtocol>::new(conn).is_empty()
}

/// Gets a future as far as it goes without waiting.
pub(super) fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}
