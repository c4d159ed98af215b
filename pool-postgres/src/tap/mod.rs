//! The tap: a state machine between the driver and the socket, with no I/O and no clock.
//!
//! It follows the protocol's messages, and so knows what the driver keeps to itself: the state of
//! the transaction, the requests in flight, and the settings that the server reports. It also adds
//! statements of its own to the driver's writes, and hides their replies.
//!
//! # The fenced reset
//!
//! When a loan ends, the tap *holds* the reset. It then goes out in one of two ways:
//!
//! - In front of the next request, with no Sync between them. After an error the server skips
//!   everything up to a Sync, so that request runs only if the reset succeeded. A second request
//!   lies beyond that Sync, and is kept back until the reset is confirmed. This is the *fence*.
//! - *Alone*, with a Sync, if no request comes soon or a transaction is open.
//!
//! The values of a scope and a transaction's `BEGIN` go behind the same fence. If any of these
//! fails, the connection is closed.
//!
//! # Behind a pooler
//!
//! In transaction mode, each transaction may reach another session. So each starts with a fenced
//! reset, and another follows its end, for the pooler's other clients. No statement has a name.
//!
//! PgBouncer gives a session away when the server reports it idle and owes no other ReadyForQuery.
//! It does so even if it has passed on the start of a request whose Sync is yet to arrive, and the
//! replies then go to another client. So nothing follows a request that may leave the session idle
//! until that request is answered, except the reset, which starts with a simple query.
//!
//! # The probe
//!
//! A request may take any time, so silence after it says nothing. A loan's first request therefore
//! has a *probe* in front, which the server answers at once. That costs the server a write, so it
//! is left out where a statement runs on a connection that has only just answered.
//!
//! # COPY
//!
//! The driver sends a Sync both before and after the data of a COPY IN. The server ignores the
//! first only if the COPY gets under way, so a failure may yield one ReadyForQuery too many, and
//! shift every later reply. The tap drops both, and sends one Sync once the server is sure to heed
//! it. Nothing follows a COPY until it has ended, as poolers lose count.

mod exchange;
mod flight;
mod forecast;
mod identity;
mod loan;
mod marker;
mod replies;
mod requests;
mod script;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::frontend;

use crate::cache::{Migration, Migrations};
use crate::reset::Reset;
use crate::sql::{Outline, Purpose};
use exchange::{Audit, Exchange};
use flight::{Flight, Recipient, Task};
use forecast::Forecast;
pub(crate) use identity::{Identity, select_sql as identity_sql};
use identity::{Inspection, Tracker};
use loan::Loan;
pub(crate) use loan::LoanEnd;
pub(crate) use marker::Marker;
pub(crate) use requests::ENDS_SCOPE;
use requests::{Statement, Writing};
use script::{Script, Sequence};
use wire::Message;

/// An empty buffer that has grown beyond this is freed.
const BUFFER_LIMIT: usize = 1024 * 1024;

#[derive(Default)]
pub(crate) struct Tap {
    /// Bytes for the socket.
    pub to_server: BytesMut,
    /// Bytes for the driver.
    pub to_driver: BytesMut,
    /// From the driver: part of a message, or requests that must wait.
    unsent: BytesMut,
    /// The end of the oldest request's reply, kept until its outcome and the status are known.
    withheld: BytesMut,

    /// The text with which every marker starts.
    secret: Box<str>,
    script: Script,
    /// Whether sessions are reset. An open transaction is ended in any case.
    resets: bool,
    drops_plans_with_role: bool,
    withholds_written_rows: bool,
    /// The scope's role under which the server made its current plans.
    plans_role: Option<String>,
    /// Whether each transaction may reach another session.
    is_transaction_pooled: bool,
    migrations: Arc<Migrations>,
    /// `Some` while this session has DDL that is not yet committed or rolled back.
    migration: Option<Migration>,

    /// Until the first ReadyForQuery, what the driver sends has other framing.
    is_logged_in: bool,
    /// What the server has yet to finish, oldest first.
    in_flight: VecDeque<Flight>,
    /// How many of those are [fences](Task::is_fence).
    fences: usize,
    writing: Writing,
    exchange: Exchange,
    /// Whether a transaction is open after all that is in flight, where that is certain.
    will_be_in_transaction: Option<bool>,
    /// Whether the server has sent an error, and is skipping to the next Sync.
    is_skipping: bool,
    /// Whether `withheld` is an error.
    withholds_error: bool,
    /// Whether the driver has been given bytes, and has not yet asked for more. It stays that way
    /// while a stream of rows goes unread.
    pub is_driver_behind: bool,
    /// Whether the tap gave an answer of its own since the driver last had a chance to read.
    has_answered: bool,

