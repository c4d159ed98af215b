//! A transaction whose `BEGIN` goes with its first statement.
//!
//! Nothing shows that its connection is alive until that statement is answered. If the connection
//! proves dead, the transaction starts again on another, as a call on a pool would.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::{AnyLoan, AnyPool, Command, Session, Step};

pub(crate) struct Movable<S> {
    pool: Box<dyn AnyPool<S> + Send>,
    begin: Command,
    /// Calls clone this, so that no reference keeps a dead connection from being returned.
    current: Mutex<AnyLoan<S>>,
    /// The loan that the transaction stays on, once a reference to it has been given out.
    pinned: OnceLock<AnyLoan<S>>,
    has_call: AtomicBool,
}

impl<S> Movable<S> {
    pub fn new(pool: Box<dyn AnyPool<S> + Send>, loan: AnyLoan<S>, begin: Command) -> Self {
        Self {
            pool,
            begin,
            current: Mutex::new(loan),
            pinned: OnceLock::new(),
            has_call: AtomicBool::new(false),
        }
    }

    /// Gives the connection, and keeps the transaction on it from now on.
    pub fn pin(&self) -> &S {
        if let Some(loan) = self.pinned.get() {
            return loan;
        }
        let current = self.current.lock();
        self.pinned.get_or_init(|| AnyLoan::clone(&current))
    }

    /// Returns true for the transaction's first call, which alone may move it.
    pub fn is_first_call(&self) -> bool {
        self.pinned.get().is_none() && !self.has_call.swap(true, Relaxed)
    }

    pub fn current(&self) -> AnyLoan<S> {
        AnyLoan::clone(&self.current.lock())
    }

    /// Returns false if the transaction is pinned.
    fn replace(&self, loan: AnyLoan<S>) -> bool {
        let mut current = self.current.lock();
        if self.pinned.get().is_some() {
            return false;
        }
        let _old = std::mem::replace(&mut *current, loan);
        drop(current);
        true
    }
}

impl<S: Session> Movable<S> {
    /// Returns the dead connection, and begins again on another. Returns false if it cannot move.
    pub async fn move_on(&self) -> Result<bool, S::Error> {
        // The dead loan may have the pool's only slot, so it has to end before the next is taken.
        let Some(stand_in) = self.current().closed_copy() else {
            return Ok(false);
        };
        let deadline = self.current().state().lock().deadline;
        self.enter(&stand_in, deadline);
        if !self.replace(Arc::new(Box::new(stand_in))) {
            return Ok(false);
        }
        let loan = S::borrow(&*self.pool, self.begin.request).await?;
        self.enter(&loan, deadline);
        loan.send(self.begin).await?;
        Ok(self.replace(loan))
    }

    /// Records the transaction in a connection's state.
    fn enter(&self, session: &S, deadline: Option<Instant>) {
        let mut loan = session.state().lock();
        (loan.depth, loan.deadline) = (1, deadline);
        if let Step::Begin(modes) = self.begin.step {
            loan.isolation = modes.isolation;
        }
    }
}
