//! Transactions, and noticing when one ends without us.
//!
//! The server ends a transaction by itself in two ways. It rolls back at some errors, such as a
//! deadlock, and it commits before DDL, even if the DDL then fails. Each OK packet says whether a
//! transaction is open, which shows that one has ended but not how. We report a rollback only if
//! nothing that ran in the transaction could have committed it.
//!
//! A procedure can also commit and begin again, which no packet shows. So each transaction starts
//! with a savepoint. If a statement could have done that, we check at the end that it still exists.

use mysql_common::constants::StatusFlags;
use pool_sql::{Command, Error, ErrorKind, Modes, Status, Step};

use super::{Cleanliness, Session};
use crate::client::Purpose;
use crate::error::Failure;
use crate::protocol::{Event, ServerError};
use crate::sql::Outline;

/// The extra words override `completion_type`.
const COMMIT: &str = "COMMIT AND NO CHAIN NO RELEASE";
pub(super) const ROLLBACK: &str = "ROLLBACK AND NO CHAIN NO RELEASE";

const MARK: &str = "SAVEPOINT pinjam_0";
const CHECK_MARK: &str = "RELEASE SAVEPOINT pinjam_0";
const NO_SUCH_SAVEPOINT: u16 = 1305;

/// Lists the kinds of statement that have run since the last reset, in procedures too, and that
/// may end a transaction. It leaves out one `BEGIN`, which is ours.
const COMMITTING_STATEMENTS: &str = "SHOW SESSION STATUS WHERE Variable_name REGEXP '^Com_' \
    AND Value > (Variable_name = 'Com_begin') AND Variable_name NOT REGEXP '^Com_(select|insert|\
    update|delete|replace|do|call_|set_|stmt_|show_|savepoint|release_|rollback_to|signal|resignal|\
    get_diag|change_db|admin_)'";

/// What is known about the session's transaction.
pub(super) struct TransactionState {
    /// What the latest OK packet said.
    status: Status,
    autocommits: bool,
    /// Whether an error has come since that packet, and may have changed the status.
    is_uncertain: bool,
    /// Whether one of those errors is of a kind at which the server rolls back.
    saw_rollback_error: bool,
    /// How many of the SQL layer's transactions are open, each inside the one before.
    depth: usize,
    /// Whether a statement that is not plain has run in this transaction.
    may_have_committed: bool,
    /// The error of a write that no caller read, as in a dropped stream, and the depth of its
    /// transaction. The server undid only that statement, so the commit has to fail.
    unread_error: Option<(usize, ServerError)>,
    /// A rollback that is waiting for an abandoned statement to end.
    deferred_rollback: Option<Command>,
    /// The rollback that replaces a commit if its future is dropped before it is sent.
    unsent_commit: Option<Command>,
}

impl TransactionState {
    pub fn new() -> Self {
        Self {
            status: Status::Idle,
            autocommits: true,
            is_uncertain: false,
            saw_rollback_error: false,
            depth: 0,
            may_have_committed: false,
            unread_error: None,
            deferred_rollback: None,
            unsent_commit: None,
        }
    }

    pub fn is_uncertain(&self) -> bool {
        self.is_uncertain
    }

    pub fn may_be_open(&self) -> bool {
        self.status == Status::Open || self.is_uncertain
    }

    /// Forgets the borrower's transactions, because a rollback or a reset is being sent.
    pub fn forget(&mut self) {
        (self.depth, self.deferred_rollback, self.unsent_commit) = (0, None, None);
    }

    pub fn on_status(&mut self, flags: StatusFlags) {
        self.status = match self.status {
            _ if flags.contains(StatusFlags::SERVER_STATUS_IN_TRANS) => Status::Open,
            Status::Open if self.saw_rollback_error && !self.may_have_committed => {
                Status::RolledBack
            }
            Status::RolledBack => Status::RolledBack,
            _ => Status::Idle,
        };
        self.autocommits = flags.contains(StatusFlags::SERVER_STATUS_AUTOCOMMIT);
        (self.is_uncertain, self.saw_rollback_error) = (false, false);
    }

    pub fn on_error(&mut self, purpose: Purpose, error: &ServerError, outline: Outline) {
        self.is_uncertain |= self.status == Status::Open || !self.autocommits || outline.may_commit;
        self.saw_rollback_error |= error.may_roll_back();
        if purpose == Purpose::Begin {
            self.depth = self.depth.saturating_sub(1);
        }
    }

    pub fn on_unread_error(&mut self, error: ServerError, outline: Outline) {
        if self.depth > 0 && outline.may_write {
            self.unread_error.get_or_insert((self.depth, error));
        }
    }

