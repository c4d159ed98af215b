//! From the driver to the server.

use std::mem::take;

use bytes::Buf;
use postgres_protocol::message::frontend;

use super::flight::{Flight, Recipient, Request};
use super::wire::{Message, NO_COPY_DATA, frontend_tag as tag, put, put_error, text};
use super::{CloseCause, Marker, Tap};
use crate::sql::{Class, Outline, Purpose};

/// Why a scope behind a pooler cannot run some SQL.
pub(crate) const ENDS_SCOPE: &str = "behind a pooler, a scope's values end with each transaction, \
    so SQL may not begin or end one itself; use `begin` and `commit`";

/// Where the driver is in what it sends.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Writing {
    #[default]
    Between,
    Request,
    /// The driver's next message is a Sync that must not reach the server.
    NeedlessSync,
}

/// A named statement of the driver's.
pub(super) struct Statement {
    outline: Outline,
    sql_hash: u64,
    /// Behind a transaction pooler, the body of its Parse after the name.
    definition: Box<[u8]>,
}

impl Tap {
    /// Takes bytes that the driver wrote, split anywhere.
    pub fn send(&mut self, bytes: &[u8]) {
        if self.is_logged_in {
            self.unsent.extend_from_slice(bytes);
            self.advance();
        } else {
            self.to_server.extend_from_slice(bytes);
        }
    }

    /// Passes on the messages that need not wait.
    pub(super) fn advance(&mut self) {
        let mut unsent = take(&mut self.unsent);
        while self.session.close_cause.is_none() {
            let length = match Message::first(&unsent) {
                Ok(Some(message)) if self.admit(message) => message.0.len(),
                Ok(_) => break,
                Err(_) => return self.close(CloseCause::ProtocolViolation),
            };
            unsent.advance(length);
            self.pop_finished();
        }
        self.unsent = unsent;
    }

    /// Returns false if the message has to wait.
    fn admit(&mut self, message: Message<'_>) -> bool {
        match (self.writing, message.tag()) {
            (Writing::Request, _) => self.continue_request(message),
            (Writing::NeedlessSync, _) => self.writing = Writing::Between,
            (_, tag::COPY_DATA | tag::COPY_DONE | tag::COPY_FAIL) => self.copy(message),
            _ => return self.begin_request(message),
        }
        true
    }

    fn begin_request(&mut self, message: Message<'_>) -> bool {
        // A COPY that was sent as a plain statement would wait for its data for ever.
        self.end_copy(NO_COPY_DATA);
        match (message.tag(), message.body()) {
            (tag::QUERY, body) => {
                let marker = Marker::decode(text(body).0, &self.secret);
                if take(&mut self.exchange.is_chained) {
                    if marker == Some(Marker::Commit) {
                        self.in_flight.push_back(Flight::Answer);
                        self.close_exchange(false);
                        return true;
                    }
                    if marker == Some(Marker::Abort) {
                        // No portal has this name, so the server rolls back.
                        frontend::execute("pinjam: abort", 0, &mut self.to_server)
                            .expect("the name has no zero byte");
                    }
                    self.close_exchange(false);
                }
                if let Some(marker) = marker.or_else(|| self.as_deferred_begin(text(body).0)) {
                    return self.obey(marker);
                }
            }
            (tag::CLOSE, [b'S', name @ ..]) if !self.exchange.is_chained => {
                self.defer_close(message, text(name).0);
                return true;
            }
            (tag::TERMINATE, _) => {
                self.to_server.extend_from_slice(message.0);
                return true;
            }
            _ => {}
        }
        if take(&mut self.exchange.is_chained) {
            self.in_flight.push_back(Flight::Answer);
        } else if self.must_wait() {
            return false;
        } else {
            self.open_exchange(message.tag());
        }
        self.in_flight.push_back(Flight::Request(Request {
            known_types: self.exchange.known_types.clone(),
            ..Request::default()
        }));
        self.writing = Writing::Request;
        self.continue_request(message);
        true
    }

