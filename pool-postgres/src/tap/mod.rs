//! The tap: a state machine between the driver and the socket, with no I/O and no clock.
//!
//! It follows the protocol's messages, and so knows what the driver keeps to itself: the state of
//! the transaction, the requests in flight, and the settings that the server reports.
//!
//! # The fenced reset
//!
//! A loan's end reaches the tap as a *marker*, a request in the driver's own queue, so that it
//! comes after all that the borrower sent. Once those requests have finished, the tap answers the
//! marker itself and *holds* the reset. It then goes out in one of two ways:
//!
//! - In front of the next request, with no Sync between them. After an error the server skips
//!   everything up to a Sync, so that request runs only if the reset succeeded. A second request
//!   lies beyond that Sync, and is kept back until the reset is confirmed. This is the *fence*.
//! - *Alone*, with a Sync, if no request comes soon or a transaction is open. Nothing follows it
//!   until it is confirmed.
//!
//! A busy connection is spared most markers: see [`Tap::end_loan_now`].
//!
//! The driver sees none of the reset's replies. If one is an error, the tap is dead for good.
//!
//! # BEGIN
//!
//! While a reset is held, a transaction may start with the marker and [`BEGIN`] after it. The tap
//! answers that too, and puts the statement behind the same fence, in front of the next request.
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
//! shift every later reply. The tap drops both, and sends the one Sync that it *owes* once the
//! server is sure to heed it. Nothing follows a COPY until it has ended, as poolers lose count.

mod replies;
mod requests;
mod script;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::BytesMut;

use crate::sql::Purpose;
pub(crate) use script::Script;
use wire::Message;

/// After the marker's text, this asks for a transaction and does not end the loan.
pub(crate) const BEGIN: &str = ", begin";

pub(crate) struct Tap {
    /// Bytes for the socket.
    pub to_server: BytesMut,
    /// Bytes for the driver.
    pub to_driver: BytesMut,
    /// From the driver: part of a message, or requests that must wait.
    unsent: BytesMut,
    /// The end of the oldest request's reply, kept until its outcome and the status are known.
    withheld: BytesMut,

    /// The text of the marker.
    marker: Box<str>,
    /// `None` where sessions are not reset, though a transaction is still ended.
    script: Option<Script>,
    /// Whether each transaction may reach another session, where no named statement is known.
    roaming: bool,

    /// Until the first ReadyForQuery, what the driver sends has other framing.
    logged_in: bool,
    /// What the server has yet to finish, oldest first.
    in_flight: VecDeque<Flight>,
    writing: Writing,
    /// Whether anything has run since the last reset was held.
    dirty: bool,
    holds_reset: bool,
    holds_begin: bool,
    /// Whether the next request is a loan's first, and may have a probe.
    pub may_probe: bool,
    /// Resets and probes so far, to tell one wait from the next.
    waits: u64,
    /// Whether a marker was answered since the driver last had a chance to read.
    answered: bool,
    /// Whether a timer runs for a [`Wait::Request`], at whose end the tap is asked again.
    timed: bool,
    /// Whether a loan has ended lately. That timer is then set anyway, to spare the next a marker.
    busy: bool,

    /// Named statements that need more than their name when bound.
    statements: HashMap<Box<[u8]>, Statement>,
    /// The current values of the settings that change how a literal is read.
    literal_settings: LiteralSettings,
    baseline: Option<LiteralSettings>,
    pub seen: Seen,
}

type LiteralSettings = BTreeMap<&'static str, Box<[u8]>>;

/// What the tap has learned of the session.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    /// As of the latest reply that the driver was given.
    pub in_transaction: bool,
    /// Requests that may have executed something. One that provably did not is taken off again.
    pub runs: u64,
    /// Named statements on the server, whether or not the driver still knows them.
    pub statements: usize,
    /// Whether SQL has made or dropped a prepared statement, which no reset undoes.
    pub tainted: bool,
    /// Whether literals are read as they were when the connection was ready.
    pub at_baseline: bool,
    /// Whether the session was found to have a temporary schema, and no reset has since dropped
    /// its plans.
    pub plans_in_doubt: bool,
    /// Whether a write was refused as read-only.
    pub refused_write: bool,
    /// Whether transactions became read-only by default, and no `SET` did it.
    pub made_read_only: bool,
    /// Whether the latest error was that of a cancel request.
    pub cancelled: bool,
    /// Why the connection is of no more use.
    pub death: Option<Death>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    /// The socket ended, or the server said that it would.
    Closed,
    /// The server's words.
    ResetFailed(String),
    /// A reset or a probe got no answer in time.
    Silent,
    Garbled,
}

/// What the tap wants a timer for. The number tells one wait from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// For a request to send the held reset with.
    Request(u64),
    /// For the reply to a probe, or to a reset that went alone.
    Reply(u64),
}

/// What the server is doing, as one who would stop it needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// Nothing, or only what is quick and worth finishing.
    Quiet,
    Working,
    Committing,
}