    pub fn on_run(&mut self, outline: Outline) {
        if self.depth == 0 {
            // What became of an earlier transaction says nothing about this SQL.
            if self.status == Status::RolledBack {
                self.status = Status::Idle;
            }
            // Outside a transaction, each statement of a script commits by itself.
            self.may_have_committed = self.status == Status::Idle && outline.goes_on_after_write;
        }
        self.may_have_committed |= outline.may_commit;
    }

    /// Whether the work of the transaction that has just failed is certainly not committed.
    pub fn is_safe_to_repeat(&self) -> bool {
        !self.may_have_committed || self.status == Status::RolledBack
    }

    /// Refuses SQL that would run outside the transaction that its caller believes to be open.
    pub fn check_before(&self, outline: Outline) -> Result<(), Error> {
        if self.depth == 0 {
            return Ok(());
        }
        self.status.check()?;
        if outline.leaves_transaction {
            let text = "this SQL would commit the open transaction and go on outside it, as BEGIN \
                        does, and any statement after DDL or COMMIT; use `savepoint`, or run it \
                        outside a transaction";
            return Err(Error::new(ErrorKind::Refused, text));
        }
        Ok(())
    }

    /// Reports a procedure or the like that ended the transaction, and may have gone on outside it.
    pub fn check_after(&self, outline: Outline) -> Result<(), Error> {
        if self.depth > 0 && outline.is_opaque && self.status != Status::Open {
            let text = "this call ran, but it ended the transaction, and may have committed it";
            return Err(Error::new(ErrorKind::TransactionEnded, text));
        }
        Ok(())
    }
}

impl Session {
    /// Whether a transaction will be open once the commands that were already given have run.
    pub fn status(&self) -> Status {
        let state = &self.transaction;
        let mut pending = self.client.protocol.pending();
        let is_ending = pending.any(|it| matches!(it, Purpose::Commit | Purpose::Rollback));
        let is_beginning = self
            .client
            .protocol
            .pending()
            .any(|it| it == Purpose::Begin);
        if is_ending && state.depth == 0 {
            Status::Idle
        } else if self.is_running_statement()
            || is_beginning
            || state.is_uncertain
            || state.deferred_rollback.or(state.unsent_commit).is_some()
        {
            Status::Unknown
        } else {
            state.status
        }
    }

    /// Does the part of `command` that must happen even if its future is never polled. A commit is
    /// a rollback until it has been sent.
    pub fn announce(&mut self, mut command: Command) {
        if matches!(command.step, Step::Begin(_)) || command.depth > self.transaction.depth {
            return;
        }
        let is_commit = std::mem::replace(&mut command.step, Step::Rollback) == Step::Commit;
        let state = &mut self.transaction;
        let inner = state.unsent_commit.take().or(state.deferred_rollback);
        if is_commit {
            (state.deferred_rollback, state.unsent_commit) = (inner, Some(command));
            return;
        }
        // This also undoes any savepoint inside it that was still to be rolled back.
        state.deferred_rollback = Some(command);
        if self.client.protocol.is_idle() && !state.is_uncertain {
            self.send_deferred_rollback();
            self.client.send_now();
        }
    }

    /// Carries out a command that has been [announced](Self::announce).
    pub async fn run_command(&mut self, command: Command) -> Result<(), Error> {
        self.calls += 1;
        match command.step {
            Step::Begin(modes) => self.begin(command, modes).await,
            Step::Commit => self.commit(command).await,
            Step::Rollback => match self.rollback(command).await {
                // The server rolls back a lost session, but not what a procedure has committed.
                _ if self.is_broken && self.transaction.may_have_committed => Status::Idle.check(),
                result => result,
            },
        }
    }

    async fn begin(&mut self, command: Command, modes: Modes) -> Result<(), Error> {
        self.settle().await?;
        let sql = if command.depth > 1 {
            self.transaction.status.check()?;
            command.sql()
        } else if self.transaction.status == Status::Open {
            // The server would commit the open one without a word.
            let text = "a transaction is already open on this connection; use `savepoint`";
            return Err(Error::new(ErrorKind::Refused, text));
        } else {
            self.transaction.may_have_committed = false;
            self.transaction.unread_error = None;
            let level = (modes.isolation)
                .map(|level| format!("SET TRANSACTION ISOLATION LEVEL {};", level.as_sql()));
            let access = if modes.read_only { " READ ONLY" } else { "" };
            format!(
                "{}START TRANSACTION{access};{MARK}",
                level.unwrap_or_default()
            )
        };
        self.cleanliness = Cleanliness::Used;
        self.transaction.depth = command.depth;
        self.client.protocol.query(Purpose::Begin, &sql);
        // If the connection is lost, an empty transaction is lost with it, and can be begun again.
        let begun = self.read_command(Purpose::Begin).await;
        begun.map_err(|error| error.with_never_ran(self.is_broken))
    }

