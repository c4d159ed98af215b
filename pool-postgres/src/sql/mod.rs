//! The little that the pool reads of a borrower's SQL.
//!
//! Nothing here decides whether a session is reset, since SQL can hide any effect in a function.

mod outline;
mod session_only;

use pool_sql::{Dialect, Tokens};

pub(crate) use outline::{Class, Outline, may_name_current_time};
pub(crate) use session_only::refusal_on_pool;

/// The functions that take an advisory lock for the whole session.
const SESSION_LOCKS: [&str; 4] = [
    "pg_advisory_lock",
    "pg_advisory_lock_shared",
    "pg_try_advisory_lock",
    "pg_try_advisory_lock_shared",
];

/// What a piece of SQL is for, as far as the tap must know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Other,
    /// Its only statement is a COPY.
    Copy,
    /// It only rolls back.
    Rollback,
    /// Its first statement commits.
    CommitsFirst,
    /// A later statement commits.
    CommitsLater,
}

impl Purpose {
    pub fn of(sql: &[u8]) -> Self {
        let mut purpose = Self::Other;
        for (index, mut statement) in statements(sql).enumerate() {
            let commits = statement.skip_any(&["commit", "end"])
                || statement.clone().skip_all(&["prepare", "transaction"]);
            purpose = match (commits, index) {
                (true, 0) => return Self::CommitsFirst,
                (true, _) => return Self::CommitsLater,
                (_, 0) if statement.skip_any(&["rollback", "abort"]) => Self::Rollback,
                (_, 0) if statement.skip_any(&["copy"]) => Self::Copy,
                _ if statement.skip_any(&["release"]) => purpose,
                _ => Self::Other,
            };
        }
        purpose
    }

    pub fn commits(self) -> bool {
        matches!(self, Self::CommitsFirst | Self::CommitsLater)
    }
}

/// If `sql` plainly changes the session: what it uses, and what lasts only for a transaction.
pub(crate) fn session_change(sql: &str) -> Option<(&'static str, &'static str)> {
    statements(sql.as_bytes()).find_map(|statement| command(&statement).or_else(|| call(statement)))
}

fn command(statement: &Tokens<'_>) -> Option<(&'static str, &'static str)> {
    const DIRECT: &str = "a pool that connects to the server itself";
    let starts = |words: &[&str]| statement.clone().skip_all(words);
    let set_for_transaction = ["local", "transaction", "constraints"];
    let temporary = ["create", "into"].iter().any(|before| {
        let mut rest = statement.clone();
        rest.seek(&[before]) && {
            rest.skip_all(&["or", "replace"]);
            rest.skip_any(&["global", "local"]);
            rest.skip_any(&["temp", "temporary"]) && !starts(&["insert"])
        }
    });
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
    } else if temporary
        && (starts(&["create"]) || starts(&["select"]))
        && !has(&["on", "commit", "drop"])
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

/// Each statement that is not empty.
fn statements(sql: &[u8]) -> impl Iterator<Item = Tokens<'_>> {
    Tokens::new(sql, Dialect::Postgres).statements()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_found_wherever_it_is_a_statement() {
        for (sql, purpose) in [
            ("COMMIT", Purpose::CommitsFirst),
            (
                " ; /* a /* b */ ; */ -- c\n end work;",
                Purpose::CommitsFirst,
            ),
            ("prepare  Transaction 'x'", Purpose::CommitsFirst),
            ("begin; select 'it''s'; commit", Purpose::CommitsLater),
            (
                "select $1; select $a$ $$ $a$; commit",
                Purpose::CommitsLater,
            ),
            ("select '\\'; commit", Purpose::CommitsLater),
            ("select e'\\'; commit'", Purpose::Other),
            ("select '; commit', \"; end\", $$; end$$", Purpose::Other),
            (
                "select case when true then 1 end; commitment",
                Purpose::Other,
            ),
            ("ROLLBACK TO a; RELEASE a", Purpose::Rollback),
            ("rollback; select pg_sleep(9)", Purpose::Other),
            ("Copy t from stdin;", Purpose::Copy),
            ("", Purpose::Other),
        ] {
            assert_eq!(Purpose::of(sql.as_bytes()), purpose, "{sql}");
        }
    }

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
            "select 'set a = 1; listen b', pg_advisory_xact_lock(1)",
            "select set_config('a.b', f(false), true)",
            "create function f() returns int set a.b = 1 as $$ ; set c = 1 $$",
        ] {
            assert_eq!(session_change(sql), None, "{sql}");
        }
    }

    #[test]
    fn no_text_makes_the_reader_panic() {
        let pieces = "' \" $ $a$ e \\ /* */ -- \n ; ( ) é 1 set_config create end";
        let pieces: Vec<_> = pieces.split(' ').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let sql: String = (0..random.usize(..9))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let length: usize = statements(sql.as_bytes()).map(|it| it.rest().len()).sum();
            assert!(length <= sql.len());
            let _ = (
                Outline::of(sql.as_bytes()),
                session_change(&sql),
                may_name_current_time(&sql),
            );
        }
    }
}
