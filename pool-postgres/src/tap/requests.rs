//! From the driver to the server.

use std::mem::take;

use bytes::Buf;

use super::wire::{Message, NO_DATA, back, front, put, text};
use super::{BEGIN, Death, Flight, Request, Statement, Tap, Writing, script};
use crate::sql::Purpose;

impl Tap {
    /// Takes bytes that the driver wrote, split anywhere.
    pub fn send(&mut self, bytes: &[u8]) {
        if self.logged_in {
            self.unsent.extend_from_slice(bytes);
            self.advance();
        } else {
            self.to_server.extend_from_slice(bytes);
        }
    }

    /// Passes on the messages that need not wait.
    pub(super) fn advance(&mut self) {
        let mut unsent = take(&mut self.unsent);
        while self.seen.death.is_none() {
            let length = match Message::first(&unsent) {
                Ok(Some(message)) if self.admit(message) => message.0.len(),
                Ok(_) => break,
                Err(_) => return self.die(Death::Garbled),
            };
            unsent.advance(length);
        }
        self.unsent = unsent;
    }

    /// False if the message has to wait.
    fn admit(&mut self, message: Message<'_>) -> bool {
        match (self.writing, message.tag()) {
            (Writing::Request, _) => self.continue_request(message),
            (Writing::CopyEnd, _) => self.writing = Writing::Between,
            (_, front::COPY_DATA | front::COPY_DONE | front::COPY_FAIL) => self.copy(message),
            (_, tag) => {
                // A COPY that was sent as a plain statement would wait for its data for ever.
                self.end_copy(NO_DATA);
                if tag == front::QUERY
                    && let Some(rest) = text(message.body()).0.strip_prefix(self.marker.as_bytes())
                    && (rest.is_empty() || rest == BEGIN.as_bytes())
                {
                    return self.in_flight.is_empty() && self.answer_marker(!rest.is_empty());
                }
                if self.is_fenced() {
                    return false;
                }
                self.begin_request(tag);
                self.continue_request(message);
            }
        }
        true
    }

    fn is_fenced(&self) -> bool {
        // A reset that is not alone was sent with the one request that may follow it.
        matches!(
            self.in_flight.front(),
            Some(Flight::Probe | Flight::Reset { .. })
        ) || matches!(self.in_flight.back(), Some(Flight::Request(it)) if it.is_copy())
    }

    fn answer_marker(&mut self, begins: bool) -> bool {
        put(&mut self.to_driver, back::READY, &[b"I"]);
        self.answered = true;
        self.holds_begin = begins;
        if begins {
            return true;
        }
        self.hold_reset();
        // The next request may be right behind, and take the reset before a timer is asked for.
        self.busy |= self.holds_reset && !self.timed;
        if self.seen.in_transaction {
            self.send_reset(true);
        }
        true
    }

    /// Does what a marker would, if that needs no wake-up of the connection's task. Only for a
    /// borrower who has seen the end of all its requests, so that none is in the driver's queue.
    pub fn end_loan_now(&mut self) -> bool {
        let idle = self.in_flight.is_empty() && !self.seen.in_transaction;
        let done = idle && (self.timed || self.script.is_none());
        if done {
            self.hold_reset();
        }
        done
    }

    fn hold_reset(&mut self) {
        if take(&mut self.dirty) {
            self.waits += 1;
            self.holds_reset = self.script.is_some();
        }
    }

    pub(super) fn send_reset(&mut self, alone: bool) {
        let out = &mut self.to_server;
        let mut statements_left = 0;
        if take(&mut self.seen.in_transaction) {
            script::rollback(out);
            statements_left += 1;
        }
        if let (true, Some(script)) = (take(&mut self.holds_reset), &mut self.script) {
            statements_left += script.write(out);
            self.seen.plans_in_doubt = false;
        }
        if alone {
            put(out, front::SYNC, &[]);
        } else if let (true, Some(script)) = (take(&mut self.holds_begin), &self.script) {
            script.begin(out);
            statements_left += 1;
        }
        self.in_flight.push_back(Flight::Reset {
            statements_left,
            alone,
        });
    }