    loan: Loan,
    /// Whether anything has run since the last reset was held.
    is_dirty: bool,
    holds_reset: bool,
    /// Whether the transaction around a read is open. The driver is not told of it.
    is_read_open: bool,
    /// Without a reset: the values that a scope replaced, to be put back.
    replaced_values: Vec<(String, Option<String>)>,
    audit: Audit,
    identity: Tracker,
    forecast: Forecast,
    /// The driver's named statements.
    statements: HashMap<Box<[u8]>, Statement>,
    /// The outline of the driver's unnamed statement.
    unnamed: Outline,
    /// Messages that close statements, waiting for a request to share a write with.
    closes: Sequence,

    /// Whether the next request is a loan's first, and may have a probe.
    pub may_probe: bool,
    /// Resets and probes so far, to tell one wait from the next.
    waits: u64,
    /// Whether a timer runs for a [`Wait::Request`], at whose end the tap is asked again.
    is_timer_set: bool,
    /// Whether a loan has ended lately. That timer is then set anyway, so that the end of the next
    /// loan need not wake the connection's task.
    is_busy: bool,

    pub session: SessionState,
}

/// What the pool tells the tap once it has examined a new session.
#[derive(Default)]
pub(crate) struct Profile {
    pub reset: Option<Reset>,
    /// Whether the server's plans are dropped whenever a scope changes the role.
    pub drops_plans_with_role: bool,
    /// Whether the rows of what may be a write are kept from the driver until its outcome is known.
    pub withholds_written_rows: bool,
    pub is_transaction_pooled: bool,
    /// The row that [`identity_sql`] gave, if statements are to be cached.
    pub identity: Option<Vec<String>>,
    pub migrations: Arc<Migrations>,
}

/// What the tap has learned of the session.
#[derive(Debug, Default)]
pub(crate) struct SessionState {
    /// As of the server's latest ReadyForQuery.
    pub in_transaction: bool,
    /// Requests that may have executed something. One that provably did not is taken off again.
    pub runs: u64,
    /// Named statements on the server, whether or not the driver still knows them.
    pub statements: usize,
    /// Whether SQL has made or dropped a prepared statement.
    pub has_foreign_statements: bool,
    pub is_utf8: bool,
    /// Whether the latest transaction met a serialization failure or a deadlock.
    pub had_conflict: bool,
    /// Whether a write was refused as read-only.
    pub refused_write: bool,
    /// Whether transactions became read-only by default, and no `SET` did it.
    pub made_read_only: bool,
    /// Whether the latest error was that of a cancel request.
    pub cancelled: bool,
    /// Why the connection was closed, if it was.
    pub close_cause: Option<CloseCause>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CloseCause {
    /// The socket ended, or the server said that it would.
    Closed,
    /// The reset failed, with this message from the server.
    ResetFailed(String),
    /// What the borrower asked for, such as a scope's role, was refused. The driver has the error,
    /// and another connection would fare no better.
    Rejected,
    /// A reset or a probe got no answer in time.
    Silent,
    ProtocolViolation,
}

/// What the tap wants a timer for. The number tells one wait from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The tap waits for a request, to send the held reset or a read's rollback in front of it.
    Request(u64),
    /// The tap waits for the reply to a probe, or to a reset that was sent by itself.
    Reply(u64),
}

/// What the server is doing, for code that has to decide whether to cancel it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// Nothing, or only what is quick and worth finishing.
    Quiet,
    Working,
    Committing,
}

impl Tap {
    /// `secret` must be a text that no borrower can guess.
    pub fn new(secret: &str) -> Self {
        Self {
            secret: secret.into(),
            ..Self::default()
        }
    }

    /// Starts the tap's own work. Until now it has only passed requests on.
    pub fn configure(&mut self, profile: Profile) {
        let inspects = profile.identity.is_some();
        self.script = Script::new(
            profile.reset.as_ref(),
            inspects,
            !profile.is_transaction_pooled,
        );
        self.resets = profile.reset.is_some();
        self.drops_plans_with_role = profile.drops_plans_with_role;
        self.withholds_written_rows = profile.withholds_written_rows;
        self.is_transaction_pooled = profile.is_transaction_pooled;
        self.migrations = profile.migrations;
        self.is_dirty = false;
        if let Some(row) = &profile.identity {
            self.identity.set_baseline(row);
        }
    }

    /// The session's identity as of the latest request that has ended, if cached statements may be
    /// used in it.
    pub fn identity(&self) -> Option<Identity> {
        (self.identity.current())
            .filter(|_| !self.session.has_foreign_statements && !self.migrations.is_any_under_way())
    }

    /// A number that changes whenever the identity does.
    pub fn identity_changes(&self) -> u64 {
        self.identity.changes
    }

    /// What that number was when the server last prepared a statement.
    pub fn identity_changes_at_parse(&self) -> u64 {
        self.identity.changes_at_parse
    }

    /// Whether a request is in flight that may change the identity.
    pub fn is_running(&self) -> bool {
        self.in_flight.iter().any(|flight| {
            matches!(flight, Flight::Ready(Recipient::Driver(it)) if *it != Inspection::Needless)
        })
    }

    /// Whether a borrower would find an encoding that the driver cannot use.
    pub fn has_wrong_encoding(&self) -> bool {
        !self.session.is_utf8 && (self.is_dirty || !self.resets)
    }