    async fn commit(&mut self, command: Command) -> Result<(), Error> {
        self.drain().await?;
        // A savepoint that was dropped in this transaction must be rolled back first.
        if let Some(inner) = self.transaction.deferred_rollback.take() {
            self.send_rollback(inner);
        }
        self.drain().await?;
        self.transaction.status.check()?;
        if let Some((depth, error)) = &self.transaction.unread_error
            && *depth >= command.depth
        {
            return Err(Failure::Server(error.clone()).into());
        }
        self.transaction.unsent_commit = None;
        let sql = match command.depth {
            1 if self.transaction.may_have_committed => format!("{CHECK_MARK};{COMMIT}"),
            1 => COMMIT.into(),
            _ => command.sql(),
        };
        self.client.protocol.query(Purpose::Commit, &sql);
        self.transaction.depth = command.depth - 1;
        if command.owns_loan && command.depth == 1 {
            self.send_reset();
        }
        let committed = self.read_command(Purpose::Commit).await;
        if committed.is_err() && self.cleanliness != Cleanliness::ResetSent {
            // The SQL layer now rolls back whatever is still open.
            self.transaction.depth = command.depth;
        }
        committed
    }

    async fn rollback(&mut self, command: Command) -> Result<(), Error> {
        if self.transaction.deferred_rollback.is_some() {
            // The return of the loan stops the abandoned statement, which is quicker than waiting.
            if command.owns_loan && command.depth == 1 && !self.transaction.may_have_committed {
                return Ok(());
            }
            self.drain().await?;
            self.transaction.status.check()?;
            self.send_deferred_rollback();
        }
        if !self
            .client
            .protocol
            .pending()
            .any(|it| it == Purpose::Rollback)
        {
            return Ok(());
        }
        self.read_command(Purpose::Rollback).await
    }

    /// Queues the rollback that is waiting, if any. The transaction's state must be known.
    pub(super) fn send_deferred_rollback(&mut self) {
        let state = &mut self.transaction;
        // If there are two, the commit is the outer one.
        if let Some(command) = state
            .unsent_commit
            .take()
            .or(state.deferred_rollback.take())
        {
            self.send_rollback(command);
        }
    }

    fn send_rollback(&mut self, command: Command) {
        let (state, protocol) = (&mut self.transaction, &mut self.client.protocol);
        if command.depth > state.depth {
            return;
        }
        state.depth = command.depth - 1;
        (state.unread_error).take_if(|(depth, _)| *depth >= command.depth);
        if state.status != Status::Open || self.is_broken {
            return;
        }
        if command.depth > 1 {
            return protocol.query(Purpose::Rollback, &command.sql());
        }
        if state.may_have_committed {
            protocol.query(Purpose::CheckTransaction, CHECK_MARK);
        }
        protocol.query(Purpose::Rollback, ROLLBACK);
        if command.owns_loan {
            self.send_reset();
        }
    }

    /// Reads up to the end of the reply to the command that was sent for `purpose`.
    async fn read_command(&mut self, purpose: Purpose) -> Result<(), Error> {
        let mut first_error = None;
        loop {
            let (answered, event) = self.next_event().await?;
            let is_done = answered == purpose && event.is_last();
            if let Event::Failed(error) = event {
                first_error.get_or_insert(error);
            }
            match first_error {
                _ if !is_done => {}
                None => return Ok(()),
                Some(error) if error.code == NO_SUCH_SAVEPOINT => return Status::Idle.check(),
                Some(error) => return Err(self.fail_call(error).await),
            }
        }
    }

    /// After an error, finds out whether the transaction is still open, and if not, how it ended.
    pub(super) async fn investigate_error(&mut self) -> Result<(), Failure> {
        let state = &self.transaction;
        let is_ambiguous = state.depth > 0 && state.saw_rollback_error && state.may_have_committed;
        self.drain().await?;
        // A deadlock in a procedure is common, and can be retried if the procedure did not commit.
        if is_ambiguous && self.transaction.status == Status::Idle {
            self.client
                .protocol
                .query(Purpose::Other, COMMITTING_STATEMENTS);
            if let (_, Event::Completed(_)) = self.next_event().await? {
                self.transaction.status = Status::RolledBack;
            }
            self.drain().await?;
        }
        Ok(())
    }
}
