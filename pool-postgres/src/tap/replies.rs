//! From the server to the driver.

use std::mem::{replace, take};

use bytes::{Buf, BytesMut};

use super::wire::{Message, NO_DATA, back, put, text};
use super::{Death, Flight, Tap};
use crate::sql::Purpose;

/// The reported settings under which the same SQL can be prepared to mean different things.
const LITERAL_SETTINGS: [&str; 5] = [
    "TimeZone",
    "DateStyle",
    "IntervalStyle",
    "client_encoding",
    "standard_conforming_strings",
];

/// What the driver is told in place of the `ROLLBACK` that answers a failed transaction's commit.
const NOT_COMMITTED: &[u8] = b"SERROR\0VERROR\0C25P02\0\
    Mthe transaction had failed, so it was rolled back and not committed\0\0";

impl Tap {
    /// Takes the whole messages at the start of what the socket gave.
    pub fn receive(&mut self, bytes: &mut BytesMut) {
        let mut rest = &bytes[..];
        while self.seen.death.is_none() {
            rest = self.pass_rows(rest);
            match Message::first(rest) {
                Ok(Some(message)) => {
                    self.route(message);
                    rest = &rest[message.0.len()..];
                }
                Ok(None) => break,
                Err(_) => self.die(Death::Garbled),
            }
        }
        bytes.advance(bytes.len() - rest.len());
        self.advance();
    }

    /// Passes on a run of rows in one piece, and gives what follows it.
    #[inline]
    fn pass_rows<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        if !matches!(self.in_flight.front(), Some(Flight::Request(_))) || !self.withheld.is_empty()
        {
            return bytes;
        }
        let rows = Message::all(bytes).take_while(|it| it.tag() == back::DATA_ROW);
        let (rows, rest) = bytes.split_at(rows.map(|it| it.0.len()).sum());
        self.to_driver.extend_from_slice(rows);
        rest
    }

    #[inline]
    fn route(&mut self, message: Message<'_>) {
        if matches!(
            message.tag(),
            back::ERROR | back::COMMAND_COMPLETE | back::COPY_OUT
        ) && matches!(self.in_flight.front(), Some(Flight::Request(it)) if it.owes_sync)
        {
            self.end_copy(b"");
        }
        match (message.tag(), self.in_flight.front_mut()) {
            (back::NOTICE | back::NOTIFICATION, _) => self.pass(message),
            (back::PARAMETER_STATUS, _) => self.note_setting(message),
            (back::ERROR, _) => self.note_error(message),
            (back::READY, _) => self.note_ready(message),
            (_, Some(Flight::Request(_))) => self.note_reply(message),
            (back::CLOSE_COMPLETE, Some(Flight::Probe)) => drop(self.in_flight.pop_front()),
            (
                back::COMMAND_COMPLETE,
                Some(Flight::Reset {
                    statements_left: left,
                    alone,
                }),
            ) => {
                *left = left.saturating_sub(1);
                if *left == 0 && !*alone {
                    self.in_flight.pop_front();
                }
            }
            (back::DATA_ROW, Some(Flight::Reset { .. })) => {
                let script = self.script.as_mut();
                self.seen.plans_in_doubt |= script.is_some_and(|it| it.learn(message.body()));
            }
            (_, Some(_)) => {}
            (_, None) => self.pass(message),
        }
    }

    #[inline]
    fn pass(&mut self, message: Message<'_>) {
        self.to_driver.extend_from_slice(message.0);
    }

    #[inline]
    fn note_reply(&mut self, message: Message<'_>) {
        let Some(Flight::Request(request)) = self.in_flight.front_mut() else {
            return;
        };
        let mut withhold = !self.withheld.is_empty();
        match message.tag() {
            back::PARSE_COMPLETE if take(&mut request.hides_parse) => return,
            back::PARSE_COMPLETE => self.seen.statements += usize::from(request.names_statement),
            back::BIND_COMPLETE => request.bound = true,
            // The driver has no way to give data to a simple query.
            back::COPY_IN if request.simple => self.to_server.extend_from_slice(NO_DATA),
            // The driver reports a COPY's success at these two, but its commit may yet fail.
            back::COPY_DONE => withhold |= !request.simple,
            back::COMMAND_COMPLETE => {
                let first = !replace(&mut request.completed_one, true);
                match text(message.body()).0 {
                    b"ROLLBACK" if first && request.purpose == Purpose::CommitsFirst => {
                        request.failed = true;
                        return put(&mut self.withheld, back::ERROR, &[NOT_COMMITTED]);
                    }
                    b"SET" => request.did_set = true,
                    b"PREPARE" => self.seen.tainted |= self.script.is_some(),
                    b"DEALLOCATE" | b"DEALLOCATE ALL" | b"DISCARD ALL" => self.seen.tainted = true,
                    tag => withhold |= tag.starts_with(b"COPY ") && !request.simple,
                }
            }
            _ => {}
        }
        match withhold {
            true => self.withheld.extend_from_slice(message.0),
            false => self.pass(message),
        }
    }

    fn note_ready(&mut self, message: Message<'_>) {
        self.logged_in = true;
        self.seen.in_transaction = message.body() != b"I";
        match self.in_flight.front() {
            Some(
                Flight::Probe
                | Flight::Reset {
                    statements_left: 1..,
                    ..
                },
            ) => return self.die(Death::Garbled),
            Some(Flight::Reset { .. }) => {}
            Some(Flight::Request(_)) | None => {
                self.release();
                self.pass(message);
            }
        }
        self.in_flight.pop_front();
    }

    fn note_error(&mut self, error: Message<'_>) {
        let (code, words) = (error.field(b'C'), error.field(b'M'));
        let fatal = matches!(error.field(b'V'), b"FATAL" | b"PANIC");
        self.seen.refused_write |= code == b"25006";
        self.seen.cancelled = code == b"57014" && words.ends_with(b"user request");
        // A pooler's own errors name no routine, and say nothing of how far the server got.
        let from_server = !error.field(b'R').is_empty();
        let (death, ran_nothing) = match self.in_flight.front_mut() {
            Some(Flight::Request(request)) => {
                // Held until the ReadyForQuery, so that whoever gets it finds the status current.
                if !replace(&mut request.failed, true) {
                    self.withheld.clear();
                }
                self.withheld.extend_from_slice(error.0);
                if !fatal {
                    return;
                }
                (Death::Closed, !request.simple && !request.bound)
            }
            Some(Flight::Reset { .. }) => {
                let words = String::from_utf8_lossy(words).into();
                (Death::ResetFailed(words), true)
            }
            Some(Flight::Probe) | None => {
                self.pass(error);
                (Death::Closed, true)
            }
        };
        if ran_nothing && from_server {
            for flight in &self.in_flight {
                self.seen.runs -= u64::from(matches!(flight, Flight::Request(it) if it.runs));
            }
        }
        self.die(death);
    }

    fn note_setting(&mut self, message: Message<'_>) {
        self.pass(message);
        let (name, rest) = text(message.body());
        let value = text(rest).0;
        if let Some(name) = LITERAL_SETTINGS.iter().find(|it| it.as_bytes() == name) {
            self.literal_settings.insert(name, value.into());
            self.seen.at_baseline = self.baseline.as_ref() == Some(&self.literal_settings);
        } else if name == b"default_transaction_read_only" {
            let own = matches!(self.in_flight.front(), Some(Flight::Request(it)) if it.did_set);
            self.seen.made_read_only = value == b"on" && !own;
        }
    }
}
