//! The layer's record of one connection, and the rules for which calls may use it.

use std::fmt;

use parking_lot::{Mutex, MutexGuard};
use pool_core::Settings;

use crate::{Error, ErrorKind, Session};

/// What the layer knows about a connection. The connection keeps it, for [`Session::state`].
pub struct State {
    pub(crate) resets: bool,
    loan: Mutex<LoanState>,
}

/// What the current borrower has open.
#[derive(Default)]
pub(crate) struct LoanState {
    /// How many transactions are open, each inside the one before.
    pub depth: usize,
    /// Whether a stream or a COPY is open. Another call could wait behind it for ever.
    pub is_streaming: bool,
    /// How many calls that may have written were dropped, and not rolled back since.
    pub abandoned_writes: usize,
}

impl State {
    /// The record of a new connection, for the pool that gave its connector these settings.
    pub fn new(settings: &Settings) -> Self {
        Self {
            resets: settings.reset,
            loan: Mutex::default(),
        }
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

/// Checks that a call may use `session` now.
pub(crate) fn admit(session: &impl Session) -> Result<(), Error> {
    let loan = session.state().lock();
    if loan.is_streaming {
        let text = "a row stream or COPY is using this connection; finish or drop it first";
        return Err(Error::new(ErrorKind::Refused, text));
    }
    if loan.depth == 0 {
        return Ok(());
    }
    drop(loan);
    session.status().check()
}
