//! The session's identity: all of its state that decides what a piece of SQL means.
//!
//! That is the role, the search path, the settings that govern literals, and the temporary
//! objects. The server reports some of them whenever they change. The tap asks for the others after
//! each statement that another may follow, which is called an *inspection*.

use std::hash::{BuildHasher, RandomState};

use crate::sql::Class;

/// The settings that an inspection asks for.
const ASKED: [&str; 7] = [
    "role",
    "search_path",
    "array_nulls",
    "lc_monetary",
    "timezone_abbreviations",
    "transform_null_equals",
    "xmloption",
];

/// The settings that the server reports by itself.
const REPORTED: [&str; 6] = [
    "session_authorization",
    "TimeZone",
    "DateStyle",
    "IntervalStyle",
    "client_encoding",
    "standard_conforming_strings",
];

/// The position of the temporary objects, between the asked and the reported settings.
const TEMP: usize = ASKED.len();
const NO_TEMP: &[u8] = b"0";

/// A hash of each value.
type Values = [u64; TEMP + 1 + REPORTED.len()];

/// Equal for sessions in which the same SQL means the same. It is a hash with a secret key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity(u64);

/// How the tap learns the identity that a request leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Inspection {
    /// The request cannot change it.
    Needless,
    /// It stays unknown until a later request is inspected.
    Skipped,
    /// By a `SELECT` before the request's Sync, which is the cheapest way.
    Inline,
    /// Likewise outside a transaction block. The request is committed first, since that ends its
    /// local changes and runs its deferred triggers.
    AfterCommit,
    /// By a `SELECT` in a request of its own, in the same write.
    Select { in_transaction: bool },
    /// Likewise by `SHOW`, where a `SELECT` would take the transaction's snapshot too early.
    Show { in_transaction: bool },
}

#[derive(Default)]
pub(super) struct Tracker {
    hasher: RandomState,
    /// As of the latest request that has ended, if known.
    current: Option<Values>,
    /// How often `current` has changed.
    pub changes: u64,
    /// That count when the server last prepared a statement.
    pub changes_at_parse: u64,
    /// What a reset leaves. It is `None` if the identity is not tracked.
    baseline: Option<Values>,
    /// The positions and values that the loan's scope sets.
    scope: Vec<(usize, u64)>,
    before_scope: Option<Values>,
    reported: [u64; REPORTED.len()],
    /// The values that the inspection under way has given so far.
    answers: Vec<u64>,
    /// A session keeps its temporary schema for life. Listing what is in it is slower.
    pub has_temp_schema: bool,
}

/// The inspection as a query. It gives the asked settings, and then the temporary objects.
pub(crate) fn select_sql(has_temp_schema: bool) -> String {
    let settings = ASKED.map(|name| format!("pg_catalog.current_setting('{name}')"));
    let temp = match has_temp_schema {
        false => "pg_catalog.pg_my_temp_schema()",
        // The borrower's search path is in force, so the operators are qualified too.
        true => {
            "(SELECT coalesce(pg_catalog.string_agg(pg_catalog.concat(objid, \
             pg_catalog.pg_identify_object(classid, objid, 0)), '' ORDER BY objid), '0') \
             FROM pg_catalog.pg_depend \
             WHERE refclassid OPERATOR(pg_catalog.=) 'pg_catalog.pg_namespace'::pg_catalog.regclass \
             AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema())"
        }
    };
    format!("SELECT {}, {temp}", settings.join(", "))
}

/// The inspection as `SHOW` statements, which cannot see temporary objects.
pub(super) fn show_statements() -> [String; ASKED.len()] {
    ASKED.map(|name| format!("SHOW {name}"))
}

impl Tracker {
    pub fn current(&self) -> Option<Identity> {
        (self.current).map(|values| Identity(self.hasher.hash_one(values)))
    }

    /// Starts tracking, from the row that [`select_sql`] gave on the new session.
    pub fn set_baseline(&mut self, row: &[String]) {
        let settings = row.iter().take(TEMP).map(String::as_bytes);
        settings
            .chain([NO_TEMP])
            .for_each(|it| self.note_answer(it));
        self.finish(Inspection::Inline);
        self.baseline = self.current;
    }

    /// Chooses how to inspect a request. `in_transaction` is the status after it, if that is certain.
    pub fn plan(&self, class: Class, is_simple: bool, in_transaction: Option<bool>) -> Inspection {
        let is_known = self.current.is_some();
        match (class, in_transaction) {
            (Class::Inert | Class::Begin, _) => Inspection::Needless,
            _ if self.baseline.is_none() => Inspection::Skipped,
            (Class::Opaque | Class::Control, _) | (_, None) => Inspection::Skipped,
            (Class::Set, Some(in_transaction)) if is_known && !self.has_temp_schema => {
                Inspection::Show { in_transaction }
            }
            (Class::Set, Some(true)) => Inspection::Skipped,
            (_, Some(true)) if !is_simple => Inspection::Inline,
            (Class::Select | Class::Write, Some(false)) if !is_simple => Inspection::AfterCommit,
            (_, Some(in_transaction)) => Inspection::Select { in_transaction },
        }
    }

    pub fn note_setting(&mut self, name: &[u8], value: &[u8]) {
        if let Some(index) = REPORTED.iter().position(|it| it.as_bytes() == name) {
            self.reported[index] = self.hasher.hash_one(value);
        }
    }

    /// Takes the next column of an inspection's reply.
    pub fn note_answer(&mut self, value: &[u8]) {
        // A schema's id does not say what is in it, so the first sight of one spoils the report.
        if self.answers.len() == TEMP && value != NO_TEMP && !self.has_temp_schema {
            self.has_temp_schema = true;
            return;
        }
        self.answers.push(self.hasher.hash_one(value));
    }

    /// Updates the identity at the end of a request.
    pub fn finish(&mut self, inspection: Inspection) {
        if let (Inspection::Show { .. }, Some(current)) = (inspection, self.current) {
            self.answers.push(current[TEMP]);
        }
        self.answers.extend(self.reported);
        let found = Values::try_from(&self.answers[..]).ok();
        self.answers.clear();
        if inspection != Inspection::Needless {
            self.set(found);
        }
    }

    /// Takes the values of a scope as applied. Those that cannot change what SQL means are
    /// ignored, so that scopes which differ only in them share their statements.
    pub fn enter_scope(&mut self, settings: &[(String, String)]) {
        for (name, value) in settings {
            let mut names = ASKED.iter().chain(&[""]).chain(&REPORTED);
            if let Some(index) = names.position(|it| it.eq_ignore_ascii_case(name)) {
                self.scope
                    .push((index, self.hasher.hash_one(value.as_bytes())));
            }
        }
        self.before_scope = self.current;
        self.set(self.scoped(self.current));
    }

    /// Takes the session to be freshly reset, and in the loan's scope.
    pub fn restart(&mut self) {
        self.set(self.scoped(self.baseline));
    }

    /// Takes the scope as undone, and with `is_reset` all else too.
    pub fn end_loan(&mut self, is_reset: bool) {
        let mut values = self.current;
        for (index, _) in self.scope.drain(..) {
            values = values.zip(self.before_scope).map(|(mut values, before)| {
                values[index] = before[index];
                values
            });
        }
        self.set(if is_reset { self.baseline } else { values });
    }

    fn scoped(&self, values: Option<Values>) -> Option<Values> {
        let mut values = values?;
        for &(index, value) in &self.scope {
            values[index] = value;
        }
        Some(values)
    }

    fn set(&mut self, values: Option<Values>) {
        self.changes += u64::from(values != self.current);
        self.current = values;
    }
}
