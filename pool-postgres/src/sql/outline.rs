//! What the first words of each statement say about a request.
//!
//! The tap uses this to choose where its own statements can safely go. It never concludes from it
//! that a query left the session unchanged, since a query can call any function.

use pool_sql::{Dialect, Tokens};

use super::{Purpose, statements};

/// The kinds of statement. Several statements together have the greatest of their classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// It runs no function and changes no setting, such as `SAVEPOINT` or `LOCK`.
    #[default]
    Inert,
    /// It changes settings, and takes no snapshot.
    Set,
    Select,
    /// `INSERT`, `UPDATE` and the like.
    Write,
    /// Any other statement that takes a snapshot, such as DDL or `CALL`.
    Utility,
    /// It cannot be cached, and no statement of the tap's may follow it.
    Opaque,
    /// A `BEGIN`, and nothing else.
    Begin,
    /// A plain `COMMIT` or `ROLLBACK`, and nothing else.
    End,
    /// Any other SQL that begins or ends a transaction.
    Control,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outline {
    pub class: Class,
    /// Whether it has DDL that may change what a prepared statement means.
    pub changes_schema: bool,
    /// Whether its last statement is a plain `COMMIT` or `ROLLBACK`.
    pub ends_transaction: bool,
    pub has_copy: bool,
    /// Whether it makes, releases or rolls back to a savepoint.
    pub has_savepoint: bool,
    pub purpose: Purpose,
}

impl Outline {
    pub fn of(sql: &[u8]) -> Self {
        let mut outline = Self {
            purpose: Purpose::of(sql),
            ..Self::default()
        };
        for (index, statement) in statements(sql).enumerate() {
            let class = class(statement.clone());
            // After other statements, `END` may close the body of a function.
            let is_ambiguous = index > 0 && statement.clone().skip_any(&["end"]);
            outline.ends_transaction = class == Class::End && !is_ambiguous;
            outline.has_savepoint |= class < Class::End
                && statement
                    .clone()
                    .skip_any(&["savepoint", "release", "rollback"]);
            outline.has_copy |= statement.clone().skip_any(&["copy"]);
            outline.changes_schema |= changes_schema(statement);
            outline.class = match outline.class.max(class) {
                Class::Begin | Class::End if index > 0 => Class::Control,
                class => class,
            };
        }
        outline
    }
}

fn class(mut statement: Tokens<'_>) -> Class {
    const INERT: [&str; 7] = [
        "savepoint",
        "release",
        "show",
        "lock",
        "listen",
        "unlisten",
        "notify",
    ];
    const OPAQUE: [&str; 7] = [
        "copy",
        "fetch",
        "move",
        "execute",
        "checkpoint",
        "deallocate",
        "discard",
    ];
    if statement.skip_any(&["select", "values", "table", "("]) {
        Class::Select
    } else if statement.skip_any(&["insert", "update", "delete", "merge", "with"]) {
        Class::Write
    } else if statement.skip_any(&["begin", "start"]) {
        Class::Begin
    } else if statement.skip_any(&["commit", "end", "rollback", "abort"]) {
        statement.skip_any(&["work", "transaction"]);
        match statement.next() {
            None => Class::End,
            Some(word) if word.eq_ignore_ascii_case(b"to") => Class::Set,
            Some(_) => Class::Control,
        }
    } else if statement.skip_all(&["prepare", "transaction"]) {
        Class::Control
    } else if statement.skip_any(&["set", "reset"]) {
        Class::Set
    } else if statement.skip_any(&INERT) {
        Class::Inert
    } else if statement.skip_any(&OPAQUE) {
        Class::Opaque
    } else {
        Class::Utility
    }
}

fn changes_schema(mut statement: Tokens<'_>) -> bool {
    let creates = statement.skip_any(&["create"])
        || statement.skip_any(&["select"]) && statement.seek(&["into"]);
    if creates {
        // The identity shows a new temporary object, but not one that is replaced. An index may take
        // hours to build, and changes only plans.
        return !statement.skip_any(&["global", "local", "temp", "temporary", "unique", "index"]);
    }
    statement.skip_any(&["alter", "drop", "grant", "revoke", "import", "reassign"])
}

/// Whether `sql` may have a literal such as `'now'`, which the server evaluates as it parses.
///
/// The server has no way to report that. A literal with numeric escapes counts without being
/// decoded, since a wrong guess only keeps the statement out of the cache.
pub(crate) fn may_name_current_time(sql: &str) -> bool {
    const WORDS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];
    // Literals that follow one another are one literal.
    let mut texts = Vec::new();
    for token in Tokens::new(sql, Dialect::Postgres) {
        let Some(start) = token.iter().position(|byte| b"'$".contains(byte)) else {
            if token.eq_ignore_ascii_case(b"uescape") {
                return true;
            }
            texts.push(b' ');
            continue;
        };
        texts.extend(token[start..].iter().filter(|&&byte| byte != b'\''));
    }
    let is_numeric_escape = |pair: &[u8]| pair[0] == b'\\' && b"0123456789xuU+".contains(&pair[1]);
    let has_word = |text: &[u8]| {
        (text.split(|byte| !byte.is_ascii_alphabetic()))
            .any(|word| WORDS.iter().any(|it| word.eq_ignore_ascii_case(it)))
    };
    // A backslash may stand for the letter after it, or form a space with that letter.
    let unescaped: Vec<u8> = texts.iter().copied().filter(|&it| it != b'\\').collect();
    let after_spaces = texts.split(|&it| it == b'\\').filter_map(|it| it.get(1..));
    texts.windows(2).any(is_numeric_escape)
        || [&texts[..], &unescaped]
            .into_iter()
            .chain(after_spaces)
            .any(has_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_has_the_greatest_class_of_its_statements() {
        for (sql, class, ends_transaction) in [
            ("", Class::Inert, false),
            ("LOCK t; set local a = 1", Class::Set, false),
            ("rollback work to a; release a", Class::Set, false),
            ("set a = 1; (select 1)", Class::Select, false),
            ("begin read only;", Class::Begin, false),
            ("END transaction", Class::End, true),
            ("commit and chain", Class::Control, false),
            ("begin; delete from t; commit", Class::Control, true),
            (
                "create function f() begin atomic select 1; end",
                Class::Control,
                false,
            ),
        ] {
            let outline = Outline::of(sql.as_bytes());
            assert_eq!(
                (outline.class, outline.ends_transaction),
                (class, ends_transaction),
                "{sql}"
            );
        }
    }

    #[test]
    fn the_current_time_is_found_in_any_quoting() {
        for literal in [
            "'Tomorrow 12:00'",
            "$$now$$",
            "$a$now$a$",
            r"e'n\ow'",
            r"E'\156ow'",
            r"e'\tnow'",
            r"u&'\006Eow'",
            "u&'!006Eow' uescape '!'",
            "'n'\n'ow'",
            "'[today,)'",
        ] {
            assert!(
                may_name_current_time(&format!("select {literal}")),
                "{literal}"
            );
        }
        assert!(!may_name_current_time(
            r"select now(), 'snow', '\d', $1 as today"
        ));
    }
}