    /// The bytes taken from the driver and not yet by the socket.
    pub fn backlog(&self) -> usize {
        self.unsent.len() + self.to_server.len()
    }

    /// Whether more bytes from the driver could move things on, however long the backlog.
    pub fn lacks_bytes(&self) -> bool {
        self.to_server.is_empty() && matches!(Message::first(&self.unsent), Ok(None))
    }

    /// Whether the driver has something to read that no socket will wake it for.
    pub fn take_answered(&mut self) -> bool {
        std::mem::take(&mut self.has_answered)
    }

    /// What to set a timer for, unless one for a [`Wait::Request`] is running already. The
    /// connection's task asks this whenever it has nothing left to do.
    pub fn next_wait(&mut self) -> Option<Wait> {
        if self.in_flight.is_empty() {
            self.shrink_buffers();
        }
        let again = std::mem::take(&mut self.is_busy).then_some(Wait::Request(self.waits));
        let wait = self.waits_for().or(again);
        self.is_timer_set |= matches!(wait, Some(Wait::Request(_)));
        wait
    }

    fn shrink_buffers(&mut self) {
        let buffers = [
            &mut self.to_server,
            &mut self.to_driver,
            &mut self.unsent,
            &mut self.withheld,
        ];
        for buffer in buffers {
            // `capacity` would leave out the part that has been consumed.
            if buffer.is_empty() && buffer.try_reclaim(BUFFER_LIMIT) {
                *buffer = BytesMut::new();
            }
        }
    }

    fn waits_for(&self) -> Option<Wait> {
        match self.in_flight.front() {
            _ if self.session.close_cause.is_some() => None,
            Some(Flight::Own {
                task: Task::Probe | Task::Reset { is_alone: true },
                ..
            }) => Some(Wait::Reply(self.waits)),
            None if self.is_read_open => Some(Wait::Request(self.waits)),
            _ => self.holds_reset.then_some(Wait::Request(self.waits)),
        }
    }

    /// The timer for `wait` has run out.
    pub fn expire(&mut self, wait: Wait) {
        self.is_timer_set = false;
        match wait {
            Wait::Request(number) if number != self.waits => self.is_busy = true,
            _ if self.waits_for() != Some(wait) => {}
            Wait::Request(_) if self.holds_reset => self.send_reset_alone(),
            Wait::Request(_) => self.end_read_alone(),
            Wait::Reply(_) => self.close(CloseCause::Silent),
        }
    }

    pub fn activity(&self) -> Activity {
        // A commit that waits at the fence may get through before a cancel request arrives.
        let is_commit = |it: Message<'_>| self.outline_of(it).purpose.commits();
        if Message::all(&self.unsent).any(is_commit) {
            return Activity::Committing;
        }
        let each = self
            .in_flight
            .iter()
            .enumerate()
            .map(|(index, flight)| match flight {
                Flight::Request(request) if request.has_failed => Activity::Quiet,
                Flight::Request(request) if request.purpose.commits() => Activity::Committing,
                Flight::Request(request)
                    if request.works && request.purpose != Purpose::Rollback =>
                {
                    Activity::Working
                }
                Flight::Own {
                    task: Task::Commit, ..
                } if index == 0 => Activity::Committing,
                _ => Activity::Quiet,
            });
        each.max().unwrap_or(Activity::Quiet)
    }

    /// Ends the tap's work. Nothing more is sent, and the driver gets what has arrived.
    pub fn close(&mut self, close_cause: CloseCause) {
        self.session.close_cause.get_or_insert(close_cause);
        if self.is_unanswered_transaction() {
            self.forget_runs();
        }
        // An error is true whatever follows it. A success that was withheld is not.
        if self.withholds_error {
            self.release();
        }
    }

    /// Whether all that is in flight is the start of a transaction, behind a probe that was never
    /// answered. The server was then gone already, and in any case none of it can be committed.
    fn is_unanswered_transaction(&self) -> bool {
        let mut tasks = self.in_flight.iter().filter_map(|flight| match flight {
            Flight::Own { task, .. } => Some(*task),
            _ => None,
        });
        tasks.next() == Some(Task::Probe)
            && tasks.any(|task| task == Task::Begin { is_deferred: true })
            && self.will_be_in_transaction == Some(true)
    }

    /// Takes the requests in flight off the count of those that may have run.
    fn forget_runs(&mut self) {
        for flight in &mut self.in_flight {
            if let Flight::Request(request) = flight {
                self.session.runs -= u64::from(std::mem::take(&mut request.runs));
            }
        }
    }

    /// Closes the tap, and gives the last bytes for the socket, which end with a Terminate.
    pub fn terminate(&mut self) -> BytesMut {
        self.close(CloseCause::Closed);
        let mut last = self.to_server.split();
        frontend::terminate(&mut last);
        last
    }

    fn release(&mut self) {
        self.to_driver.extend_from_slice(&self.withheld);
        self.withheld.clear();
        self.withholds_error = false;
    }
}
