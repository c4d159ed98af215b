//! Running the borrower's SQL.
//!
//! A call on a pool is the last request of its loan, so the reset is sent right behind it. With a
//! predicted statement id, the `PREPARE`, the `EXECUTE` and the reset are then one write.

use mysql_common::row::Row;
use mysql_common::value::Value;
use pool_net::SMALL_WRITE;
use pool_sql::{Error, ErrorKind};

use super::statements::Prediction;
use super::{Cleanliness, Session};
use crate::client::Purpose;
use crate::error::Failure;
use crate::protocol::{Completion, Event, LAST_PREPARED, ServerError, Statement};
use crate::sql::Outline;

const UNKNOWN_STATEMENT: u16 = 1243;

/// A caller's place in the reply to its statement or script.
pub(crate) struct Cursor {
    call: u64,
    /// An event that has been read, and that [`Session::advance`] has not yet seen.
    unread: Option<Event>,
    /// The end of the latest result. Rows after the first result are skipped.
    completion: Option<Completion>,
    /// The number of rows in the first result so far.
    pub rows: u64,
}

impl Cursor {
    /// How many rows `sql`, which has ended, inserted, changed or deleted.
    pub fn rows_affected(&self, sql: &str) -> u64 {
        // The server sends no count with the rows of `RETURNING`.
        if self.rows > 0 && Outline::returns_changed_rows(sql) {
            return self.rows;
        }
        self.completion.map_or(0, |done| done.affected_rows)
    }

    pub fn last_insert_id(&self) -> Option<u64> {
        self.completion
            .map(|done| done.last_insert_id)
            .filter(|&id| id != 0)
    }
}

impl Session {
    /// Sends a script. If `ends_loan`, nothing more will be sent for this borrower.
    pub async fn start_script(
        &mut self,
        sql: &str,
        outline: Outline,
        ends_loan: bool,
    ) -> Result<Cursor, Error> {
        self.start_call(sql, outline).await?;
        self.may_have_changed_database = true;
        self.client.protocol.query(Purpose::Statement, sql);
        self.on_statement_sent(ends_loan);
        Ok(self.cursor(None))
    }

    /// Sends a statement with its values, and prepares it if need be.
    pub async fn start_statement(
        &mut self,
        sql: &str,
        outline: Outline,
        values: &[Value],
        ends_loan: bool,
    ) -> Result<Cursor, Error> {
        self.client.protocol.check_values(values)?;
        self.start_call(sql, outline).await?;
        if let Some(cached) = self.statements.get(sql) {
            return self.execute(cached, values, ends_loan).await;
        }
        // SQL that empties the cache must be in the cache by then, so it waits for its `PREPARE`.
        // So do large values: they would go unread while the `PREPARE` waits for a lock, and the
        // system would take the server for lost.
        let prediction = (self.statements.predict())
            .filter(|_| values.iter().map(Value::bin_len).sum::<u64>() <= SMALL_WRITE as u64)
            .filter(|_| self.client.protocol.pipelines && !self.outline.affects_parsing)
            .filter(|_| self.pool.parameter_counts.get(sql) == Some(values.len()));
        if let Some(evicted) = self.statements.on_prepare(sql) {
            self.client.protocol.close_statement(evicted);
        }
        self.client.protocol.prepare(Purpose::Prepare, sql);
        if let Some(prediction) = prediction {
            return self.execute_predicted(prediction, values, ends_loan).await;
        }
        let statement = self.read_prepared(false).await?;
        self.pool
            .parameter_counts
            .remember(sql, statement.parameters);
        self.execute(statement, values, ends_loan).await
    }

    /// Moves to the next row of the first result. Returns false when the whole reply has been read.
    pub async fn advance(&mut self, cursor: &mut Cursor) -> Result<bool, Error> {
        if cursor.call != self.calls {
            let text = "another call has used this connection, and dropped the rest of these rows";
            return Err(Error::new(ErrorKind::Refused, text));
        }
        loop {
            let event = match cursor.unread.take() {
                Some(event) => event,
                None => self.next_event().await?.1,
            };
            let is_last = event.is_last();
            match event {
                Event::Row if cursor.completion.is_none() => {
                    cursor.rows += 1;
                    return Ok(true);
                }
                Event::Completed(completion) => cursor.completion = Some(completion),
                Event::Failed(error) => return Err(self.fail_call(error).await),
                Event::Row | Event::Prepared(_) => {}
            }
            if is_last {
                return self.transaction.check_after(self.outline).map(|()| false);
            }
        }
    }

