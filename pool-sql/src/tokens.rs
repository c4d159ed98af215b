//! Splitting SQL into statements and tokens. Nothing here parses it.

/// How a database writes comments and quoted text. An adapter picks the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// Block comments nest, `E'..'` has backslash escapes, and `$tag$` quotes.
    Postgres,
    /// `#` starts a comment, every string has backslash escapes, and backticks quote a name.
    MySql,
    /// Backticks and square brackets quote a name.
    Sqlite,
}

/// The tokens of some SQL: words, quoted texts with their quotes, and single punctuation marks.
/// Spaces and comments are left out.
///
/// ```
/// # use pool_sql::{Dialect, Tokens};
/// let mut tokens = Tokens::new("/* why */ SET local a = 'b'", Dialect::Postgres);
/// assert!(tokens.skip_all(&["set", "local"]));
/// assert_eq!(tokens.collect::<Vec<_>>(), [&b"a"[..], b"=", b"'b'"]);
/// ```
#[derive(Clone, Debug)]
pub struct Tokens<'a> {
    rest: &'a [u8],
    dialect: Dialect,
}

impl<'a> Tokens<'a> {
    /// The tokens of `sql`.
    pub fn new(sql: &'a (impl AsRef<[u8]> + ?Sized), dialect: Dialect) -> Self {
        let rest = sql.as_ref();
        Self { rest, dialect }
    }

    /// The text that has not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Splits the text at its semicolons, and leaves out the statements that are empty.
    pub fn statements(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            while self.skip_all(&[";"]) {}
            let start = self.rest;
            self.next()?;
            // Most SQL is one statement, and need not be split into tokens to its end.
            let length = if self.rest.contains(&b';') && self.any(|token| token == b";") {
                start.len() - self.rest.len() - 1
            } else {
                self.rest = b"";
                start.len()
            };
            Some(Self::new(&start[..length], self.dialect))
        })
    }

    /// Steps over these words, in any letter case, if they all come next.
    pub fn skip_all(&mut self, words: &[&str]) -> bool {
        let mut ahead = self.clone();
        let comes_next = |word: &&str| {
            (ahead.next()).is_some_and(|token| token.eq_ignore_ascii_case(word.as_bytes()))
        };
        let found = words.iter().all(comes_next);
        if found {
            *self = ahead;
        }
        found
    }

    /// Steps over the next token if it is one of these words.
    pub fn skip_any(&mut self, words: &[&str]) -> bool {
        let mut ahead = self.clone();
        let found = ahead.next().is_some_and(|token| {
            (words.iter()).any(|word| token.eq_ignore_ascii_case(word.as_bytes()))
        });
        if found {
            *self = ahead;
        }
        found
    }

    /// Steps to just after the first place where these words follow each other.
    pub fn seek(&mut self, words: &[&str]) -> bool {
        while !self.skip_all(words) {
            if self.next().is_none() {
                return false;
            }
        }
        true
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.rest = self.rest.trim_ascii_start();
        while let Some(length) = comment_length(self.rest, self.dialect) {
            self.rest = self.rest[length..].trim_ascii_start();
        }
        let token;
        (token, self.rest) = self.rest.split_at(token_length(self.rest, self.dialect)?);
        Some(token)
    }
}

fn comment_length(text: &[u8], dialect: Dialect) -> Option<usize> {
    let ends_line = |byte| byte == b'\n' || (byte == b'\r' && dialect == Dialect::Postgres);
    match (dialect, text) {
        // MySQL reads `1--1` as a subtraction.
        (Dialect::MySql, [b'-', b'-', b'!'..=u8::MAX, ..]) => None,
        (Dialect::MySql, [b'#', ..]) | (_, [b'-', b'-', ..]) => {
            Some(count_while(text, |byte| !ends_line(byte)))
        }
        (_, [b'/', b'*', ..]) => Some(block_comment_length(text, dialect == Dialect::Postgres)),
        _ => None,
    }
}

