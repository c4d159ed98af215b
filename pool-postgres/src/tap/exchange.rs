//! What the tap adds before and after the driver's requests.
//!
//! An *exchange* is one request, or a chain of them that share a Sync.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::mem::{replace, take};

use postgres_protocol::message::frontend;

use super::Tap;
use super::flight::{Flight, Recipient, Task};
use super::identity::Inspection;
use super::script::{Script, Sequence};
use super::wire::{NO_COPY_DATA, frontend_tag};
use crate::sql::{Class, Outline};

/// The exchange that is being written.
#[derive(Default)]
pub(super) struct Exchange {
    /// How many more of the driver's Syncs to drop.
    pub syncs_to_drop: usize,
    /// Whether one was dropped, so that the next request belongs to this exchange.
    pub is_chained: bool,
    pub wants_transaction: bool,
    /// The hash of the SQL that it runs last, unless it is a simple query.
    pub sql_hash: Option<u64>,
    pub known_types: Option<Vec<u32>>,
    /// Whether the tap has opened a transaction around it.
    is_wrapped: bool,
    /// The combined outline of all the SQL that the exchange runs.
    outline: Outline,
}

impl Exchange {
    pub fn note_run(&mut self, outline: Outline) {
        let class = self.outline.class.max(outline.class);
        self.outline = Outline { class, ..outline };
    }
}

/// Decides which resets look for statements that a function made with `PREPARE`.
///
/// That takes several times as long as the rest of the reset. So it is done after SQL that is new
/// to the connection, now and then otherwise, and always once it has found something.
#[derive(Default)]
pub(super) struct Audit {
    known_sql: HashSet<u64>,
    resets_left: u8,
    pub has_found: bool,
}

impl Audit {
    const KNOWN_SQL_LIMIT: usize = 4096;

    /// Gives a hash of `sql`.
    pub fn note_sql(&mut self, sql: &[u8]) -> u64 {
        if self.known_sql.len() == Self::KNOWN_SQL_LIMIT {
            self.known_sql.clear();
        }
        let hash = self.known_sql.hasher().hash_one(sql);
        if self.known_sql.insert(hash) {
            self.resets_left = 0;
        }
        hash
    }

    fn take_turn(&mut self) -> bool {
        let is_due = self.resets_left == 0 || self.has_found;
        self.resets_left = self.resets_left.wrapping_sub(1);
        is_due
    }
}

impl Tap {
    /// Writes what goes in front of an exchange whose first message has this tag.
    pub(super) fn open_exchange(&mut self, tag: u8) {
        self.write_probe(tag);
        let (closes, prepare) = (take(&mut self.closes), take(&mut self.script.prepare));
        self.write(Task::Close, &closes);
        if prepare.statements > 0 {
            self.write(Task::Prepare, &prepare);
            // Parsing takes a snapshot, which must not become that of the borrower's transaction.
            let task = Task::Reset { is_alone: false };
            self.run(task, |script| &script.plain_begin);
            self.run(task, |script| &script.commit);
        }

        let is_ping = tag == frontend_tag::SYNC;
        if !is_ping && tag != frontend_tag::QUERY {
            self.forecast.note_follower();
        }
        // A ping needs no clean session of a pooler's, and is no read. But behind a pooler, the ping
        // that leads shared reads opens a transaction, so that they can follow in the same write.
        if is_ping && self.is_transaction_pooled != self.loan.only_reads {
            return;
        }
        let needs_reset = self.is_transaction_pooled && self.resets && self.will_be_idle();
        let needs_scope = !self.is_transaction_pooled
            && !self.loan.scope.is_empty()
            && !replace(&mut self.loan.is_scope_applied, true);
        let needs_reset = take(&mut self.holds_reset) || needs_reset;
        if needs_reset || needs_scope {
            // Shared reads lie beyond the fence's Sync. Each starts with the statement that is
            // closed here, so it fails unless the server gets as far as preparing that again.
            let guards_reads = self.loan.only_reads;
            if guards_reads {
                self.run(Task::Close, |script| &script.close_begin_read);
            }
            self.write_reset(Task::Reset { is_alone: false }, needs_reset, needs_scope);
            if guards_reads {
                self.run(Task::Prepare, |script| &script.prepare_begin_read);
            }
        }

        if self.loan.only_reads {
            self.begin_read();
        } else if let Some(sql) = self.loan.begin.take() {
            self.begin_transaction(&sql, true);
            self.will_be_in_transaction = Some(true);
        } else if self.will_be_idle() && (self.has_local_scope() || self.exchange.wants_transaction)
        {
            self.begin_transaction("BEGIN", false);
            self.exchange.is_wrapped = true;
        }
    }

    pub(super) fn will_be_idle(&self) -> bool {
        self.will_be_in_transaction == Some(false)
    }

