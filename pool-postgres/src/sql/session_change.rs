//! Recognises SQL whose change outlasts its transaction, and so would reach a pooler's other clients.

use pool_sql::Tokens;

use super::{SESSION_LOCKS, makes_temporary_object, statements};

/// If `sql` plainly changes the session: what it uses, and what lasts only for a transaction.
pub(crate) fn session_change(sql: &str) -> Option<(&'static str, &'static str)> {
    statements(sql.as_bytes()).find_map(|statement| command(&statement).or_else(|| call(statement)))
}

fn command(statement: &Tokens<'_>) -> Option<(&'static str, &'static str)> {
    const DIRECT: &str = "a pool that connects to the server itself";
    let starts = |words: &[&str]| statement.clone().skip_all(words);
    let set_for_transaction = ["local", "transaction", "constraints"];
    let has = |words: &[&str]| statement.clone().seek(words);
    if starts(&["set"]) && !set_for_transaction.iter().any(|it| starts(&["set", it])) {
        Some(("SET", "SET LOCAL in a transaction"))
    } else if starts(&["listen"]) {
        Some(("LISTEN", DIRECT))
    } else if starts(&["load"]) {
        Some(("LOAD", DIRECT))
    } else if starts(&["prepare"]) && !starts(&["prepare", "transaction"]) {
        Some(("PREPARE", "a query with parameters"))
    } else if starts(&["declare"]) && has(&["with", "hold", "for"]) {
        Some(("a cursor WITH HOLD", "a plain cursor in a transaction"))
    } else if makes_temporary_object(statement.clone())
        && !has(&["on", "commit", "drop"])
        // These have no `ON COMMIT DROP`, and migrations use them within one transaction.
        && !["function", "procedure", "type"].iter().any(|kind| has(&[kind, "pg_temp"]))
    {
        Some(("a temporary object", "ON COMMIT DROP in a transaction"))
    } else {
        None
    }
}

fn call(mut statement: Tokens<'_>) -> Option<(&'static str, &'static str)> {
    loop {
        if SESSION_LOCKS
            .iter()
            .any(|name| statement.skip_all(&[name, "("]))
        {
            let remedy = "pg_advisory_xact_lock in a transaction";
            return Some(("a session's advisory lock", remedy));
        }
        if statement.skip_all(&["set_config", "("]) && ends_with_false(statement.clone()) {
            let remedy = "set_config(.., true) in a transaction";
            return Some(("set_config(.., false)", remedy));
        }
        statement.next()?;
    }
}

/// Whether the last of these arguments is `false`. The search is cut short, to stay linear.
fn ends_with_false(arguments: Tokens<'_>) -> bool {
    let (mut depth, mut last) = (0_usize, &b""[..]);
    for token in arguments.take(256) {
        match token {
            b")" if depth == 0 => return last.eq_ignore_ascii_case(b"false"),
            b")" => depth -= 1,
            b"(" => depth += 1,
            _ => {}
        }
        last = token;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_outlasts_a_transaction_is_told_from_what_does_not() {
        for sql in [
            "SET search_path = a",
            "select 1; /**/ set session role a",
            "Listen a",
            "prepare p as select 1",
            "create temp table t (a int)",
            "create or replace temporary view v as select 1",
            "select 1 into temp t",
            "create table pg_temp.t (a int)",
            "declare c cursor with hold for select 1",
            "select pg_catalog.pg_advisory_lock (1)",
            "select set_config('a.b', lower($1), FALSE)",
        ] {
            assert!(session_change(sql).is_some(), "{sql}");
        }
        for sql in [
            "SET LOCAL search_path = a",
            "set transaction read only; set constraints all deferred",
            "update t set a = 1",
            "insert into temp values (1)",
            "create table temp (a int)",
            "create temp table t (a int) on commit drop",
            "create function pg_temp.f() returns int return 1",
            "select 'set a = 1; listen b', pg_advisory_xact_lock(1)",
            "select set_config('a.b', f(false), true)",
            "create function f() returns int set a.b = 1 as $$ ; set c = 1 $$",
        ] {
            assert_eq!(session_change(sql), None, "{sql}");
        }
    }
}
