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

/// The reason to refuse `sql` as a call on a pool, if all its statements only change the session.
pub(crate) fn refusal_on_pool(sql: &str) -> Option<String> {
    let mut changes = super::tokens(sql).statements().map(change);
    let what = changes.next()??;
    (changes.all(|change| change.is_some()) && !super::has_executable_comment(sql)).then(|| {
        format!(
            "this call only {what}, and the pool would undo that as soon as the call returns; keep \
             one connection with `acquire`, or use `setup` for a change that every borrower needs"
        )
    })
}

/// The change that a statement makes, if that is all that it does.
fn change(mut statement: Tokens<'_>) -> Option<&'static str> {
    if statement.skip_any(&["select", "do"]) {
        is_lock_call(statement).then_some("takes a lock")
    } else if statement.skip_all(&["lock"]) {
        Some("takes a lock")
    } else if statement.skip_all(&["set"]) {
        let lasts = LASTING_SETS.iter().any(|words| statement.skip_all(words))
            || LASTING_SCOPES
                .iter()
                .any(|scope| statement.clone().seek(&[scope]));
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

/// Whether the rest of a `SELECT` is one call of `GET_LOCK`, perhaps compared or named.
fn is_lock_call(mut rest: Tokens<'_>) -> bool {
    if !rest.skip_all(&["get_lock", "("]) {
        return false;
    }
    let mut depth = 1;
    rest.all(|token| {
        let is_more = depth == 0 && (token == b"," || token.eq_ignore_ascii_case(b"from"));
        depth += i32::from(token == b"(") - i32::from(token == b")");
        !is_more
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