/// Something sent that ends in a ReadyForQuery, or in the reply to the last of the tap's messages.
enum Flight {
    Probe,
    Request(Request),
    Reset { statements_left: usize, alone: bool },
}

/// One request of the driver's.
#[derive(Default)]
struct Request {
    purpose: Purpose,
    /// Whether it is a simple query.
    simple: bool,
    /// Whether it parses or executes, and so may take long.
    works: bool,
    /// Whether it counts in [`Seen::runs`].
    runs: bool,
    /// Whether it is a COPY whose Sync is yet to be sent.
    owes_sync: bool,
    names_statement: bool,
    /// Whether the tap put a Parse of its own in front.
    hides_parse: bool,
    bound: bool,
    completed_one: bool,
    did_set: bool,
    failed: bool,
}

/// Where the driver is in what it sends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writing {
    Between,
    Request,
    /// Between the end of a COPY's data and its Sync.
    CopyEnd,
}

struct Statement {
    purpose: Purpose,
    /// While roaming, the Parse after its name.
    definition: Box<[u8]>,
}

impl Tap {
    /// `marker` must be a text that no borrower can guess.
    pub fn new(marker: &str) -> Self {
        Self {
            to_server: BytesMut::new(),
            to_driver: BytesMut::new(),
            unsent: BytesMut::new(),
            withheld: BytesMut::new(),
            marker: marker.into(),
            script: None,
            roaming: false,
            logged_in: false,
            in_flight: VecDeque::new(),
            writing: Writing::Between,
            dirty: false,
            holds_reset: false,
            holds_begin: false,
            may_probe: false,
            waits: 0,
            answered: false,
            timed: false,
            busy: false,
            statements: HashMap::new(),
            literal_settings: BTreeMap::new(),
            baseline: None,
            seen: Seen::default(),
        }
    }

    /// Has every marker from now on reset the session.
    pub fn reset_with(&mut self, script: Script) {
        self.script = Some(script);
    }

    /// Sends named statements as unnamed ones from now on, parsed again at each use.
    pub fn roam(&mut self) {
        self.roaming = true;
    }

    /// Takes the session as it is now for what each borrower finds.
    pub fn set_baseline(&mut self) {
        self.baseline = Some(self.literal_settings.clone());
        self.seen.at_baseline = true;
        self.seen.tainted = false;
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
        std::mem::take(&mut self.answered)
    }

    /// What to set a timer for, unless one for a [`Wait::Request`] is running already.
    pub fn next_wait(&mut self) -> Option<Wait> {
        let again = std::mem::take(&mut self.busy).then_some(Wait::Request(self.waits));
        let wait = self.waits_for().or(again);
        self.timed |= matches!(wait, Some(Wait::Request(_)));
        wait
    }

    fn waits_for(&self) -> Option<Wait> {
        match self.in_flight.front() {
            _ if self.seen.death.is_some() => None,
            Some(Flight::Probe | Flight::Reset { alone: true, .. }) => {
                Some(Wait::Reply(self.waits))
            }
            _ => self.holds_reset.then_some(Wait::Request(self.waits)),
        }
    }

    /// The timer for `wait` has run out.
    pub fn expire(&mut self, wait: Wait) {
        self.timed = false;
        match wait {
            Wait::Request(number) if number != self.waits => self.busy = true,
            _ if self.waits_for() != Some(wait) => {}
            Wait::Request(_) => self.send_reset(true),
            Wait::Reply(_) => self.die(Death::Silent),
        }
    }

    /// Whether a reset waits for a request, which shows that the server has only just answered.
    pub fn holds_reset(&self) -> bool {
        self.holds_reset
    }

    pub fn activity(&self) -> Activity {
        // One that waits at the fence may get through before a cancel arrives.
        let is_commit = |it: Message<'_>| self.purpose_of(it).commits();
        if Message::all(&self.unsent).any(is_commit) {
            return Activity::Committing;
        }
        let each = self.in_flight.iter().map(|flight| match flight {
            Flight::Request(request) if request.failed => Activity::Quiet,
            Flight::Request(request) if request.purpose.commits() => Activity::Committing,
            Flight::Request(request) if request.works && request.purpose != Purpose::Rollback => {
                Activity::Working
            }
            _ => Activity::Quiet,
        });
        each.max().unwrap_or(Activity::Quiet)
    }

    /// Ends the tap's work. Nothing more is sent, and the driver gets what has arrived.
    pub fn die(&mut self, death: Death) {
        self.seen.death.get_or_insert(death);
        // An error is true whatever follows it. A success that was withheld is not.
        if let Some(Flight::Request(Request { failed: true, .. })) = self.in_flight.front() {
            self.release();
        }
    }

    /// Dies, and gives the last bytes for the socket, which end the session politely.
    pub fn hang_up(&mut self) -> BytesMut {
        self.die(Death::Closed);
        let mut last = self.to_server.split();
        wire::put(&mut last, wire::front::TERMINATE, &[]);
        last
    }

    fn release(&mut self) {
        self.to_driver.extend_from_slice(&self.withheld);
        self.withheld.clear();
    }
}
