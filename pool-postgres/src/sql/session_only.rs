//! Recognises calls that do nothing but change the session.
//!
//! A call on a pool has a loan of its own, and the reset undoes its change as soon as it returns.
//! Such a call would report success and have no effect, so it is refused. This only catches a common
//! mistake: the reset does not depend on it.

use std::collections::HashSet;

use pool_sql::Tokens;

use super::{SESSION_LOCKS, makes_temporary_object, mentions, statements};

/// A kind of session state, and how to keep it.
#[derive(Clone, Copy, PartialEq, Eq)]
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
    while statement.skip_any(&["("]) {}
    if makes_temporary_object(statement.clone()) {
        return Some(OBJECT);
    }
    let verb = statement.next()?;
    let is = |word: &str| verb.eq_ignore_ascii_case(word.as_bytes());
    if is("select") || is("values") {
        select(statement.clone()).or_else(|| lone_lock(statement))
    } else if is("with") {
        lone_lock(statement)
    } else if is("set") {
        Some(SETTING)
    } else if is("listen") {
        Some(LISTEN)
    } else if is("declare") || is("prepare") && !statement.skip_any(&["transaction"]) {
        Some(OBJECT)
    } else {
        None
    }
}

/// The change that a `SELECT` makes, if each of its columns is a call that changes the session.
fn select(mut rest: Tokens<'_>) -> Option<Change> {
    rest.skip_all(&["*", "from"]);
    loop {
        while rest.skip_any(&["(", "not", "select"]) {}
        rest.skip_all(&["pg_catalog", "."]);
        let change = function(rest.next()?)?;
        skip_arguments(&mut rest)?;
        // A cast or an alias may follow. Another call, or a joined table, may depend on the change.
        match rest.find(|it| is_any(it, &[",", "(", "from", "join"])) {
            Some(b",") => {}
            Some(token) if !is_any(token, &["from"]) => return None,
            _ => return Some(change),
        }
    }
}

/// Finds a session lock anywhere in a query that has no use for it, because it touches no table
/// and calls no other function.
fn lone_lock(mut rest: Tokens<'_>) -> Option<Change> {
    /// The words that can stand before a parenthesis and do no work.
    const HARMLESS: &str = "select values from where as materialized not and or in exists case \
        when then else cast coalesce varchar now pg_backend_pid";
    if !mentions(&rest, "advisory_lock") {
        return None;
    }
    let (mut lock, mut subqueries, mut has_from) = (None, HashSet::new(), false);
    let mut previous = &b""[..];
    while let Some(token) = rest.next() {
        let precedes = |words: &[&str]| rest.clone().skip_all(words);
        let is_name = matches!(token[0], b'"' | b'_' | b'a'..=b'z' | b'A'..=b'Z' | 0x80..);
        has_from |= is_any(token, &["from"]);
        if is_any(
            token,
            &["insert", "update", "delete", "merge", "into", "table"],
        ) {
            return None;
        } else if !is_name || is_any(token, &["pg_catalog"]) {
            // Neither says what the query does.
        } else if precedes(&["as", "("]) || precedes(&["as", "materialized"]) {
            subqueries.insert(token);
        } else if precedes(&["("]) {
            if function(token).is_some_and(|change| change == LOCK) {
                lock = Some(LOCK);
                skip_arguments(&mut rest)?;
            } else if !HARMLESS.split(' ').any(|word| is_any(token, &[word])) {
                return None;
            }
        } else if has_from
            && is_any(previous, &["from", "join", ","])
            && !subqueries.contains(token)
        {
            return None;
        }
        previous = token;
    }
    lock
}

fn is_any(token: &[u8], words: &[&str]) -> bool {
    (words.iter()).any(|word| token.eq_ignore_ascii_case(word.as_bytes()))
}

fn function(name: &[u8]) -> Option<Change> {
    let unquoted = name
        .strip_prefix(b"\"")
        .and_then(|it| it.strip_suffix(b"\""));
    let name = unquoted.unwrap_or(name);
    if is_any(name, &SESSION_LOCKS) {
        Some(LOCK)
    } else {
        is_any(name, &["set_config"]).then_some(SETTING)
    }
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
            "(select set_config('a.b', 'c', false))",
            r#"select "pg_try_advisory_lock"(1)"#,
            "values (pg_try_advisory_lock(1))",
            "select cast(pg_try_advisory_lock(1) as int)",
            "select case when pg_try_advisory_lock(hashtext('a')) then 1 else 0 end",
            "select 1 where pg_try_advisory_lock(1)",
            "select pg_backend_pid(), pg_try_advisory_lock(1)",
            "select got from pg_catalog.pg_try_advisory_lock(1) as got",
            "with l as (select pg_try_advisory_lock(1) as got) select got from l",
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
            "select * from set_config('app.tenant', $1, true) cross join orders",
            "with l as (select pg_advisory_lock(1)) select * from l, t",
            "with l as (select pg_advisory_lock(1)) insert into t select 1 from l",
            "select * from t where pg_try_advisory_lock(1)",
            "select case when pg_try_advisory_lock(1) then work() end",
            "select 'pg_advisory_lock(1)'",
        ] {
            assert_eq!(refusal_on_pool(sql), None, "{sql}");
        }
    }
}