    fn write_probe(&mut self, tag: u8) {
        // Without resets none is held, and nothing tells a busy connection from an idle one.
        let has_rested = self.resets && !self.holds_reset;
        let only_prepares = tag == frontend_tag::PARSE && self.exchange.syncs_to_drop == 0;
        if take(&mut self.may_probe) && self.in_flight.is_empty() && (has_rested || only_prepares) {
            frontend::close(b'P', "", &mut self.to_server).expect("the name is empty");
            frontend::flush(&mut self.to_server);
            self.expect(Task::Probe, 1);
            self.waits += 1;
        }
    }

    fn begin_transaction(&mut self, sql: &str, is_deferred: bool) {
        self.script.write_begin(sql, &mut self.to_server);
        self.expect(Task::Begin { is_deferred }, 1);
        if self.has_local_scope() {
            self.write_scope(true);
        }
    }

    /// The rollback of one read leads the messages of the next. Before the Sync, an error in the
    /// read would skip it.
    fn begin_read(&mut self) {
        let follows_read = replace(&mut self.is_read_open, true);
        if follows_read {
            self.run(Task::Read, |script| &script.end_read);
        }
        self.run(Task::Read, |script| &script.begin_read);
        if follows_read {
            self.run(Task::Read, |script| &script.after_read);
        }
        if self.has_local_scope() {
            self.write_scope(true);
        }
        self.is_dirty = true;
        self.will_be_in_transaction = Some(true);
    }

    /// Rolls back a read that nothing has followed. Its loan lasts until every caller that shares it
    /// has been polled, and the read must not keep its locks for that long.
    pub(super) fn end_read_alone(&mut self) {
        // Behind a pooler, the rollback gives up the session, and each read applies its own scope.
        if self.is_transaction_pooled {
            return self.send_reset_alone();
        }
        // A whole reset would undo the scope and `setup`, which later reads of the loan still need.
        let task = Task::Reset { is_alone: true };
        self.is_read_open = false;
        self.write_rollback(task);
        self.run(task, |script| &script.begin);
        self.run(task, |script| &script.after_read);
        self.run(task, |script| &script.commit);
        self.sync(Recipient::Tap);
    }

    /// Writes one transaction that cleans the session, applies the loan's scope, or does both.
    /// Sent after that transaction, the scope would be undone by an error in the first request.
    fn write_reset(&mut self, task: Task, cleans: bool, applies_scope: bool) {
        if cleans && take(&mut self.is_read_open) {
            self.write_rollback(task);
        }
        let replaced_values = take(&mut self.replaced_values);
        if !(cleans && self.resets || applies_scope || !replaced_values.is_empty()) {
            return;
        }
        if task == Task::CleanUp {
            self.run(task, |script| &script.simple_begin);
            self.in_flight.push_back(Flight::Ready(Recipient::Nobody));
        } else {
            self.run(task, |script| &script.begin);
        }
        if cleans && self.resets {
            self.run(task, |script| &script.reset);
            // A pooler's session is audited when it is given up, not when it is taken.
            let takes_session =
                self.is_transaction_pooled && task == Task::Reset { is_alone: false };
            if !takes_session && self.audit.take_turn() {
                self.run(task, |script| &script.audit);
            }
            self.run(task, |script| &script.login_values);
        }
        let values = replaced_values.iter().rev();
        let restore = self
            .script
            .set(values.map(|(name, it)| (name, it.as_ref())), false);
        self.write(task, &restore);
        if self.drops_plans_with_role {
            // The server checks a role's access to a schema only when it analyses a statement.
            let role = (self.loan.scope.iter()).find(|(name, _)| applies_scope && name == "role");
            let role = role.map(|(_, role)| role);
            if self.plans_role.as_ref() != role {
                self.plans_role = role.cloned();
                self.run(task, |script| &script.discard_plans);
            }
        }
        if applies_scope {
            self.write_scope(false);
            self.is_dirty = true;
        }
        self.run(task, |script| &script.commit);
    }

    fn write_rollback(&mut self, task: Task) {
        self.run(task, |script| &script.rollback);
        self.will_be_in_transaction = Some(false);
    }

    fn write_scope(&mut self, is_local: bool) {
        let values = self
            .loan
            .scope
            .iter()
            .map(|(name, value)| (name, Some(value)));
        let sequence = self.script.set(values, is_local);
        self.write(Task::Scope, &sequence);
    }

    pub(super) fn send_reset_alone(&mut self) {
        let task = Task::Reset { is_alone: true };
        if take(&mut self.session.in_transaction) {
            self.write_rollback(task);
        }
        self.holds_reset = false;
        self.write_reset(task, true, false);
        self.sync(Recipient::Tap);
    }

