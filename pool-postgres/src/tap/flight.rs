//! What has been sent to the server, and is waiting for its replies.

use super::identity::Inspection;
use super::wire::backend;
use crate::sql::Purpose;

pub(super) enum Flight {
    /// Messages of the tap's own. The driver sees none of their replies.
    Own { task: Task, replies_left: usize },
    /// The driver's messages, up to its Sync.
    Request(Request),
    /// A ReadyForQuery that the server will send. After an error, it skips everything before this.
    Ready(Recipient),
    /// A ReadyForQuery that the tap gives to the driver, once all before it has been answered.
    Answer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recipient {
    Driver(Inspection),
    /// The driver gets a later one in its place.
    Postponed,
    Tap,
    /// It comes in the middle of a reset, so the status that it reports is not the borrower's.
    Nobody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Probe,
    /// Closing the statements that the driver has dropped.
    Close,
    /// Preparing the tap's own statements.
    Prepare,
    Reset {
        is_alone: bool,
    },
    /// Applying the values of the loan's scope.
    Scope,
    /// With `is_deferred`, the borrower's own. Otherwise it opens a transaction around one exchange.
    Begin {
        is_deferred: bool,
    },
    /// Ending one read and beginning the next.
    Read,
    /// Committing a request's own transaction, whose errors are the request's.
    Commit,
    /// With `shares_transaction`, an error in the inspection undoes the request.
    Inspect {
        shares_transaction: bool,
    },
    /// Resetting a pooler's session before it goes to another client.
    CleanUp,
}

impl Task {
    /// The tag of the replies that are counted.
    pub fn counted_reply(self) -> u8 {
        match self {
            Self::Probe | Self::Close => backend::CLOSE_COMPLETE_TAG,
            Self::Prepare => backend::PARSE_COMPLETE_TAG,
            _ => backend::COMMAND_COMPLETE_TAG,
        }
    }

    /// Whether it must succeed before anything is sent beyond the next Sync.
    pub fn is_fence(self) -> bool {
        matches!(
            self,
            Self::Probe | Self::Prepare | Self::Reset { .. } | Self::Scope | Self::Begin { .. }
        )
    }
}

/// One request of the driver's.
#[derive(Default)]
pub(super) struct Request {
    pub purpose: Purpose,
    pub is_simple: bool,
    /// The messages of the extended protocol whose replies are still to come.
    pub replies_left: usize,
    /// Whether it parses or executes, and so may take long.
    pub works: bool,
    /// Whether it counts in [`SessionState::runs`](super::SessionState::runs).
    pub runs: bool,
    /// Whether it is a COPY whose Sync is yet to be sent.
    pub owes_sync: bool,
    pub names_statement: bool,
    /// Whether the tap put a Parse of its own in front.
    pub hides_parse: bool,
    /// See [`Marker::KnownTypes`](super::Marker::KnownTypes).
    pub known_types: Option<Vec<u32>>,
    /// How many rows may be withheld. If the result has more, they are all passed on.
    pub rows_to_withhold: usize,
    pub is_bound: bool,
    pub has_completed_one: bool,
    pub has_set: bool,
    pub has_failed: bool,
}

impl Request {
    pub fn is_copy(&self) -> bool {
        self.purpose == Purpose::Copy && self.runs && !self.is_simple
    }
}
