//! Recognises calls that do nothing but change the session.
//!
//! A call on a pool has a loan of its own, and the reset undoes its change as soon as it returns.
//! Such a call would report success and have no effect, so it is refused. This only catches a common
//! mistake: the reset does not depend on it.

use super::{Tokens, statements};

/// A kind of session state, and how to keep it.
#[derive(Clone, Copy)]
struct Change {
    what: &'static str,
    remedy: &'static str,
}

const SETTING: Change = Change {
    what: "changes a setting",
    remedy: "use SET LOCAL in a transaction, or the connector's `setting` for every borrower",
};
const LISTEN: Change = Change {
    what: "starts to listen",
    remedy: "use the pool's `listen`",
};
const LOCK: Change = Change {
    what: "takes a session lock",
    remedy: "use pg_advisory_xact_lock in a transaction",
};
const OBJECT: Change = Change {
    what: "makes a temporary object, a cursor or a prepared statement",
    remedy: "make it in the call or the transaction that uses it",
};

/// The reason to refuse `sql` as a call on a pool, if all its statements only change the session.
pub(crate) fn refusal_on_pool(sql: &str) -> Option<String> {
    let is_transaction_control =
        |statement: &Tokens<'_>| (statement.clone()).skip_any(&["begin", "start", "commit", "end"]);
    let mut changes = statements(sql.as_bytes())
        .filter(|statement| !is_transaction_control(statement))
        .map(change);
    let Change { what, remedy } = changes.next()??;
    changes.all(|it| it.is_some()).then(|| {
        format!(
            "this call only {what}, and the pool would undo that as soon as the call returns; \
             {remedy}, or keep one connection with `acquire`"
        )
    })
}

/// The change that a statement makes, if that is all that it does.
fn change(mut statement: Tokens<'_>) -> Option<Change> {
    let verb = statement.next()?;
    let is = |word: &str| verb.eq_ignore_ascii_case(word.as_bytes());
    if is("select") {
        select(statement)
    } else if is("set") {
        Some(SETTING)
    } else if is("listen") {
        Some(LISTEN)
    } else if is("create") {
        statement.skip_all(&["or", "replace"]);
        names_temporary_object(statement).then_some(OBJECT)
    } else if is("declare") || is("prepare") && !statement.skip_any(&["transaction"]) {
        Some(OBJECT)
    } else {
        None
    }
}

/// Whether the words after `CREATE` or `INTO` are like `TEMP TABLE` or `TABLE pg_temp.name`.
fn names_temporary_object(mut words: Tokens<'_>) -> bool {
    words.skip_any(&["global", "local"]);
    if words.skip_any(&["temp", "temporary"]) {
        return true;
    }
    words.skip_any(&["table", "view", "sequence", "function", "procedure", "type"]);
    words.skip_all(&["if", "not", "exists"]);
    words.skip_all(&["pg_temp", "."])
}

/// A `SELECT` only changes the session if it stores its rows in a temporary table, or if each of
/// its columns is a call that changes the session.
fn select(mut rest: Tokens<'_>) -> Option<Change> {
    if has_into(rest.0) {
        let mut table = rest.clone();
        if table.seek(&["into"]) && names_temporary_object(table) {
            return Some(OBJECT);
        }
    }
    rest.skip_all(&["*", "from"]);
    loop {
        while rest.skip_any(&["(", "not", "select"]) {}
        rest.skip_all(&["pg_catalog", "."]);
        let change = function(rest.next()?)?;
        skip_arguments(&mut rest)?;
        // A cast or an alias may follow. Another call may depend on the change.
        match rest.find(|it| matches!(*it, b"," | b"(") || it.eq_ignore_ascii_case(b"from")) {
            Some(b",") => {}
            Some(b"(") => return None,
            _ => return Some(change),
        }
    }
}

/// A quick test that spares most queries from being split into tokens.
fn has_into(sql: &[u8]) -> bool {
    sql.windows(4).any(|it| it.eq_ignore_ascii_case(b"into"))
}

fn function(name: &[u8]) -> Option<Change> {
    const FUNCTIONS: [(&[u8], Change); 5] = [
        (b"set_config", SETTING),
        (b"pg_advisory_lock", LOCK),
        (b"pg_advisory_lock_shared", LOCK),
        (b"pg_try_advisory_lock", LOCK),
        (b"pg_try_advisory_lock_shared", LOCK),
    ];
    let mut functions = FUNCTIONS.into_iter();
    functions.find_map(|(known, change)| known.eq_ignore_ascii_case(name).then_some(change))
}

/// Steps over a list in parentheses. `None` means that there is no complete one.
fn skip_arguments(tokens: &mut Tokens<'_>) -> Option<()> {
    let mut depth = tokens.skip_all(&["("]).then_some(1_usize)?;
    while depth > 0 {
        match tokens.next()? {
            b"(" => depth += 1,
            b")" => depth -= 1,
            _ => {}
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_that_only_changes_the_session_is_refused() {
        for sql in [
            "SET search_path = a",
            " /* why */ set local role a; -- more\n set time zone 'UTC';",
            "begin; set role a; commit",
            "Listen a",
            "prepare p as select 1",
            "declare c cursor with hold for select 1",
            "create temp table t (a int)",
            "create or replace temporary view v as select 1",
            "create table if not exists pg_temp.t (a int)",
            "select 1 into temp t",
            "select pg_catalog.pg_advisory_lock (1)",
            "SELECT pg_try_advisory_lock(hashtext($1))::int AS got",
            "select * from pg_try_advisory_lock(1, 2)",
            "select (select pg_try_advisory_lock_shared(1))",
            "select set_config('a.b', $1, false), set_config('role', r, true) from users",
        ] {
            assert!(refusal_on_pool(sql).is_some(), "{sql}");
        }
    }

    #[test]
    fn sql_that_does_anything_else_is_let_through() {
        for sql in [
            "",
            "begin",
            "set search_path = a; create table t ()",
            "create temp table t as select 1; insert into u table t",
            "select 1; set a.b = 1",
            "update t set a = 1",
            "insert into temp values (1)",
            "create table temp (a int)",
            "prepare transaction 'x'",
            "select 'set a = 1', set_config from t",
            "select pg_advisory_xact_lock(1)",
            "select pg_advisory_lock(1), work()",
            "select pg_try_advisory_lock(1) and work()",
            "select set_config('a.b', 'c', true), current_setting('a.b')",
            "select pg_advisory_lock(1",
        ] {
            assert_eq!(refusal_on_pool(sql), None, "{sql}");
        }
    }
}
