//! The layer's record of one connection, and the rules for which calls may use it.

use std::fmt;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use pool_core::{Events, Settings};

use crate::observe::Labels;
use crate::{Error, ErrorKind, Isolation, Session};

/// What the layer knows about a connection. The connection keeps it, for [`Session::state`].
pub struct State {
    pub(crate) resets: bool,
    pub(crate) labels: Labels,
    pub(crate) events: Events,
    loan: Mutex<LoanState>,
}

/// What the current borrower has open.
#[derive(Default)]
pub(crate) struct LoanState {
    /// How many transactions are open, each inside the one before.
    pub depth: usize,
    /// The isolation level that the outermost one asked for.
    pub isolation: Option<Isolation>,
    /// Whether one of them was opened through a shared reference to the loan or the connection.
    /// Otherwise the only way to the connection is through a transaction, which derefs to it.
    pub connection_has_child: bool,
    /// Whether a statement in them lost a conflict with another transaction.
    pub has_conflict: bool,
    /// When the scope's `timeout` ends the `transact` that has this loan.
    pub deadline: Option<Instant>,
    /// How many calls are under way.
    pub calls: usize,
    /// Whether one of those is a stream or a COPY. Another call could wait behind it for ever.
    pub is_streaming: bool,
    /// How many calls that may have written were dropped, and not rolled back since.
    pub abandoned_writes: usize,
}

impl State {
    /// The record of a new connection, for the pool that gave its connector these settings.
    pub fn new(settings: &Settings) -> Self {
        Self {
            resets: settings.reset,
            labels: Labels::new(settings),
            events: settings.events.clone(),
            loan: Mutex::default(),
        }
    }

    /// Names the connection's server in traces and metrics.
    #[must_use]
    pub fn with_server(mut self, address: impl Into<String>, port: Option<u16>) -> Self {
        (self.labels.address, self.labels.port) = (Some(address.into()), port);
        self
    }

    /// Names the connection's database in traces and metrics.
    #[must_use]
    pub fn with_database(mut self, name: impl Into<String>) -> Self {
        self.labels.database = Some(name.into());
        self
    }

    /// Forgets the transactions and streams that a borrower leaked. Call it from `on_return`.
    pub fn end_loan(&mut self) {
        *self.loan.get_mut() = LoanState::default();
    }

    /// Whether the borrower has a [`Transaction`](crate::Transaction) open.
    pub fn in_transaction(&self) -> bool {
        self.lock().depth > 0
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, LoanState> {
        self.loan.lock()
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}

impl LoanState {
    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|it| it <= Instant::now())
    }

    /// Checks that a call may use the connection now. The call is made on the transaction at `depth`,
    /// or without one on the connection itself.
    pub fn admit(&self, session: &impl Session, depth: Option<usize>) -> Result<(), Error> {
        if self.is_streaming {
            let text = "a row stream or COPY is using this connection; finish or drop it first";
            return Err(Error::new(ErrorKind::Refused, text));
        }
        if depth.map_or(self.connection_has_child, |depth| depth < self.depth) {
            let text = "a transaction that was opened on this one, or on this loan, is still open, \
                        and would undo this call if it rolled back; make the call on that \
                        transaction, or end it first";
            return Err(Error::new(ErrorKind::Refused, text));
        }
        if self.is_late() {
            return Err(Error::too_late());
        }
        match self.depth {
            0 => Ok(()),
            _ => session.status().check(),
        }
    }
}
