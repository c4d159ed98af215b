//! Recognises calls that do nothing but change the session.
//!
//! On a pool, the reset would undo such a call as soon as it returned, so the call is refused. This
//! only catches a common mistake: the reset does not depend on it.

use pool_sql::Tokens;

/// The words after which a `SET` reaches beyond the session.
const LASTING_SETS: &[&[&str]] = &[
    &["password"],
    &["default", "role"],
    &["statement"],
    &["resource"],
];
const LASTING_SCOPES: &[&str] = &["global", "persist", "persist_only"];
/// The words that can stand before a parenthesis beside a lock, and do no work.
const HARMLESS: &[&str] = &[
    "and",
    "case",
    "cast",
    "coalesce",
    "connection_id",
    "else",
    "if",
    "ifnull",
    "not",
    "or",
    "select",
    "then",
    "when",
    "where",
];

/// The reason to refuse `sql` as a call on a pool, if all its statements only change the session.
pub(crate) fn refusal_on_pool(sql: &str) -> Option<String> {
    let sql = inside_executable_comment(sql).unwrap_or(sql);
    let mut changes = super::tokens(sql).statements().map(change);
    let what = changes.next()??;
    (changes.all(|change| change.is_some()) && !super::has_executable_comment(sql)).then(|| {
        format!(
            "this call only {what}, and the pool would undo that as soon as the call returns; keep \
             one connection with `acquire`, or use `setup` for a change that every borrower needs"
        )
    })
}

/// The SQL in a text like `/*!40101 SET NAMES utf8 */`, which is how dumps write their settings.
fn inside_executable_comment(sql: &str) -> Option<&str> {
    let sql = sql.trim_ascii().trim_end_matches(';').trim_ascii_end();
    let inside = sql.strip_prefix("/*!")?.strip_suffix("*/")?;
    Some(inside.trim_start_matches(|it: char| it.is_ascii_digit()))
}

/// The change that a statement makes, if that is all that it does.
fn change(mut statement: Tokens<'_>) -> Option<&'static str> {
    if statement.skip_any(&["select", "do"]) {
        only_takes_lock(statement).then_some("takes a lock")
    } else if statement.skip_all(&["lock"]) || statement.skip_all(&["backup", "lock"]) {
        Some("takes a lock")
    } else if statement.skip_all(&["flush"]) {
        let locks = statement.clone().seek(&["read", "lock"]) || statement.seek(&["for", "export"]);
        locks.then_some("takes a lock")
    } else if statement.skip_all(&["set"]) {
        let lasts =
            LASTING_SETS.iter().any(|words| statement.skip_all(words)) || assigns_global(statement);
        (!lasts).then_some("changes a setting or a variable")
    } else if statement.skip_all(&["use"]) {
        Some("changes the default database")
    } else if statement.skip_all(&["prepare"]) {
        Some("prepares a statement")
    } else if statement.skip_all(&["handler"]) {
        statement.seek(&["open"]).then_some("opens a handler")
    } else if statement.skip_all(&["create"]) {
        statement.skip_all(&["or", "replace"]);
        statement
            .skip_all(&["temporary"])
            .then_some("makes a temporary table")
    } else {
        None
    }
}

/// Whether one of the assignments of a `SET` is to a variable of the whole server.
fn assigns_global(mut rest: Tokens<'_>) -> bool {
    loop {
        rest.skip_all(&["@", "@"]);
        if rest.skip_any(LASTING_SCOPES) {
            return true;
        }
        if !skip_to(b",", &mut rest) {
            return false;
        }
    }
}

/// Whether the rest of a `SELECT` calls `GET_LOCK`, and has no use for the lock, because it touches
/// no table and calls no other function.
fn only_takes_lock(mut rest: Tokens<'_>) -> bool {
    let mut takes_lock = false;
    loop {
        if rest.skip_all(&["get_lock", "("]) {
            takes_lock = skip_to(b")", &mut rest);
        } else if !rest.skip_all(&["from", "dual"]) && !rest.skip_any(HARMLESS) {
            let Some(token) = rest.next() else {
                return takes_lock;
            };
            let is_name = token.len() > 1 || token[0].is_ascii_alphabetic();
            if token.eq_ignore_ascii_case(b"from") || is_name && rest.skip_all(&["("]) {
                return false;
            }
        }
    }
}

/// Steps to just after the next `end` that is not inside further parentheses, if there is one.
fn skip_to(end: &[u8], tokens: &mut Tokens<'_>) -> bool {
    let mut depth = 0_isize;
    tokens.any(|token| {
        let is_end = depth == 0 && token == end;
        depth += isize::from(token == b"(") - isize::from(token == b")");
        is_end
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_with_no_other_effect_is_a_session_change() {
        for sql in [
            "set @a = 1; SET NAMES latin1;",
            "SELECT GET_LOCK(CONCAT('a', ?), 0) = 1 AS got",
            "SELECT COALESCE(GET_LOCK(?, 0), 0), (GET_LOCK('b', 0)) FROM DUAL",
            "SELECT CAST(IF(GET_LOCK('a', 0), 1, 0) AS SIGNED)",
            "FLUSH TABLES WITH READ LOCK",
            "FLUSH TABLES t FOR EXPORT",
            "BACKUP LOCK t",
            "SET sql_mode = CONCAT(@@GLOBAL.sql_mode, @@GLOBAL.sql_mode)",
            "/*!40014 SET FOREIGN_KEY_CHECKS=0 */;\n",
            "USE app",
            "LOCK TABLES t READ",
            "CREATE OR REPLACE TEMPORARY TABLE t (n INT)",
        ] {
            assert!(refusal_on_pool(sql).is_some(), "{sql}");
        }
        for sql in [
            "",
            "SET @a = 1; INSERT INTO t VALUES (@a)",
            "SET @@GLOBAL.read_only = 1",
            "SET @a = f(1, 2), GLOBAL read_only = 1",
            "FLUSH TABLES",
            "SELECT GET_LOCK('a', 0) FROM t",
            "SELECT IF(GET_LOCK('a', 0), f(), 0)",
            "SELECT IF(1, 2, 3)",
            "/*!40101 SET @a = 1 */; /*!40101 DROP TABLE t */",
            "SET PASSWORD = 'x'",
            "SET STATEMENT max_statement_time = 1 FOR DELETE FROM t",
            "SET @a = 1; /*!50000 DELETE FROM t */",
            "SELECT GET_LOCK('a', 0), work()",
            "CREATE TABLE temporary (n INT)",
        ] {
            assert!(refusal_on_pool(sql).is_none(), "{sql}");
        }
    }
}