fn token_length(text: &[u8], dialect: Dialect) -> Option<usize> {
    Some(match (dialect, text) {
        (_, []) => return None,
        (Dialect::Postgres, [b'e' | b'E', b'\'', ..]) => 1 + quoted_length(&text[1..], true),
        (Dialect::Postgres, [b'$', ..]) => dollar_quoted_length(text),
        (Dialect::MySql | Dialect::Sqlite, [b'`', ..]) => quoted_length(text, false),
        (Dialect::Sqlite, [b'[', ..]) => text.len().min(count_while(text, |it| it != b']') + 1),
        (_, [b'\'' | b'"', ..]) => quoted_length(text, dialect == Dialect::MySql),
        _ => count_while(text, |byte| is_in_word(byte) || byte == b'$').max(1),
    })
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn count_while(text: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| belongs(byte)).count()
}

fn quoted_length(text: &[u8], has_backslash_escapes: bool) -> usize {
    let (quote, mut length) = (text[0], 1);
    loop {
        length += match text[length..] {
            [] => return length,
            [b'\\', _, ..] if has_backslash_escapes => 2,
            [first, second, ..] if first == quote && second == quote => 2,
            [first, ..] if first == quote => return length + 1,
            _ => 1,
        };
    }
}

fn block_comment_length(text: &[u8], nests: bool) -> usize {
    let (mut depth, mut length) = (1, 2);
    while depth > 0 {
        (depth, length) = match text[length..] {
            [] => break,
            [b'/', b'*', ..] if nests => (depth + 1, length + 2),
            [b'*', b'/', ..] => (depth - 1, length + 2),
            _ => (depth, length + 1),
        };
    }
    length
}

/// The length of `$tag$ .. $tag$`, or of a parameter such as `$1`.
fn dollar_quoted_length(text: &[u8]) -> usize {
    let name_end = 1 + count_while(&text[1..], is_in_word);
    if text.get(name_end) != Some(&b'$') || text[1].is_ascii_digit() {
        return name_end;
    }
    let (tag, body) = text.split_at(name_end + 1);
    let end = (0..body.len()).find(|&at| body[at] == b'$' && body[at..].starts_with(tag));
    end.map_or(text.len(), |at| at + 2 * tag.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_has_its_own_quotes_and_comments() {
        for (dialect, sql, expected) in [
            (Dialect::Postgres, "a /* /* */ ; */ #b", "a|#|b"),
            (
                Dialect::Postgres,
                r"'\' e'\'' $1 $a$ $$ $a$",
                r"'\'|e'\''|$1|$a$ $$ $a$",
            ),
            (
                Dialect::MySql,
                "a /* /* */ b # it's\n1--1 -- c",
                "a|b|1|-|-|1",
            ),
            (Dialect::MySql, r#"'\'' "\"" `a``'`"#, r#"'\''|"\""|`a``'`"#),
            (Dialect::Sqlite, "'\\' [it's] --a\r'\n$b", r"'\'|[it's]|$b"),
        ] {
            let tokens: Vec<&[u8]> = Tokens::new(sql, dialect).collect();
            assert_eq!(String::from_utf8_lossy(&tokens.join(&b'|')), expected);
        }
    }

    #[test]
    fn any_text_is_split_into_parts_of_itself() {
        let pieces = "' \" ` [ ] # $ $a$ e \\ /* */ -- \n ; é 1 end";
        let pieces: Vec<&str> = pieces.split(' ').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let sql: String = (0..random.usize(..9))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            for dialect in [Dialect::Postgres, Dialect::MySql, Dialect::Sqlite] {
                let tokens = Tokens::new(&sql, dialect);
                let whole: Vec<_> = tokens.clone().filter(|token| token != b";").collect();
                let by_statement: Vec<_> = tokens.statements().flatten().collect();
                let ends_in_dashes = dialect == Dialect::MySql && sql.contains("--;");
                assert!(whole == by_statement || ends_in_dashes, "{sql:?}");
            }
        }
    }
}
