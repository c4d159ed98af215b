//! Cleaning a session between borrowers, and closing it.
//!
//! `COM_RESET_CONNECTION` clears transactions, locks, temporary tables, variables and prepared
//! statements. It leaves the role and the default database as the borrower had them, so further
//! statements restore those. No loan can skip the role, since even a `SELECT` may call a function
//! that changes it.
//!
//! The server runs each command whether or not the one before it failed. So the next borrower's
//! request is never sent until every reply to the reset has been read.

use std::time::{Duration, Instant};

use pool_core::Returned;

use super::transaction::ROLLBACK;
use super::{Cleanliness, Session};
use crate::client::Purpose;
use crate::dial::Runaway;
use crate::error::Failure;

/// How long an abandoned statement may go on. If it ends by then, the connection is kept.
const GRACE: Duration = Duration::from_millis(40);

/// How often a busy connection asks whether the server's `read_only` has changed.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

impl Session {
    /// Whether the session must not be lent. This does not wait.
    pub fn is_broken(&self) -> bool {
        self.is_retired() || self.client.is_closed()
    }

    pub fn on_return(&mut self) -> Returned {
        let needs_reset = (self.pool.settings.reset && self.cleanliness != Cleanliness::Clean)
            || !self.client.protocol.is_idle()
            || self.transaction.may_be_open();
        match needs_reset {
            _ if self.is_retired() => Returned::Broken,
            true => Returned::NeedsReset,
            false => {
                self.transaction.forget();
                Returned::Clean
            }
        }
    }

    pub async fn validate(&mut self) -> Result<(), Failure> {
        self.send_probe(false);
        self.drain().await
    }

    /// Ends the statement and the transaction that the borrower left, and nothing else.
    pub async fn abort_work(&mut self) -> Result<(), Failure> {
        self.outwait_abandoned().await?;
        self.drain().await?;
        self.transaction.forget();
        if self.transaction.may_be_open() {
            self.client.protocol.query(Purpose::Rollback, ROLLBACK);
        }
        self.drain().await
    }

    /// Makes the session ready for the next borrower.
    pub async fn reset(&mut self) -> Result<(), Failure> {
        if !self.pool.settings.reset {
            return self.abort_work().await;
        }
        self.outwait_abandoned().await?;
        self.send_reset();
        self.drain().await?;
        self.cleanliness = Cleanliness::Clean;
        Ok(())
    }

    /// Closes the connection. Returns the server's session if that is still running a statement.
    pub async fn close(mut self) -> Option<Runaway> {
        if self.has_stoppable_statement() && !self.is_broken {
            let (address, id) = (self.address, self.server.connection_id);
            return (self.server.instance).map(|instance| Runaway {
                address,
                instance,
                id,
            });
        }
        let is_commit = |purpose| matches!(purpose, Purpose::Commit | Purpose::Statement);
        while !self.is_broken && self.client.protocol.pending().any(is_commit) {
            let _ = self.next_event().await;
        }
        self.client.quit();
        None
    }

    /// Applies the pool's settings to a new session. If the pool resets, this is a whole reset, so
    /// a server that cannot do one is found now.
    pub async fn initialize(&mut self) -> Result<(), Failure> {
        if self.pool.settings.reset {
            self.cleanliness = Cleanliness::Used;
            return self.reset().await;
        }
        self.client
            .protocol
            .query(Purpose::Required, &self.baseline.settings);
        self.drain().await
    }

    /// Queues the reset, unless the pool does not reset or it is queued already.
    pub(super) fn send_reset(&mut self) {
        if !self.pool.settings.reset || self.cleanliness != Cleanliness::Used {
            return;
        }
        self.cleanliness = Cleanliness::ResetSent;
        self.transaction.forget();
        self.statements.on_reset();

        let (protocol, baseline) = (&mut self.client.protocol, &self.baseline);
        protocol.reset(Purpose::Required);
        protocol.query(Purpose::Required, &baseline.settings);
        // The database comes after the role, which may be what gives access to it.
        if (std::mem::take(&mut self.may_have_changed_database) || baseline.must_use_database)
            && let Some(sql) = &baseline.use_database
        {
            protocol.query(Purpose::Required, sql);
        }
        if baseline.must_probe || Instant::now() >= self.next_probe {
            self.send_probe(true);
        }
        if self.statements.needs_latest_id() && self.client.protocol.pipelines {
            self.client.protocol.prepare(Purpose::LearnId, "DO 0");
        }
    }

    fn send_probe(&mut self, after_reset: bool) {
        self.next_probe = Instant::now() + PROBE_INTERVAL;
        let purpose = Purpose::Probe { after_reset };
        self.client.protocol.query(purpose, super::baseline::PROBE);
    }

    pub(super) fn check_probe(&self, after_reset: bool) -> Result<(), Failure> {
        let (found, expected) = (self.client.protocol.row()?, &self.baseline.probe);
        if found.as_ref(0) != expected.as_ref(0) {
            self.pool.hosts.fail_over(&self.address, self.generation);
            return Err(Failure::ReadOnlyChanged);
        }
        if after_reset && found.as_ref(1) != expected.as_ref(1) {
            return Err(Failure::NotRestored);
        }
        Ok(())
    }

    fn is_retired(&self) -> bool {
        self.is_broken || self.generation != self.pool.hosts.generation()
    }

    /// A `COMMIT` is never stopped, as that would leave its outcome in doubt.
    fn has_stoppable_statement(&self) -> bool {
        self.is_running_statement() && !self.outline.is_commit
    }

    async fn outwait_abandoned(&mut self) -> Result<(), Failure> {
        if !self.has_stoppable_statement() {
            return Ok(());
        }
        let finish = async {
            while self.is_running_statement() {
                self.next_event().await?;
            }
            Ok(())
        };
        (tokio::time::timeout(GRACE, finish).await).unwrap_or(Err(Failure::Abandoned))
    }
}
