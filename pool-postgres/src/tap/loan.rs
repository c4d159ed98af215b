//! The start and the end of a loan.

use std::mem::take;

use super::{Flight, Tap};

/// What the current borrower has asked of the tap.
#[derive(Default)]
pub(super) struct Loan {
    /// The settings of its scope, by name and value, in the order in which they are applied.
    pub scope: Vec<(String, String)>,
    pub is_scope_applied: bool,
    /// A `BEGIN` that waits for the transaction's first request.
    pub begin: Option<Box<str>>,
    pub deferred_begins_run: usize,
    /// Whether each request runs in a read-only transaction of its own.
    pub only_reads: bool,
    /// Whether no call follows the current one.
    pub is_in_last_call: bool,
}

/// The outcome of [`Tap::try_end_loan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoanEnd {
    Done,
    /// It has ended, but the connection's task has to be woken, to write or to set a timer.
    NeedsWake,
    /// It has not ended, because a request is in flight or a transaction is open.
    NeedsMarker,
}

impl Tap {
    /// Has the loan that is about to start run under these settings.
    pub fn enter_scope(&mut self, settings: Vec<(String, String)>) {
        self.identity.enter_scope(&settings);
        self.loan.scope = settings;
    }

    /// Has each request of the loan run in a read-only transaction of its own, which is rolled back.
    pub fn enter_read_mode(&mut self) {
        self.loan.only_reads = true;
    }

    /// Ends that mode, and rolls back the last read. Returns true if there is now something to write.
    pub fn leave_read_mode(&mut self) -> bool {
        let has_open_read = take(&mut self.loan.only_reads) && self.is_read_open;
        if has_open_read {
            self.end_read_alone();
        }
        has_open_read
    }

    /// How many of the loan's [`Begin`](super::Marker::Begin) markers have taken effect.
    pub fn deferred_begins_run(&self) -> usize {
        self.loan.deferred_begins_run
    }

    pub fn only_reads(&self) -> bool {
        self.loan.only_reads
    }

    /// Says whether the loan ends after the next call. If so, the identity that the call leaves
    /// does not matter.
    pub fn set_last_call(&mut self, is_last: bool) {
        self.loan.is_in_last_call = is_last;
    }

    /// Whether the loan's scope has to be applied again in each transaction.
    pub fn has_local_scope(&self) -> bool {
        self.is_transaction_pooled && !self.loan.scope.is_empty()
    }

    /// Ends the loan without a marker. This is only for a borrower who has seen the end of all its
    /// requests, so that none is in the driver's queue.
    pub fn try_end_loan(&mut self) -> LoanEnd {
        let is_request = |flight: &Flight| matches!(flight, Flight::Request(_));
        if self.session.in_transaction || self.in_flight.iter().any(is_request) {
            return LoanEnd::NeedsMarker;
        }
        self.end_loan();
        match self.to_server.is_empty() && (self.is_timer_set || !self.holds_reset) {
            true => LoanEnd::Done,
            false => LoanEnd::NeedsWake,
        }
    }

    pub(super) fn end_loan(&mut self) {
        self.loan = Loan::default();
        // Without a reset, the next loan goes on from this one's identity.
        if self.resets {
            self.forecast.note_end();
        }
        self.identity
            .end_loan(self.resets || self.is_transaction_pooled);
        if take(&mut self.is_dirty) {
            self.waits += 1;
            self.holds_reset = self.resets && !self.is_transaction_pooled
                || self.is_read_open
                || !self.replaced_values.is_empty();
        }
        // The next request may be right behind, and take the reset before a timer is asked for.
        self.is_busy |= self.holds_reset && !self.is_timer_set;
        // An open transaction holds locks, and also a pooler's session.
        if self.session.in_transaction || self.is_read_open && self.is_transaction_pooled {
            self.send_reset_alone();
        }
    }
}