    /// Whether a new exchange has to wait for replies.
    fn must_wait(&self) -> bool {
        // If a fence fails, no result of the reads behind it is passed on. Except behind a pooler,
        // they do not even run: see `open_exchange`.
        let is_fenced = self.fences > 0 && !(self.loan.only_reads && self.is_read_open);
        let needs_status = self.is_transaction_pooled || self.exchange.wants_transaction;
        let latest = self.in_flight.iter().rev().find_map(|flight| match flight {
            Flight::Request(request) => Some(request),
            _ => None,
        });
        let may_lose_session = self.is_transaction_pooled
            && self.will_be_idle()
            && (self.in_flight.iter()).any(|flight| matches!(flight, Flight::Ready(_)));
        is_fenced
            || may_lose_session
            || matches!(self.in_flight.front(), Some(Flight::Ready(Recipient::Tap)))
            || needs_status && self.will_be_in_transaction.is_none()
            || latest.is_some_and(Request::is_copy)
    }

    /// Where a scope has to follow each `BEGIN`, the tap sends that statement itself.
    fn as_deferred_begin<'a>(&self, sql: &'a [u8]) -> Option<Marker<'a>> {
        let is_deferred =
            self.has_local_scope() && self.will_be_idle() && Outline::of(sql).class == Class::Begin;
        is_deferred.then(|| str::from_utf8(sql).ok().map(Marker::Begin))?
    }

    /// Returns false if the marker has to wait.
    fn obey(&mut self, marker: Marker<'_>) -> bool {
        match marker {
            Marker::EndLoan if !self.in_flight.is_empty() => return false,
            Marker::EndLoan | Marker::Wake | Marker::Commit | Marker::Abort => {
                self.exchange = Default::default()
            }
            Marker::Begin(sql) => self.loan.begin = Some(sql.into()),
            Marker::Pair => self.exchange.syncs_to_drop = 1,
            Marker::Chain | Marker::ExplicitChain => {
                self.exchange.syncs_to_drop = usize::MAX;
                self.exchange.wants_transaction = marker == Marker::ExplicitChain;
            }
            Marker::KnownTypes(ids) => {
                let ids = ids.split(' ').filter_map(|id| id.parse().ok());
                self.exchange.known_types = Some(ids.collect());
            }
        }
        self.in_flight.push_back(Flight::Answer);
        if marker == Marker::EndLoan {
            self.end_loan();
        }
        true
    }

    /// Keeps the Close of a dropped statement for the next write, as nobody waits for it.
    fn defer_close(&mut self, message: Message<'_>, name: &[u8]) {
        self.forget_statement(name);
        if !self.is_transaction_pooled {
            self.closes.bytes.extend_from_slice(message.0);
            self.closes.statements += 1;
        }
        self.in_flight.push_back(Flight::Answer);
        self.writing = Writing::NeedlessSync;
    }

    fn forget_statement(&mut self, name: &[u8]) {
        self.statements.remove(name);
        self.session.statements = self.session.statements.saturating_sub(1);
    }

    fn continue_request(&mut self, message: Message<'_>) {
        let (tag, body, outline) = (message.tag(), message.body(), self.outline_of(message));
        // An unnamed statement runs in the request that parses it.
        let is_run = matches!(
            (tag, body),
            (tag::QUERY | tag::BIND, _) | (tag::PARSE, [0, ..])
        );
        if is_run {
            if self.has_local_scope() && matches!(outline.class, Class::Begin | Class::Control) {
                put_error(&mut self.to_driver, "0A000", ENDS_SCOPE);
                self.has_answered = true;
                return self.close(CloseCause::Rejected);
            }
            self.exchange.note_run(outline);
            if outline.changes_schema {
                self.migration
                    .get_or_insert_with(|| self.migrations.begin());
            }
        }
        let Some(Flight::Request(request)) = self.in_flight.back_mut() else {
            // The server has answered a request that it cannot have seen the end of.
            return self.close(CloseCause::ProtocolViolation);
        };
        if is_run {
            request.purpose = outline.purpose;
            request.rows_to_withhold = match outline.purpose {
                _ if !self.withholds_written_rows => 0,
                Purpose::Write => usize::MAX,
                // A query can write through a function, but a long result has to stream.
                _ => 1,
            };
        }
        if matches!(tag, tag::QUERY | tag::PARSE | tag::EXECUTE) {
            (request.works, self.is_dirty) = (true, true);
        }
        if matches!(tag, tag::QUERY | tag::EXECUTE) && !request.runs {
            request.runs = true;
            self.session.runs += 1;
        }
        request.replies_left += usize::from(!matches!(tag, tag::QUERY | tag::SYNC));
        let out = &mut self.to_server;
        match (tag, body) {
            (tag::SYNC, _) => {
                self.writing = Writing::Between;
                if request.is_copy() && !request.has_failed {
                    request.owes_sync = true;
                    frontend::flush(out);
                } else if self.exchange.syncs_to_drop > 0 {
                    self.exchange.syncs_to_drop -= 1;
                    self.exchange.is_chained = true;
                } else {
                    self.close_exchange(false);
                }
                return;
            }
            (tag::QUERY, _) => {
                request.is_simple = true;
                self.writing = Writing::Between;
                out.extend_from_slice(message.0);
                self.audit.note_sql(body);
                return self.close_exchange(true);
            }
            (tag::PARSE, _) => {
                let (name, definition) = text(body);
                let sql_hash = self.audit.note_sql(text(definition).0);
                let is_renamed = self.is_transaction_pooled;
                if name.is_empty() {
                    self.unnamed = outline;
                    self.exchange.sql_hash = Some(sql_hash);
                } else {
                    request.names_statement = true;
                    let definition = if is_renamed {
                        definition.into()
                    } else {
                        Box::default()
                    };
                    self.statements.insert(
                        name.into(),
                        Statement {
                            outline,
                            sql_hash,
                            definition,
                        },
                    );
                }
                if is_renamed {
                    return put(out, tag::PARSE, &[b"\0", definition]);
                }
            }
            (tag::DESCRIBE, [b'S', ..]) if self.is_transaction_pooled => {
                return put(out, tag::DESCRIBE, &[b"S\0"]);
            }
            (tag::BIND, _) => {
                let (portal, rest) = text(body);
                let (name, arguments) = text(rest);
                let statement = self.statements.get(name);
                self.exchange.sql_hash = statement.map(|it| it.sql_hash).or(self.exchange.sql_hash);
                if let Some(statement) = statement.filter(|_| self.is_transaction_pooled) {
                    request.hides_parse = true;
                    put(out, tag::PARSE, &[b"\0", &statement.definition]);
                    return put(out, tag::BIND, &[portal, b"\0\0", arguments]);
                }
            }
            // The statement of a named portal is not tracked, so it could be anything.
            (tag::EXECUTE, [1..=u8::MAX, ..]) => self.exchange.note_run(Outline {
                class: Class::Opaque,
                ..Outline::default()
            }),
            (tag::CLOSE, [b'S', name @ ..]) => self.forget_statement(text(name).0),
            _ => {}
        }
        self.to_server.extend_from_slice(message.0);
    }

    /// The outline of the SQL that a message has or refers to.
    pub(super) fn outline_of(&self, message: Message<'_>) -> Outline {
        let (first, rest) = text(message.body());
        match (message.tag(), text(rest).0) {
            (tag::QUERY, _) => Outline::of(first),
            (tag::PARSE, sql) => Outline::of(sql),
            (tag::BIND, b"") => self.unnamed,
            (tag::BIND, name) => {
                (self.statements.get(name)).map_or_else(Outline::default, |it| it.outline)
            }
            _ => Outline::default(),
        }
    }

    /// Passes on a COPY's data or end, unless the server is done with that COPY.
    fn copy(&mut self, message: Message<'_>) {
        if message.tag() != tag::COPY_DATA {
            self.writing = Writing::NeedlessSync;
            self.end_copy(message.0);
        } else if matches!(self.in_flight.back(), Some(Flight::Request(it)) if it.owes_sync) {
            self.to_server.extend_from_slice(message.0);
        }
    }

    /// Sends `last` and the Sync, if one is owed.
    pub(super) fn end_copy(&mut self, last: &[u8]) {
        if let Some(Flight::Request(request)) = self.in_flight.back_mut()
            && take(&mut request.owes_sync)
        {
            self.to_server.extend_from_slice(last);
            self.close_exchange(false);
        }
    }
}
