//! From the server to the driver.

use std::mem::{replace, take};

use bytes::{Buf, BytesMut};
use tokio_postgres::types::Type;

use super::flight::{Flight, Recipient, Task};
use super::wire::{HEADER, Message, NO_COPY_DATA, backend, column_types, put, put_error, text};
use super::{CloseCause, Tap};
use crate::reset::AUDIT_NOTICE;
use crate::sql::Purpose;

/// What the driver is told in place of the `ROLLBACK` that answers a failed transaction's commit.
const NOT_COMMITTED: &str = "the transaction had failed, so it was rolled back and not committed";

impl Tap {
    /// Takes the whole messages at the start of what the socket gave.
    pub fn receive(&mut self, bytes: &mut BytesMut) {
        let mut rest = &bytes[..];
        while self.session.close_cause.is_none() {
            rest = self.pass_rows(rest);
            match Message::first(rest) {
                Ok(Some(message)) => {
                    self.route(message);
                    self.pop_finished();
                    rest = &rest[message.0.len()..];
                }
                Ok(None) => break,
                Err(_) => self.close(CloseCause::ProtocolViolation),
            }
        }
        bytes.advance(bytes.len() - rest.len());
        self.advance();
    }

    /// Passes on a run of rows in one piece, and gives what follows it.
    #[inline]
    fn pass_rows<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        if !matches!(self.in_flight.front(), Some(Flight::Request(it)) if it.rows_to_withhold == 0)
            || !self.withheld.is_empty()
        {
            return bytes;
        }
        let rows = Message::all(bytes).take_while(|it| it.tag() == backend::DATA_ROW_TAG);
        let (rows, rest) = bytes.split_at(rows.map(|it| it.0.len()).sum());
        self.to_driver.extend_from_slice(rows);
        rest
    }

    /// Removes the flights at the front that wait for nothing more from the server.
    #[inline]
    pub(super) fn pop_finished(&mut self) {
        while !self.is_skipping && self.session.close_cause.is_none() {
            match (self.in_flight.front(), self.in_flight.get(1)) {
                (Some(Flight::Answer), _) => {
                    put(&mut self.to_driver, backend::READY_FOR_QUERY_TAG, &[b"I"]);
                    self.has_answered = true;
                }
                (
                    Some(Flight::Own {
                        task,
                        replies_left: 0,
                    }),
                    _,
                ) => {
                    self.fences -= usize::from(task.is_fence());
                    if *task == (Task::Begin { is_deferred: true }) {
                        self.session.in_transaction = true;
                        self.loan.deferred_begins_run += 1;
                    }
                }
                // Otherwise a request stays until its ReadyForQuery, as its commit may yet fail.
                (Some(Flight::Request(request)), Some(Flight::Answer | Flight::Own { .. }))
                    if request.replies_left == 0 => {}
                _ => return,
            }
            self.in_flight.pop_front();
        }
    }

    #[inline]
    fn route(&mut self, message: Message<'_>) {
        let tag = message.tag();
        if let backend::ERROR_RESPONSE_TAG
        | backend::COMMAND_COMPLETE_TAG
        | backend::COPY_OUT_RESPONSE_TAG = tag
            && matches!(self.in_flight.front(), Some(Flight::Request(it)) if it.owes_sync)
        {
            self.end_copy(b"");
        }
        match (tag, self.in_flight.front_mut()) {
            (backend::NOTICE_RESPONSE_TAG, Some(Flight::Own { .. }))
                if message.field(b'M') == AUDIT_NOTICE.as_bytes() =>
            {
                self.audit.has_found = true;
            }
            (backend::NOTICE_RESPONSE_TAG | backend::NOTIFICATION_RESPONSE_TAG, _) => {
                self.pass(message);
            }
            (backend::PARAMETER_STATUS_TAG, _) => self.note_setting(message),
            (backend::ERROR_RESPONSE_TAG, _) => self.note_error(message),
            (backend::READY_FOR_QUERY_TAG, _) => self.note_ready(message),
            (_, Some(Flight::Request(_))) => self.note_reply(message),
            (backend::DATA_ROW_TAG, Some(&mut Flight::Own { task, .. })) => {
                self.note_own_row(task, message);
            }
            (_, Some(Flight::Own { task, replies_left })) if tag == task.counted_reply() => {
                *replies_left = replies_left.saturating_sub(1);
            }
            (_, Some(_)) => {}
            (_, None) => self.pass(message),
        }
    }

    #[inline]
    fn pass(&mut self, message: Message<'_>) {
        self.to_driver.extend_from_slice(message.0);
    }

    fn note_own_row(&mut self, task: Task, row: Message<'_>) {
        match task {
            Task::Inspect { .. } => {
                (row.columns())
                    .for_each(|value| self.identity.note_answer(value.unwrap_or_default()));
            }
            Task::Scope if !self.resets && !self.is_transaction_pooled => {
                let mut texts = (row.columns())
                    .map(|value| value.map(|it| String::from_utf8_lossy(it).into_owned()));
                while let (Some(Some(name)), Some(old_value), _) =
                    (texts.next(), texts.next(), texts.next())
                {
                    self.replaced_values.push((name, old_value));
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn note_reply(&mut self, message: Message<'_>) {
        let Some(Flight::Request(request)) = self.in_flight.front_mut() else {
            return;
        };
        let mut withhold = !self.withheld.is_empty();
        match message.tag() {
            backend::PARSE_COMPLETE_TAG if take(&mut request.hides_parse) => return,
            backend::PARSE_COMPLETE_TAG => {
                self.session.statements += usize::from(request.names_statement);
                self.identity.changes_at_parse = self.identity.changes;
            }
            backend::BIND_COMPLETE_TAG => request.is_bound = true,
            backend::DATA_ROW_TAG if !self.withholds_error => {
                withhold = request.rows_to_withhold > 0;
                match withhold {
                    true => request.rows_to_withhold -= 1,
                    false => self.to_driver.extend_from_slice(&self.withheld.split()),
                }
            }
            // The driver has no way to give data to a simple query.
            backend::COPY_IN_RESPONSE_TAG if request.is_simple => {
                self.to_server.extend_from_slice(NO_COPY_DATA);
            }
            // The driver reports a COPY's success at its end, but its commit may yet fail.
            backend::COPY_DONE_TAG => withhold |= !request.is_simple,
            backend::COMMAND_COMPLETE_TAG => {
                let is_first = !replace(&mut request.has_completed_one, true);
                match text(message.body()).0 {
                    b"ROLLBACK" if is_first && request.purpose == Purpose::CommitsFirst => {
                        (request.has_failed, self.withholds_error) = (true, true);
                        return put_error(&mut self.withheld, "25P02", NOT_COMMITTED);
                    }
                    b"SET" => request.has_set = true,
                    b"PREPARE" => self.session.has_foreign_statements |= self.resets,
                    b"DEALLOCATE" | b"DEALLOCATE ALL" | b"DISCARD ALL" => {
                        self.session.has_foreign_statements = true
                    }
                    tag => withhold |= tag.starts_with(b"COPY ") && !request.is_simple,
                }
            }
            _ => {}
        }
        if ends_reply(message.tag()) {
            request.replies_left = request.replies_left.saturating_sub(1);
        }
        let out = if withhold {
            &mut self.withheld
        } else {
            &mut self.to_driver
        };
        let body = out.len() + HEADER;
        out.extend_from_slice(message.0);
        if message.tag() == backend::ROW_DESCRIPTION_TAG
            && request.runs
            && let Some(known) = &request.known_types
        {
            for id in column_types(&mut out[body..]) {
                let oid = u32::from_be_bytes(*id);
                if Type::from_oid(oid).is_none() && !known.contains(&oid) {
                    *id = Type::UNKNOWN.oid().to_be_bytes();
                    self.migrations.expire_statements();
                }
            }
        }
    }

    fn note_ready(&mut self, message: Message<'_>) {
        let in_transaction = message.body() != b"I";
        self.is_logged_in = true;
        let has_skipped = take(&mut self.is_skipping);
        let recipient = loop {
            match self.in_flight.pop_front() {
                Some(Flight::Ready(recipient)) => break Some(recipient),
                Some(Flight::Request(_)) => {}
                Some(Flight::Own { task, .. }) if has_skipped && !task.is_fence() => {}
                // The rest of a chain gets the error that made the server skip it.
                Some(Flight::Answer) if has_skipped => {
                    self.to_driver.extend_from_slice(&self.withheld);
                    self.pass(message);
                }
                Some(_) => return self.close(CloseCause::ProtocolViolation),
                None => break None,
            }
        };
        if recipient == Some(Recipient::Nobody) {
            return;
        }
        self.session.in_transaction = in_transaction && !self.is_read_open;
        let has_requests = || {
            self.in_flight
                .iter()
                .any(|it| matches!(it, Flight::Request(_)))
        };
        if self.migration.is_some() && !in_transaction && !has_requests() {
            self.migration = None;
        }
        if self.in_flight.iter().all(|it| matches!(it, Flight::Answer)) {
            self.will_be_in_transaction = Some(in_transaction);
        }
        match recipient {
            Some(Recipient::Driver(inspection)) => {
                self.identity.finish(inspection);
                if self.is_transaction_pooled && !in_transaction {
                    self.identity.restart();
                }
                self.release();
                self.pass(message);
            }
            Some(Recipient::Postponed | Recipient::Tap | Recipient::Nobody) => {}
            None => self.pass(message),
        }
    }

    fn note_error(&mut self, error: Message<'_>) {
        let (code, words) = (error.field(b'C'), error.field(b'M'));
        let is_fatal = matches!(error.field(b'V'), b"FATAL" | b"PANIC");
        self.is_skipping = true;
        // A write in a read is refused by our own choice, and says nothing about the server.
        self.session.refused_write |= code == b"25006" && !self.is_read_open;
        self.session.had_conflict |= matches!(code, b"40001" | b"40P01");
        self.session.cancelled = code == b"57014" && words.ends_with(b"user request");
        let reset_failed = || CloseCause::ResetFailed(String::from_utf8_lossy(words).into());
        let (close_cause, ran_nothing) = match self.in_flight.front_mut() {
            Some(Flight::Request(request)) => {
                request.has_failed = true;
                let ran_nothing = !request.is_simple && !request.is_bound;
                self.withhold_error(error);
                (is_fatal.then_some(CloseCause::Closed), ran_nothing)
            }
            Some(&mut Flight::Own { task, .. }) => match task {
                Task::Inspect { shares_transaction } => {
                    self.session.has_foreign_statements |= code == b"26000";
                    if shares_transaction {
                        self.withhold_error(error);
                    }
                    (is_fatal.then_some(CloseCause::Closed), false)
                }
                Task::Commit => {
                    self.withhold_error(error);
                    (is_fatal.then_some(CloseCause::Closed), false)
                }
                // The request before it failed on the way to its COMMIT, and is still open.
                Task::CleanUp if self.session.in_transaction && !is_fatal => (None, false),
                Task::CleanUp => (Some(reset_failed()), false),
                Task::Scope | Task::Begin { .. } if !is_fatal && code != b"26000" => {
                    self.pass(error);
                    (Some(CloseCause::Rejected), true)
                }
                Task::Probe | Task::Close => {
                    self.pass(error);
                    (Some(CloseCause::Closed), true)
                }
                _ => (Some(reset_failed()), true),
            },
            Some(Flight::Ready(Recipient::Driver(_) | Recipient::Postponed)) => {
                self.withhold_error(error);
                (is_fatal.then_some(CloseCause::Closed), false)
            }
            Some(Flight::Ready(Recipient::Tap | Recipient::Nobody) | Flight::Answer) | None => {
                self.pass(error);
                (Some(CloseCause::Closed), true)
            }
        };
        let Some(close_cause) = close_cause else {
            return;
        };
        // A pooler's own errors name no routine, and say nothing of how far the server got.
        if ran_nothing && !error.field(b'R').is_empty() {
            self.forget_runs();
        }
        self.close(close_cause);
    }

    /// Keeps a request's first error until its ReadyForQuery, so that whoever gets the error finds
    /// the status current.
    fn withhold_error(&mut self, error: Message<'_>) {
        if !replace(&mut self.withholds_error, true) {
            self.withheld.clear();
            self.withheld.extend_from_slice(error.0);
        }
    }

    fn note_setting(&mut self, message: Message<'_>) {
        self.pass(message);
        let (name, rest) = text(message.body());
        let value = text(rest).0;
        self.identity.note_setting(name, value);
        match name {
            b"client_encoding" => self.session.is_utf8 = matches!(value, b"UTF8" | b"UNICODE"),
            b"default_transaction_read_only" => {
                let is_own = matches!(self.in_flight.front(), Some(Flight::Request(it)) if it.has_set)
                    || (self.loan.scope.iter())
                        .any(|it| it.0.as_bytes().eq_ignore_ascii_case(name));
                self.session.made_read_only = value == b"on" && !is_own;
            }
            _ => {}
        }
    }
}

/// Whether a reply is the last to one message of the extended protocol.
fn ends_reply(tag: u8) -> bool {
    matches!(
        tag,
        backend::PARSE_COMPLETE_TAG
            | backend::BIND_COMPLETE_TAG
            | backend::CLOSE_COMPLETE_TAG
            | backend::ROW_DESCRIPTION_TAG
            | backend::NO_DATA_TAG
            | backend::COMMAND_COMPLETE_TAG
            | backend::EMPTY_QUERY_RESPONSE_TAG
            | backend::PORTAL_SUSPENDED_TAG
    )
}
