//! One session, as its pool tends it.

use std::time::Duration;

use mysql_async::{QueryResult, TextProtocol, TxOpts};
use pool_core::Returned;
use pool_sql::Status;

use super::line::{Line, Urgency};
use super::{ROLLBACK, Scope, Session};
use crate::Error;
use crate::dial::ServerSession;
use crate::error::Fault;

/// How long an abandoned query may run on. One that ends by then saves a reconnect.
const GRACE: Duration = Duration::from_millis(40);

impl Session {
    pub fn is_trusted(&self) -> bool {
        self.alarms_seen == self.host.alarms() && !self.runtime.is_closed()
    }

    pub fn judge(&mut self, resets: bool) -> Returned {
        let is_busy = matches!(self.line, Line::Busy(..));
        if self.retired || (!is_busy && self.line.idle().is_err()) {
            return Returned::Broken;
        }
        let is_dirty = resets || is_busy || self.exposed || self.undo.is_some();
        if (self.used && is_dirty) || self.in_transaction() {
            return Returned::NeedsReset;
        }
        self.used = false;
        Returned::Clean
    }

    pub async fn validate(&mut self) -> Result<(), Error> {
        let alarms = self.host.alarms();
        self.enter(Scope::Loan).await?;
        let checked = self.baseline.probe(&mut self.line.idle()?.conn, "").await;
        self.vouch(alarms, checked.map(drop))
    }

    /// Ends what the borrower left running or open and, if the pool `resets`, all else.
    pub async fn clean(&mut self, resets: bool) -> Result<(), Error> {
        let alarms = self.host.alarms();
        self.outwait_abandoned().await?;
        let wire = self.line.idle()?;
        let may_be_open = wire.server_says_open() != Some(false);
        let cleaned = if resets {
            self.baseline.restore(&mut wire.conn).await
        } else {
            let rollback = format!("{ROLLBACK};");
            (self.baseline.probe(&mut wire.conn, &rollback).await).map(drop)
        };
        if cleaned.is_ok() && self.exposed && may_be_open {
            // If one of the driver's transactions was forgotten, the driver still counts it as
            // open. Asking for another is the only way to tell.
            let transaction = wire.conn.start_transaction(TxOpts::new()).await?;
            transaction.rollback().await?;
        }
        wire.transaction = Status::Idle;
        self.vouch(alarms, cleaned)?;
        (self.used, self.exposed, self.undo) = (false, false, None);
        if resets {
            self.moves = 0;
        }
        Ok(())
    }

    /// Closes the connection. Gives the server's session if that may still be running a query.
    pub async fn close(mut self) -> Option<ServerSession> {
        if self.exposed && self.line.idle().is_ok_and(|wire| !wire.has_unread_rows()) {
            let _ = tokio::time::timeout(GRACE, self.take_back()).await;
        }
        let may_be_running = match self.line {
            Line::Idle(wire) if self.exposed => {
                wire.sever();
                true
            }
            Line::Idle(wire) => {
                let _ = wire.conn.disconnect().await;
                false
            }
            Line::Busy(rest, Urgency::Await) => {
                let _ = rest.await.conn.disconnect().await;
                false
            }
            Line::Busy(_, Urgency::Stop) => true,
            Line::Gone => false,
        };
        self.on_server.filter(|_| may_be_running)
    }

    async fn outwait_abandoned(&mut self) -> Result<(), Error> {
        let overdue = |_| Error::from(Fault::Abandoned);
        if let Line::Busy(_, Urgency::Stop) = self.line {
            (tokio::time::timeout(GRACE, self.line.finish()).await).map_err(overdue)?;
        }
        self.line.finish().await;
        let wire = self.line.idle()?;
        if self.exposed && wire.has_unread_rows() {
            let rest = QueryResult::<TextProtocol>::new(&mut wire.conn).drop_result();
            tokio::time::timeout(GRACE, rest).await.map_err(overdue)??;
        }
        Ok(())
    }

    /// Takes the outcome of a probe that began when the host had had this many `alarms`.
    fn vouch(&mut self, alarms: u64, outcome: Result<(), Error>) -> Result<(), Error> {
        match &outcome {
            Ok(()) => self.alarms_seen = alarms,
            Err(error) if error.is_demotion() => self.host.raise_alarm(self.alarms_seen),
            Err(_) => {}
        }
        outcome
    }
}