    /// Writes the end of an exchange. A simple query needs no Sync.
    pub(super) fn close_exchange(&mut self, is_simple: bool) {
        let Exchange {
            outline,
            is_wrapped,
            sql_hash,
            ..
        } = take(&mut self.exchange);
        if self.loan.only_reads {
            return self.end_request(is_simple, Recipient::Driver(Inspection::Needless));
        }
        self.will_be_in_transaction = match outline.class {
            Class::End => Some(false),
            Class::Begin | Class::Control => None,
            _ => self.will_be_in_transaction,
        };
        let mut inspection = self.plan_inspection(outline.class, is_simple, is_wrapped);
        match (inspection, sql_hash) {
            _ if outline.class == Class::End => self.forecast.note_end(),
            (Inspection::Inline | Inspection::AfterCommit, Some(hash))
                if self.forecast.note_statement(hash) =>
            {
                inspection = Inspection::Skipped;
            }
            _ => {}
        }
        let temp = usize::from(self.identity.has_temp_schema);
        let driver = Recipient::Driver(inspection);
        if let Inspection::Inline | Inspection::AfterCommit = inspection {
            let shares_transaction = inspection == Inspection::Inline;
            let task = Task::Inspect { shares_transaction };
            if !shares_transaction {
                // Without the `BEGIN`, the server would warn that there is no transaction.
                self.run(Task::Commit, |script| &script.plain_begin);
                self.run(Task::Commit, |script| &script.commit);
                self.run(task, |script| &script.read_committed);
            }
            self.run(task, |script| &script.inspect_inline[temp]);
        }
        let follower = match inspection {
            Inspection::Select { in_transaction } | Inspection::Show { in_transaction } => {
                Some(in_transaction)
            }
            _ => None,
        };
        let ends_idle = self.will_be_idle() || outline.ends_transaction;
        // After a COPY, PgBouncer loses count of the requests, and would drop the reset's replies.
        let cleans_up = self.is_transaction_pooled
            && self.resets
            && ends_idle
            && outline.class > Class::Inert
            && !outline.has_copy;
        let first = if is_wrapped || follower.is_some() {
            Recipient::Postponed
        } else {
            driver
        };
        self.end_request(is_simple, first);
        if is_simple && is_wrapped && outline.has_copy {
            // A COPY FROM STDIN in the query would take what follows for its data.
            self.to_server.extend_from_slice(NO_COPY_DATA);
        }
        if is_wrapped {
            // This lies beyond the Sync, so it also ends a transaction that has failed.
            self.run(Task::Commit, |script| &script.commit);
            self.sync(if follower.is_some() {
                Recipient::Postponed
            } else {
                driver
            });
        }
        if let Some(shares_transaction) = follower {
            self.run(
                Task::Inspect { shares_transaction },
                |script| match inspection {
                    Inspection::Show { .. } => &script.show,
                    _ if shares_transaction => &script.inspect_in_transaction[temp],
                    _ => &script.inspect_when_idle[temp],
                },
            );
            self.in_flight.push_back(Flight::Ready(driver));
        }
        if cleans_up {
            // PgBouncer keeps a client on its session until it has answered all that was sent.
            self.write_reset(Task::CleanUp, true, false);
            self.sync(Recipient::Tap);
        }
    }

    fn plan_inspection(&self, class: Class, is_simple: bool, is_wrapped: bool) -> Inspection {
        let is_reset_next = match self.is_transaction_pooled {
            true => self.loan.is_in_last_call || self.will_be_idle(),
            false => self.loan.is_in_last_call && self.resets,
        };
        // A wrapped request ends in a commit of its own, so nothing can go before its Sync.
        match self
            .identity
            .plan(class, is_simple || is_wrapped, self.will_be_in_transaction)
        {
            Inspection::Needless => Inspection::Needless,
            _ if is_reset_next || self.session.has_foreign_statements => Inspection::Skipped,
            inspection => inspection,
        }
    }

    fn end_request(&mut self, is_simple: bool, recipient: Recipient) {
        match is_simple {
            true => self.in_flight.push_back(Flight::Ready(recipient)),
            false => self.sync(recipient),
        }
    }

    fn sync(&mut self, recipient: Recipient) {
        frontend::sync(&mut self.to_server);
        self.in_flight.push_back(Flight::Ready(recipient));
    }

    fn run(&mut self, task: Task, choose: impl FnOnce(&Script) -> &Sequence) {
        let sequence = choose(&self.script);
        self.to_server.extend_from_slice(&sequence.bytes);
        self.expect(task, sequence.statements);
    }

    fn write(&mut self, task: Task, sequence: &Sequence) {
        self.to_server.extend_from_slice(&sequence.bytes);
        self.expect(task, sequence.statements);
    }

    fn expect(&mut self, task: Task, replies_left: usize) {
        if replies_left > 0 {
            self.fences += usize::from(task.is_fence());
            self.in_flight.push_back(Flight::Own { task, replies_left });
        }
    }
}
