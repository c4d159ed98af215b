//! What may be shown of a statement: its text without literals or comments, and a short summary.

use crate::{Dialect, Tokens};

/// The most that is shown of a statement's text, in bytes.
const LONGEST_TEXT: usize = 2048;
/// How many tokens are searched for a statement's table.
const SUMMARY_TOKENS: usize = 512;

/// `sql` with a `?` for each literal, and without its comments.
pub(super) fn text(sql: &str, dialect: Dialect) -> String {
    let (mut tokens, mut shown) = (Tokens::new(sql, dialect), String::new());
    // The value in a `SET` or a `PRAGMA` may be a bare word.
    let (mut starts_statement, mut is_setting, mut in_value) = (true, false, false);
    loop {
        let unread = tokens.rest().len();
        let Some(token) = tokens.next() else {
            return shown;
        };
        if unread > token.len() + tokens.rest().len() && !shown.is_empty() {
            shown.push(' ');
        }
        if starts_statement {
            is_setting = is_any(token, &["set", "pragma"]);
        }
        starts_statement = token == b";";
        in_value &= !starts_statement;
        let is_hidden = in_value || is_literal(token, dialect);
        if is_ambiguous(token)
            || shown.len() + if is_hidden { 1 } else { token.len() } > LONGEST_TEXT
        {
            return shown + "...";
        }
        if !is_hidden {
            shown += &String::from_utf8_lossy(token);
        } else if shown.ends_with("?.") {
            shown.pop();
        } else if !shown.ends_with('?') {
            shown.push('?');
        }
        in_value |= is_setting && is_any(token, &["=", "to", "("]);
    }
}

/// Whether a backslash escapes a quote depends on the session, so what follows a token that has one
/// may be inside a literal.
fn is_ambiguous(token: &[u8]) -> bool {
    (token.windows(2)).any(|pair| matches!(pair, [b'\\', b'\'' | b'"']))
}

fn is_literal(token: &[u8], dialect: Dialect) -> bool {
    match token {
        [b'0'..=b'9' | b'\'', ..] | [b'e' | b'E', b'\'', ..] => true,
        // MySQL and SQLite may read this as a string.
        [b'"', ..] => dialect != Dialect::Postgres,
        [b'$', rest @ ..] => rest.contains(&b'$'),
        _ => is_any(token, &["true", "false"]),
    }
}

/// The first statement's verb and its first table, such as `SELECT orders`.
pub(super) fn summary(sql: &str, dialect: Dialect) -> Option<String> {
    let mut tokens = Tokens::new(sql, dialect);
    let verb = word(tokens.next()?)?.to_ascii_uppercase();
    let table = match verb.as_str() {
        "UPDATE" => table_name(tokens),
        "SELECT" | "DELETE" => table_after("from", tokens),
        "INSERT" | "MERGE" | "REPLACE" => table_after("into", tokens),
        _ => None,
    };
    Some(table.map_or(verb.clone(), |table| format!("{verb} {table}")))
}

fn table_after(keyword: &str, mut tokens: Tokens<'_>) -> Option<String> {
    let mut parentheses = 0_i32;
    for _ in 0..SUMMARY_TOKENS {
        match tokens.next()? {
            b"(" => parentheses += 1,
            b")" => parentheses -= 1,
            token if token == b";" || is_ambiguous(token) => break,
            token if parentheses == 0 && is_any(token, &[keyword]) => return table_name(tokens),
            _ => {}
        }
    }
    None
}

fn table_name(mut tokens: Tokens<'_>) -> Option<String> {
    let first = word(tokens.next()?)?;
    match tokens.skip_all(&["."]) {
        true => Some(format!("{first}.{}", word(tokens.next()?)?)),
        false => Some(first.to_owned()),
    }
}

/// The token, if it is a plain word of a length that a name can have.
fn word(token: &[u8]) -> Option<&str> {
    let is_plain = token
        .iter()
        .all(|it| it.is_ascii_alphanumeric() || *it == b'_');
    let is_word = is_plain && token.len() <= 64 && !token[0].is_ascii_digit();
    str::from_utf8(token).ok().filter(|_| is_word)
}

fn is_any(token: &[u8], words: &[&str]) -> bool {
    (words.iter()).any(|word| token.eq_ignore_ascii_case(word.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Dialect::{MySql, Postgres, Sqlite};

    #[test]
    fn no_literal_or_comment_is_shown() {
        for (dialect, sql, expected) in [
            (
                Postgres,
                "select  \"Id\", t1.a /* x */ from t1 where b = 'x''x' and c > -1.5 or $1 = true",
                "select \"Id\", t1.a from t1 where b = ? and c > -? or $1 = ?",
            ),
            (
                Postgres,
                "do $a$ x $a$; select $$x$$, E'x', x'0', 0x1F -- x",
                "do ?; select ?, ?, x?, ?",
            ),
            (Postgres, "set a.b to x; select b", "set a.b to ?; select b"),
            (Postgres, r"select 'x\', x', b", "select ..."),
            (Postgres, "select 'x", "select ?"),
            (
                MySql,
                "# x's\nselect \"x\", `a`, ? /*! x */",
                "select ?, `a`, ?",
            ),
            (MySql, r"select 'x\', 'x'", "select ..."),
            (
                Sqlite,
                "pragma key(x); select \"x\", ?1, $a",
                "pragma key(?; select ?, ?, $a",
            ),
        ] {
            assert_eq!(text(sql, dialect), expected);
        }
    }

    #[test]
    fn a_long_statement_is_cut_short() {
        let shown = text(
            &format!("insert into t values {}", "(1, 'é'), ".repeat(10_000)),
            Postgres,
        );
        assert!(shown.len() <= LONGEST_TEXT + 4 && shown.ends_with("..."));
    }

    #[test]
    fn the_summary_is_the_verb_and_the_table() {
        for (sql, expected) in [
            (
                "select extract(year from d) from shop.orders o",
                Some("SELECT shop.orders"),
            ),
            ("Insert into t values (1)", Some("INSERT t")),
            ("update t set a = 1", Some("UPDATE t")),
            ("select 1; select * from t", Some("SELECT")),
            ("select * from 'x'", Some("SELECT")),
            ("'x'", None),
            ("", None),
        ] {
            assert_eq!(summary(sql, Postgres).as_deref(), expected);
        }
        let ambiguous = r"select 'C:\', 'a note from x'";
        assert_eq!(summary(ambiguous, MySql).as_deref(), Some("SELECT"));
    }
}