    fn begin_request(&mut self, tag: u8) {
        // Without a script no reset is held, and nothing tells a busy connection from an idle one.
        let has_rested = self.script.is_some() && !self.holds_reset;
        if take(&mut self.may_probe)
            && self.in_flight.is_empty()
            && (has_rested || tag == front::PARSE)
        {
            put(&mut self.to_server, front::CLOSE, &[b"P\0"]);
            put(&mut self.to_server, front::FLUSH, &[]);
            self.in_flight.push_back(Flight::Probe);
            self.waits += 1;
        }
        if self.holds_reset || self.holds_begin {
            self.send_reset(false);
        }
        self.in_flight
            .push_back(Flight::Request(Request::default()));
        self.writing = Writing::Request;
    }

    fn continue_request(&mut self, message: Message<'_>) {
        let Some(Flight::Request(request)) = self.in_flight.back_mut() else {
            // The server has answered a request that it cannot have seen the end of.
            return self.die(Death::Garbled);
        };
        let (tag, body, out) = (message.tag(), message.body(), &mut self.to_server);
        if matches!(tag, front::QUERY | front::PARSE | front::EXECUTE) {
            (request.works, self.dirty) = (true, true);
        }
        if matches!(tag, front::QUERY | front::EXECUTE) && !request.runs {
            request.runs = true;
            self.seen.runs += 1;
        }
        match (tag, body) {
            (front::SYNC | front::TERMINATE, _) => {
                self.writing = Writing::Between;
                if request.is_copy() && !request.failed {
                    request.owes_sync = true;
                    return put(out, front::FLUSH, &[]);
                }
            }
            (front::QUERY, _) => {
                (request.simple, request.purpose) = (true, Purpose::of(text(body).0));
                self.writing = Writing::Between;
            }
            (front::PARSE, _) => {
                let (name, definition) = text(body);
                let purpose = Purpose::of(text(definition).0);
                if name.is_empty() {
                    request.purpose = purpose;
                } else if self.roaming {
                    self.seen.statements += 1;
                    self.statements
                        .insert(name.into(), Statement::new(purpose, definition));
                    return put(out, front::PARSE, &[b"\0", definition]);
                } else {
                    request.names_statement = true;
                    if purpose != Purpose::Other {
                        self.statements
                            .insert(name.into(), Statement::new(purpose, b""));
                    }
                }
            }
            (front::DESCRIBE, [b'S', ..]) if self.roaming => {
                return put(out, front::DESCRIBE, &[b"S\0"]);
            }
            (front::BIND, _) => {
                let (portal, rest) = text(body);
                let (name, arguments) = text(rest);
                if let Some(statement) = self.statements.get(name) {
                    request.purpose = statement.purpose;
                    if self.roaming {
                        request.hides_parse = true;
                        put(out, front::PARSE, &[b"\0", &statement.definition]);
                        return put(out, front::BIND, &[portal, b"\0\0", arguments]);
                    }
                }
            }
            (front::CLOSE, [b'S', name @ ..]) => {
                self.statements.remove(text(name).0);
                self.seen.statements = self.seen.statements.saturating_sub(1);
            }
            _ => {}
        }
        out.extend_from_slice(message.0);
    }

    /// What a message that has yet to be admitted would run.
    pub(super) fn purpose_of(&self, message: Message<'_>) -> Purpose {
        let (first, rest) = text(message.body());
        match message.tag() {
            front::QUERY => Purpose::of(first),
            front::BIND => {
                (self.statements.get(text(rest).0)).map_or(Purpose::Other, |it| it.purpose)
            }
            _ => Purpose::Other,
        }
    }

    /// Passes on a COPY's data or end, unless the server is done with that COPY.
    fn copy(&mut self, message: Message<'_>) {
        if message.tag() != front::COPY_DATA {
            self.writing = Writing::CopyEnd;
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
            put(&mut self.to_server, front::SYNC, &[]);
        }
    }
}

impl Request {
    pub(super) fn is_copy(&self) -> bool {
        self.purpose == Purpose::Copy && self.runs && !self.simple
    }
}

impl Statement {
    fn new(purpose: Purpose, definition: &[u8]) -> Self {
        let definition = definition.into();
        Self {
            purpose,
            definition,
        }
    }
}
