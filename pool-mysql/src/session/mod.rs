//! One session, as its borrower drives it.

mod baseline;
mod line;
mod upkeep;
mod wire;

pub(crate) use baseline::{LIMITS, Login, SessionSettings, limits};

use std::sync::Arc;

use mysql_async::prelude::FromRow;
use mysql_async::{Conn, Params, Statement};
use pool_sql::Status;
use tokio::sync::oneshot;

use crate::dial::{Host, ServerSession};
use crate::{Error, Outcome};
use baseline::Baseline;
use line::{Line, Urgency};
use wire::{Step, Wire};

/// Whatever `completion_type` says.
pub(crate) const COMMIT: &str = "COMMIT AND NO CHAIN NO RELEASE";
pub(crate) const ROLLBACK: &str = "ROLLBACK AND NO CHAIN NO RELEASE";

pub(crate) struct Session {
    pub host: Arc<Host>,
    line: Line,
    baseline: Baseline,
    on_server: Option<ServerSession>,
    /// Its receiver lives as long as the runtime that serves the socket.
    runtime: oneshot::Sender<()>,
    /// The host's alarms when this was last known to be sound.
    alarms_seen: u64,
    /// Whether it is to be closed when it comes back.
    retired: bool,
    /// Whether anything ran since the last clean-up, a user's `setup` included.
    used: bool,
    /// Whether the borrower had the driver's connection since replies were last proved in step.
    exposed: bool,
    /// A dropped transaction's rollback, which waits for the line.
    undo: Option<String>,
    /// How often the default database may have changed since the statement cache was empty.
    moves: u64,
}

/// On whose behalf a statement runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Loan,
    Transaction,
}

impl Session {
    pub fn new(conn: Conn, login: Login, host: Arc<Host>, alarms_seen: u64) -> Self {
        let (runtime, dropped) = oneshot::channel();
        tokio::spawn(dropped);
        Self {
            on_server: login.instance.map(|instance| ServerSession {
                host: Arc::clone(&host),
                instance,
                id: conn.id(),
            }),
            host,
            line: Line::Idle(Wire::new(conn)),
            baseline: login.baseline,
            runtime,
            alarms_seen,
            retired: false,
            used: false,
            exposed: false,
            undo: None,
            moves: 0,
        }
    }

    /// Finishes what earlier calls left undone. Every call begins here.
    pub async fn enter(&mut self, scope: Scope) -> Result<(), Error> {
        self.line.finish().await;
        if self.exposed {
            self.take_back().await?;
        }
        if let Some(undo) = self.undo.take() {
            self.roll_back(undo).await?;
        }
        self.line.idle()?;
        match scope {
            Scope::Loan => Ok(()),
            Scope::Transaction => Ok(self.status().check()?),
        }
    }

    pub fn status(&self) -> Status {
        match &self.line {
            Line::Idle(wire) if !self.exposed && self.undo.is_none() => wire.transaction,
            _ => Status::Unknown,
        }
    }

    pub async fn ping(&mut self) -> Result<(), Error> {
        self.step(Urgency::Stop, Wire::ping).await
    }

    pub async fn prepare(&mut self, sql: &str) -> Result<Statement, Error> {
        // A statement keeps the database that it was prepared in, and the driver's cache goes by
        // the text alone.
        let text = match self.moves {
            0 => sql.to_owned(),
            moves => format!("/* {moves} */ {sql}"),
        };
        let statement = self.step(Urgency::Stop, |wire| wire.prepare(text)).await?;
        if statement.num_columns() == 0 && statement.num_params() == 0 {
            self.moves += u64::from(mentions_use(sql));
        }
        Ok(statement)
    }

    pub async fn execute<T: FromRow + Send + 'static>(
        &mut self,
        sql: &str,
        statement: Statement,
        params: Params,
    ) -> Result<Outcome<T>, Error> {
        (self.step(urgency(sql), |wire| wire.execute(statement, params))).await
    }

    pub async fn batch(&mut self, sql: &str) -> Result<(), Error> {
        self.moves += u64::from(mentions_use(sql));
        (self.step(urgency(sql), |wire| wire.batch(sql.to_owned()))).await
    }

    pub async fn begin(&mut self, sql: &str) -> Result<(), Error> {
        self.enter(Scope::Loan).await?;
        // The server would commit the open one without a word.
        if self.in_transaction() {
            return Err(Error::already_in_transaction());
        }
        // This stands only if the caller leaves before there is a transaction to drop.
        self.undo = Some(ROLLBACK.into());
        let begun = self.batch(sql).await;
        self.undo = None;
        begun
    }

    pub async fn roll_back(&mut self, sql: String) -> Result<(), Error> {
        self.step(Urgency::Await, |wire| wire.undo(sql)).await
    }

    /// Rolls back from a destructor: at once if the line is free, so that locks do not linger.
    pub fn undo(&mut self, sql: String) {
        match &self.line {
            Line::Idle(wire) if wire.transaction != Status::Open => {}
            Line::Idle(_) if self.undo.is_none() => self.line.start(|wire| wire.undo(sql)),
            _ => self.undo = Some(sql),
        }
    }

    pub async fn expose(&mut self, scope: Scope) -> Result<&mut Conn, Error> {
        // A probe between two uses of the driver would wipe its `last_insert_id`.
        if !(self.exposed && self.undo.is_none() && self.line.idle().is_ok()) {
            self.enter(scope).await?;
        }
        (self.used, self.exposed) = (true, true);
        self.moves += 1;
        self.conn()
    }

    pub fn conn(&mut self) -> Result<&mut Conn, Error> {
        Ok(&mut self.line.idle()?.conn)
    }

    /// Whether a transaction is known to be open, with no rollback on its way.
    pub fn in_transaction(&self) -> bool {
        match &self.line {
            Line::Idle(wire) if self.exposed => wire.server_says_open() == Some(true),
            Line::Idle(wire) => wire.transaction == Status::Open && self.undo.is_none(),
            _ => false,
        }
    }

    /// Learns where the borrower left the driver's connection.
    async fn take_back(&mut self) -> Result<(), Error> {
        let wire = self.line.idle()?;
        baseline::prove_in_step(&mut wire.conn).await?;
        wire.follow_transaction(None).await;
        self.exposed = false;
        Ok(())
    }

    async fn step<T: 'static, F>(
        &mut self,
        urgency: Urgency,
        step: impl FnOnce(Wire) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Step<T>> + Send + 'static,
    {
        self.used = true;
        let result = self.line.drive(urgency, step).await;
        // Either is seldom news of this connection alone.
        if (result.as_ref()).is_err_and(|error| error.is_disconnect() || error.is_demotion()) {
            self.retired = true;
            self.host.raise_alarm(self.alarms_seen);
        }
        result
    }
}

fn words(sql: &str) -> impl Iterator<Item = &str> {
    let pieces = sql.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    pieces.filter(|word| !word.is_empty())
}

/// A false alarm costs a statement that is prepared again.
fn mentions_use(sql: &str) -> bool {
    words(sql).any(|word| word.eq_ignore_ascii_case("use"))
}

fn urgency(sql: &str) -> Urgency {
    match words(sql).next() {
        Some(verb) if verb.eq_ignore_ascii_case("commit") => Urgency::Await,
        _ => Urgency::Stop,
    }
}
