//! One session on the server: what has been sent on it, and what the replies say about its state.
//!
//! Every reply passes through [`Session::next_event`], which keeps that state, whether or not the
//! caller who made the request is still there. So a call may be dropped at any point. The next one
//! starts with [`Session::settle`], which reads what is left.
//!
//! | file | job |
//! | --- | --- |
//! | `call` | runs the borrower's SQL |
//! | `statements` | caches prepared statements, and predicts their ids |
//! | `transaction` | begins and ends transactions, and notices when the server ends one |
//! | `baseline` | finds out at login what state every borrower should find |
//! | `reset` | restores that state between borrowers |

mod baseline;
mod call;
mod reset;
mod statements;
mod transaction;

pub(crate) use baseline::{Baseline, ServerInfo, SessionSettings};
pub(crate) use call::Cursor;
pub(crate) use statements::ParameterCounts;

use std::sync::Arc;
use std::time::Instant;

use pool_core::adapter::ServerLimits;
use pool_net::Address;
use pool_sql::Error;

use crate::client::{Client, Purpose};
use crate::dial::Dialer;
use crate::error::Failure;
use crate::protocol::{Event, ProtocolError, ServerError};
use crate::sql::Outline;
use statements::Statements;
use transaction::TransactionState;

pub(crate) struct Session {
    client: Client,
    pool: Arc<Dialer>,
    address: Address,
    /// The pool's count of failovers when the connect began.
    generation: u64,
    server: ServerInfo,
    baseline: Baseline,
    statements: Statements,
    transaction: TransactionState,
    /// What the borrower's latest SQL may do.
    outline: Outline,
    /// How many calls have been started. A [`Cursor`] is valid only until the next one.
    calls: u64,
    cleanliness: Cleanliness,
    /// Whether anything but a plain prepared statement has run since the last reset. Those cannot
    /// change the default database, not even through a function or a trigger.
    may_have_changed_database: bool,
    /// When a reset is next to ask whether the server has become read-only.
    next_probe: Instant,
    /// Whether no more requests can be sent.
    is_broken: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cleanliness {
    /// Nothing has run since the last reset was confirmed.
    Clean,
    Used,
    /// The reset has been sent behind the borrower's last request, and is not yet confirmed.
    ResetSent,
}

impl Session {
    /// Takes over a connection that has just logged in. Call [`initialize`](Self::initialize) next.
    pub fn new(
        client: Client,
        pool: Arc<Dialer>,
        address: Address,
        generation: u64,
        server: ServerInfo,
        baseline: Baseline,
    ) -> Self {
        Self {
            statements: Statements::new(server.knows_last_prepared, pool.config.statement_cache),
            transaction: TransactionState::new(),
            outline: Outline::default(),
            calls: 0,
            cleanliness: Cleanliness::Clean,
            may_have_changed_database: false,
            next_probe: Instant::now(),
            is_broken: false,
            client,
            pool,
            address,
            generation,
            server,
            baseline,
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn limits_at_login(&self) -> ServerLimits {
        self.server.limits
    }

    /// Finishes what earlier calls left undone. Every call starts with this.
    async fn settle(&mut self) -> Result<(), Error> {
        let settled = async {
            self.drain().await?;
            self.send_deferred_rollback();
            self.drain().await
        };
        (settled.await).map_err(|failure| Error::from(failure).with_never_ran(true))
    }

    /// Reads every outstanding reply, and then makes sure that the transaction's state is known.
    async fn drain(&mut self) -> Result<(), Failure> {
        if self.is_broken {
            return Err(Failure::Broken);
        }
        loop {
            while !self.client.protocol.is_idle() {
                if let (Purpose::Statement, Event::Failed(error)) = self.next_event().await? {
                    self.transaction.on_unread_error(error, self.outline);
                }
            }
            if !self.transaction.is_uncertain() {
                return Ok(());
            }
            // An error does not say whether a transaction is open, but the reply to a ping does.
            self.client.protocol.ping(Purpose::Required);
        }
    }

    /// Waits for the next event, and updates the session's state from it.
    async fn next_event(&mut self) -> Result<(Purpose, Event), Failure> {
        let event = self.client.next_event().await;
        let event = event.and_then(|(purpose, event)| {
            self.observe(purpose, &event)?;
            Ok((purpose, event))
        });
        self.is_broken |= event.is_err();
        event
    }

    fn observe(&mut self, purpose: Purpose, event: &Event) -> Result<(), Failure> {
        match (purpose, event) {
            (Purpose::Probe { after_reset }, Event::Row) => self.check_probe(after_reset)?,
            (_, Event::Row) => {}
            (Purpose::LearnId, Event::Prepared(statement)) => {
                self.statements.on_latest_id(statement.id);
            }
            (_, Event::Prepared(statement)) => self.statements.on_prepared(*statement),
            (_, Event::Completed(completion)) => self.transaction.on_status(completion.status),
            (_, Event::Failed(error)) => self.observe_error(purpose, error)?,
        }
        Ok(())
    }

    fn observe_error(&mut self, purpose: Purpose, error: &ServerError) -> Result<(), Failure> {
        if error.is_server_read_only() {
            self.pool.hosts.fail_over(&self.address, self.generation);
        }
        let must_succeed = matches!(
            purpose,
            Purpose::Required | Purpose::Probe { .. } | Purpose::Rollback
        );
        if must_succeed || error.ends_session() {
            return Err(ProtocolError::Server(error.clone()).into());
        }
        self.transaction.on_error(purpose, error, self.outline);
        Ok(())
    }

    /// Whether the server is still working on a request of the borrower's.
    fn is_running_statement(&self) -> bool {
        (self.client.protocol.pending())
            .any(|purpose| matches!(purpose, Purpose::Prepare | Purpose::Statement))
    }
}
