//! The little that the pool reads of a borrower's SQL.
//!
//! Nothing here decides whether a session is reset, since SQL can hide any effect in a function.

mod outline;
mod session_change;
mod session_only;

use pool_sql::{Dialect, Tokens};

pub(crate) use outline::{Class, Outline, may_name_current_time};
pub(crate) use session_change::session_change;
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
    /// Its only statement changes rows, as an `UPDATE` does.
    Write,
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
                (_, 0) if changes_rows(statement.clone()) => Self::Write,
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

/// Each statement that is not empty.
fn statements(sql: &[u8]) -> impl Iterator<Item = Tokens<'_>> {
    Tokens::new(sql, Dialect::Postgres).statements()
}

fn changes_rows(mut statement: Tokens<'_>) -> bool {
    const VERBS: [&str; 4] = ["insert", "update", "delete", "merge"];
    if !statement.skip_any(&["with"]) {
        return statement.skip_any(&VERBS);
    }
    while let Some(token) = statement.next() {
        if matches!(token, b"(" | b")") && statement.skip_any(&VERBS) {
            return true;
        }
    }
    false
}

/// Whether a `CREATE` or a `SELECT .. INTO` has words like `TEMP TABLE` or `TABLE pg_temp.name`.
fn makes_temporary_object(mut statement: Tokens<'_>) -> bool {
    let makes_object = statement.skip_any(&["create"])
        || statement.skip_any(&["select"])
            && mentions(&statement, "into")
            && statement.seek(&["into"]);
    if !makes_object {
        return false;
    }
    statement.skip_all(&["or", "replace"]);
    statement.skip_any(&["global", "local"]);
    if statement.skip_any(&["temp", "temporary"]) {
        return true;
    }
    statement.skip_any(&["table", "view", "sequence", "function", "procedure", "type"]);
    statement.skip_all(&["if", "not", "exists"]);
    statement.skip_all(&["pg_temp", "."])
}

/// A quick test that spares most queries from being split into tokens.
fn mentions(sql: &Tokens<'_>, text: &str) -> bool {
    (sql.rest().windows(text.len())).any(|it| it.eq_ignore_ascii_case(text.as_bytes()))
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
            ("Update t set a = 1 returning a", Purpose::Write),
            (
                "with d as (delete from t returning a) table d",
                Purpose::Write,
            ),
            (
                "with s as (table t) select from s for update",
                Purpose::Other,
            ),
            ("", Purpose::Other),
        ] {
            assert_eq!(Purpose::of(sql.as_bytes()), purpose, "{sql}");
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
