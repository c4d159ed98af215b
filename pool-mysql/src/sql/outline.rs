//! What some SQL may do to the transaction and to the prepared statements.
//!
//! A statement is *plain* if it can neither end a transaction nor run dynamic SQL. Queries and DML
//! are plain whatever they call, since the server forbids both in functions and triggers. Any
//! statement that is not recognised counts as not plain.

use pool_sql::Tokens;

const READS: &[&str] = &[
    "select", "(", "show", "do", "table", "values", "explain", "describe", "desc", "signal",
];
const WRITES: &[&str] = &["insert", "update", "delete", "replace"];
const COMMITS: &[&str] = &[
    "commit", "rollback", "create", "alter", "drop", "truncate", "rename", "lock", "grant",
    "revoke", "optimize", "repair", "flush",
];

/// The forms of `SET` that commit, or that run another statement.
const COMMITTING_SETS: &[&str] = &["autocommit", "password", "statement", "role", "resource"];

/// The settings that affect how a statement is prepared.
const PARSER_SETTINGS: &[&str] = &[
    "sql_mode",
    "names",
    "charset",
    "character",
    "character_set_client",
    "character_set_connection",
    "collation_connection",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It is plain, and changes no data.
    Read,
    /// It is plain, and may change data.
    Write,
    Begin,
    /// It ends an open transaction, as DDL does.
    End,
    Unknown,
}

/// What a statement or a script may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outline {
    /// Whether it has a statement that is not plain.
    pub may_commit: bool,
    /// Whether it has a statement whose effect cannot be told from its text, such as a `CALL`.
    pub is_opaque: bool,
    pub may_write: bool,
    /// Whether a statement follows one that may write.
    pub goes_on_after_write: bool,
    /// Whether it would end an open transaction and then go on, outside it or in a new one.
    pub leaves_transaction: bool,
    /// Whether the same text may be prepared differently afterwards, as after `USE`.
    pub affects_parsing: bool,
    /// Whether it starts with `COMMIT`, and so must not be interrupted.
    pub is_commit: bool,
}

impl Outline {
    pub fn of(sql: &str) -> Self {
        let is_opaque = super::has_executable_comment(sql);
        let mut outline = Self {
            is_opaque,
            affects_parsing: is_opaque,
            ..Self::default()
        };
        let (mut has_ended, mut may_have_written) = (false, false);
        for statement in super::tokens(sql).statements() {
            let kind = kind(statement.clone());
            outline.leaves_transaction |= has_ended || kind == Kind::Begin;
            outline.is_opaque |= kind == Kind::Unknown;
            outline.may_commit |= !matches!(kind, Kind::Read | Kind::Write);
            outline.goes_on_after_write |= may_have_written;
            // A query can write through a function.
            may_have_written |= kind != Kind::Read || statement.rest().contains(&b'(');
            outline.may_write |= kind != Kind::Read;
            outline.affects_parsing |= affects_parsing(statement);
            has_ended |= kind == Kind::End;
        }
        outline.may_commit |= is_opaque;
        outline.may_write |= is_opaque;
        outline.is_commit = has_ended && super::tokens(sql).skip_all(&["commit"]);
        outline
    }

    /// Whether the rows that `sql` returns are rows that it changed, as with `DELETE .. RETURNING`.
    pub fn returns_changed_rows(sql: &str) -> bool {
        let mut tokens = super::tokens(sql);
        tokens.skip_any(WRITES) || (tokens.skip_all(&["with"]) && tokens.seek(&["returning"]))
    }
}

fn kind(mut statement: Tokens<'_>) -> Kind {
    let rest = statement.clone();
    let verb = statement.next().unwrap_or_default();
    let is = |words: &[&str]| is_any(verb, words);
    if is(READS) || is(&["use", "savepoint", "release"]) {
        Kind::Read
    } else if is(WRITES) {
        Kind::Write
    } else if is(&["with"]) {
        if mentions(rest, WRITES) {
            Kind::Write
        } else {
            Kind::Read
        }
    } else if is(&["set"]) {
        if mentions(rest, COMMITTING_SETS) {
            Kind::Unknown
        } else {
            Kind::Read
        }
    } else if (is(&["rollback"]) && mentions(rest, &["to"]))
        || (is(&["drop"]) && statement.skip_all(&["prepare"]))
    {
        Kind::Read
    } else if is(&["create", "drop"]) && {
        statement.skip_all(&["or", "replace"]);
        statement.skip_all(&["temporary"])
    } {
        Kind::Write
    } else if is(COMMITS) {
        Kind::End
    } else if is(&["start"]) && statement.skip_all(&["transaction"]) {
        Kind::Begin
    } else if is(&["begin"]) && statement.all(|token| is_any(token, &["work"])) {
        // With anything else after it, `BEGIN` opens a compound statement.
        Kind::Begin
    } else {
        Kind::Unknown
    }
}

fn affects_parsing(mut statement: Tokens<'_>) -> bool {
    let verb = statement.next().unwrap_or_default();
    is_any(verb, &["use", "execute"])
        || (is_any(verb, &["set"]) && mentions(statement, PARSER_SETTINGS))
}

fn mentions(mut statement: Tokens<'_>, words: &[&str]) -> bool {
    statement.any(|token| is_any(token, words))
}

fn is_any(token: &[u8], words: &[&str]) -> bool {
    words
        .iter()
        .any(|word| token.eq_ignore_ascii_case(word.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_stay_in_its_transaction_is_plain() {
        for sql in [
            "(SELECT 1); /* DROP */ insert INTO t VALUES ('; COMMIT')",
            "WITH a AS (SELECT 1) DELETE FROM t",
            "SET @a = 1; ROLLBACK WORK TO s; CREATE OR REPLACE TEMPORARY TABLE t (n INT)",
        ] {
            assert!(!Outline::of(sql).may_commit, "{sql}");
        }
        for sql in [
            "CALL p()",
            "SET @@autocommit = 1",
            "DO 1; TRUNCATE t",
            "/*! COMMIT */",
            "ROLLBACK",
        ] {
            assert!(Outline::of(sql).may_commit, "{sql}");
        }
    }

    #[test]
    fn a_function_that_a_script_calls_may_write() {
        assert!(Outline::of("SET @id = create_order(); DO 1").goes_on_after_write);
        assert!(!Outline::of("SET @id = 1; DELETE FROM t WHERE f(id)").goes_on_after_write);
    }

    #[test]
    fn a_script_leaves_its_transaction_if_it_begins_another_or_goes_on_after_the_end() {
        for (sql, leaves) in [
            ("start transaction read only", true),
            ("DO 1; BEGIN WORK", true),
            ("TRUNCATE x; INSERT INTO t VALUES (1)", true),
            ("INSERT INTO t VALUES (1); TRUNCATE x;", false),
            ("BEGIN NOT ATOMIC DO 1; END", false),
        ] {
            assert_eq!(Outline::of(sql).leaves_transaction, leaves, "{sql}");
        }
    }
}
