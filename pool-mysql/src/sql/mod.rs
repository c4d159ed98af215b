//! What we need to know about the borrower's SQL. None of this parses it.

mod named;
mod outline;
mod session_change;

pub(crate) use named::Template;
pub(crate) use outline::Outline;
pub(crate) use session_change::refusal_on_pool;

use pool_sql::{Dialect, Tokens};

pub(crate) fn tokens(sql: &str) -> Tokens<'_> {
    Tokens::new(sql, Dialect::MySql)
}

/// Whether `sql` may have a comment that some servers run as SQL, which its tokens leave out.
pub(crate) fn has_executable_comment(sql: &str) -> bool {
    sql.contains('!') && (sql.contains("/*!") || sql.contains("/*M!"))
}