    /// Decodes the row that [`advance`](Self::advance) has moved to.
    pub fn row(&mut self) -> Result<Row, Error> {
        let row = self.client.protocol.row();
        self.is_broken |= row.is_err();
        Ok(row.map_err(Failure::from)?)
    }

    async fn start_call(&mut self, sql: &str, outline: Outline) -> Result<(), Error> {
        self.client.protocol.check_sql(sql)?;
        self.calls += 1;
        self.settle().await?;
        self.outline = outline;
        self.transaction.check_before(self.outline)?;
        self.cleanliness = Cleanliness::Used;
        Ok(())
    }

    /// Reads the reply to a `PREPARE`. If `is_executing`, an `EXECUTE` was sent behind it.
    async fn read_prepared(&mut self, is_executing: bool) -> Result<Statement, Error> {
        match self.next_event().await {
            Ok((_, Event::Prepared(statement))) => Ok(statement),
            Ok((_, Event::Failed(error))) => {
                // The `EXECUTE` fails too, and this leaves no statement running.
                if is_executing {
                    let _ = self.next_event().await;
                }
                Err(self.fail_call(error).await)
            }
            Ok(_) => unreachable!("a PREPARE is answered with a statement or an error"),
            Err(failure) if is_executing => Err(failure.into()),
            Err(failure) => Err(Error::from(failure).with_never_ran(true)),
        }
    }

    /// Executes the statement whose `PREPARE` has just been queued, in the same write.
    async fn execute_predicted(
        &mut self,
        prediction: Prediction,
        values: &[Value],
        ends_loan: bool,
    ) -> Result<Cursor, Error> {
        self.client
            .protocol
            .execute(Purpose::Statement, prediction.id, values);
        // After a wrong prediction the statement is needed again, so no reset may follow it.
        self.on_statement_sent(ends_loan && prediction.is_certain);
        let statement = self.read_prepared(true).await?;
        if usize::from(statement.parameters) != values.len() {
            self.is_broken = true;
            self.pool.parameter_counts.disable();
            return Err(Failure::ParametersChanged.into());
        }
        // A procedure can raise the same error after it has run, so the error alone proves nothing.
        let was_right = [LAST_PREPARED, statement.id].contains(&prediction.id);
        match self.next_event().await?.1 {
            Event::Failed(error) if error.code == UNKNOWN_STATEMENT && !was_right => {}
            first => return self.open_reply(first).await,
        }
        if prediction.is_certain {
            self.pool.parameter_counts.disable();
        }
        if self.cleanliness == Cleanliness::ResetSent {
            return Err(Error::from(Failure::Mispredicted).with_never_ran(true));
        }
        self.execute(statement, values, ends_loan).await
    }

    async fn execute(
        &mut self,
        statement: Statement,
        values: &[Value],
        ends_loan: bool,
    ) -> Result<Cursor, Error> {
        let (wanted, given) = (usize::from(statement.parameters), values.len());
        if wanted != given {
            let text = format!("the statement takes {wanted} parameters, but got {given}");
            return Err(Error::new(ErrorKind::Driver, text));
        }
        self.client
            .protocol
            .execute(Purpose::Statement, statement.id, values);
        self.on_statement_sent(ends_loan);
        let first = self.next_event().await?.1;
        self.open_reply(first).await
    }

    /// An error is returned at once, because a stream that is never polled would hide it.
    async fn open_reply(&mut self, first: Event) -> Result<Cursor, Error> {
        match first {
            Event::Failed(error) => Err(self.fail_call(error).await),
            first => Ok(self.cursor(Some(first))),
        }
    }

    fn on_statement_sent(&mut self, ends_loan: bool) {
        self.transaction.on_run(self.outline);
        self.statements.on_run(self.outline);
        self.may_have_changed_database |= self.outline.may_commit || self.outline.affects_parsing;
        if self.outline.affects_parsing {
            for statement in self.statements.clear() {
                self.client.protocol.close_statement(statement);
            }
        }
        if ends_loan {
            self.send_reset();
        }
    }

    fn cursor(&self, unread: Option<Event>) -> Cursor {
        Cursor {
            call: self.calls,
            unread,
            completion: None,
            rows: 0,
        }
    }

    /// Finds out what the server's `error` did to the transaction, and returns the error.
    pub(super) async fn fail_call(&mut self, error: ServerError) -> Error {
        if self.cleanliness != Cleanliness::ResetSent {
            // If this fails too, the connection is broken, and the next call says so.
            let _ = self.investigate_error().await;
        }
        let can_retry = error.is_conflict() && self.transaction.is_safe_to_repeat();
        Error::from(Failure::Server(error)).with_conflict(can_retry)
    }
}
