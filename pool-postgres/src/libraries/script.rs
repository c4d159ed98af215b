//! The SQL that cleans a session and applies a scope, for libraries that take only text.
//!
//! diesel's connection has no room for state of ours, so nothing here is kept for each connection.
//! What a scope changes is recorded for the whole pool, or in the session itself.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;
use pool_core::{BoxError, SessionValues};

use super::Library;
use crate::Pooler;
use crate::reset::{self, Reset};

/// Ends any transaction but a failed one. A bare `ROLLBACK` would log a warning on the server for
/// every loan that left none open.
pub(super) const END_TRANSACTION: &str = "BEGIN; ROLLBACK";

/// The SQLSTATE with which [`END_TRANSACTION`] fails in a failed transaction. Send a `ROLLBACK`, and
/// try again.
pub(super) const IN_FAILED_TRANSACTION: &str = "25P02";

/// Fails in any open transaction, with an error that [`shows_transaction`] recognises. The two times
/// are equal only in a transaction's first statement.
pub(super) const FAIL_IN_TRANSACTION: &str =
    "SELECT 1 / (pg_catalog.now() = pg_catalog.statement_timestamp())::pg_catalog.int4";

/// Whether the SQLSTATE with which [`FAIL_IN_TRANSACTION`] failed means that a transaction is open.
pub(super) fn shows_transaction(code: &str) -> bool {
    const DIVISION_BY_ZERO: &str = "22012";
    matches!(code, DIVISION_BY_ZERO | IN_FAILED_TRANSACTION)
}

/// Under `reset = none`, this setting holds the values that a scope replaced, as a JSON object.
///
/// A borrower's `RESET ALL` empties it, and drops all of a scope's values but its role. If a role is
/// then in force, the loan's last statements fail, so that the connection is closed.
const REPLACED: &str = "pinjam.replaced";

/// The prepared statement with the reset's function calls, which saves planning them for each loan.
/// If a borrower drops all prepared statements, the reset fails and the connection is closed. That
/// is right, because the library's own statements have gone too.
const PREPARED: &str = "pinjam_reset";

pub(super) struct Script {
    pub resets: bool,
    library: &'static Library,
    /// What suits the server that the native dialer found last.
    session: RwLock<Session>,
    has_scopes: AtomicBool,
    has_roles: AtomicBool,
}

#[derive(Default)]
struct Session {
    is_transaction_pooled: bool,
    prepare: Option<String>,
    /// The native connector's steps, unless sessions are not reset.
    steps: Option<String>,
}

impl Script {
    pub fn new(resets: bool, library: &'static Library) -> Self {
        Self {
            resets,
            library,
            session: RwLock::default(),
            has_scopes: AtomicBool::new(false),
            has_roles: AtomicBool::new(false),
        }
    }

    pub fn adapt_to(&self, pooler: Option<Pooler>, reset: Option<Reset>) {
        *self.session.write() = Session {
            is_transaction_pooled: pooler == Some(Pooler::Transaction),
            prepare: reset.as_ref().map(prepare),
            steps: reset.map(|reset| self.steps(&reset, pooler.is_some())),
        };
    }

    fn steps(&self, reset: &Reset, is_behind_pooler: bool) -> String {
        let mut steps = vec![reset::BEGIN.to_owned()];
        steps.extend(reset.statements.iter().map(|&sql| sql.to_owned()));
        steps.push(format!("EXECUTE {PREPARED}"));
        // A pooler applies a client's login values with `SET`, so `RESET ALL` has dropped them.
        if is_behind_pooler {
            let login = (reset.login_values.iter()).map(|(name, value)| (&**name, &**value));
            let values = login.chain(self.library.settings.iter().copied());
            steps.extend(values.map(|(name, value)| set(&literal(name), &literal(value))));
        }
        steps.push("COMMIT".to_owned());
        steps.join("; ")
    }

    /// The statement to run once on each new connection.
    pub fn on_connect(&self) -> Option<String> {
        let session = self.session.read();
        match self.resets || session.is_transaction_pooled {
            true => session.prepare.clone(),
            false => Some(format!("SET {REPLACED} = '{{}}'")),
        }
    }

    /// The statements that end a loan, to be sent as one simple query.
    pub fn end_loan(&self) -> String {
        let mut sql = END_TRANSACTION.to_owned();
        if let Some(steps) = &self.session.read().steps {
            sql.extend(["; ", steps]);
        } else if self.has_scopes.load(Relaxed) {
            let _ = write!(
                sql,
                "; SELECT pg_catalog.set_config(key, value, false) FROM pg_catalog.json_each_text(\
                 coalesce(nullif(pg_catalog.current_setting('{REPLACED}', true), ''), \
                 CASE pg_catalog.current_setting('role') WHEN 'none' THEN '{{}}' \
                 ELSE 'RESET ALL has erased the role to restore' END)::pg_catalog.json); \
                 SET {REPLACED} = '{{}}'"
            );
        }
        if self.has_roles.load(Relaxed) {
            sql.push_str("; DISCARD PLANS");
        }
        sql
    }

    /// The statements that give a session a scope's values. They form one transaction, so either
    /// all of the values are set or none is.
    pub fn apply(&self, values: &SessionValues) -> Result<String, BoxError> {
        super::check_scope(values)?;
        if self.session.read().is_transaction_pooled {
            let text = "behind a pooler in transaction mode, sqlx and diesel would leave a scope's \
                        values to other clients; use `SET LOCAL` in a transaction";
            return Err(text.into());
        }
        // The role comes last here, and so is restored first.
        let values = crate::scope::settings(values)?;
        let mut statements = Vec::new();
        if values.last().is_some_and(|(name, _)| name == "role") {
            // The server checks a role's access to a schema only when it analyses a statement.
            self.has_roles.store(true, Relaxed);
            statements.push("DISCARD PLANS".to_owned());
        }
        if !self.resets {
            self.has_scopes.store(true, Relaxed);
            let current = |(name, _): &(String, String)| {
                format!("{0}, pg_catalog.current_setting({0}, true)", literal(name))
            };
            let pairs = values
                .iter()
                .rev()
                .map(current)
                .collect::<Vec<_>>()
                .join(", ");
            let object = format!("pg_catalog.json_object(ARRAY[{pairs}])::pg_catalog.text");
            statements.push(set(&literal(REPLACED), &object));
        }
        statements
            .extend((values.iter()).map(|(name, value)| set(&literal(name), &literal(value))));
        Ok(statements.join("; "))
    }
}

/// Prepares the reset's function calls, and a check that fails if a borrower has left a statement
/// made with `PREPARE`. The pool does not see these libraries' SQL, so nothing else would notice one.
fn prepare(reset: &Reset) -> String {
    let mut sql = format!("PREPARE {PREPARED} AS ");
    sql.push_str(reset.calls().as_deref().unwrap_or("SELECT true"));
    if reset.audit.is_some() {
        let _ = write!(
            sql,
            ", (SELECT ('a statement made with PREPARE remains: ' || name)::pg_catalog.int4 FROM \
             pg_catalog.pg_prepared_statements WHERE from_sql AND name <> '{PREPARED}' LIMIT 1)"
        );
    }
    sql
}

fn set(name: &str, value: &str) -> String {
    format!("SELECT pg_catalog.set_config({name}, {value}, false)")
}

/// An expression for `text`. Hexadecimal stays text whatever encoding or escaping rules an earlier
/// borrower has left in force.
fn literal(text: &str) -> String {
    let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("pg_catalog.convert_from(pg_catalog.decode('{hex}', 'hex'), 'UTF8')")
}
