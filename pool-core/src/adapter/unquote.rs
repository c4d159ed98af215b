//! Connection strings as they come out of files and variables.

/// Removes what editors and `.env` files leave around a connection string: a byte order mark,
/// white space, and one pair of quotes.
///
/// A shell removes the quotes of `DATABASE_URL="postgres://db/shop"`, but Docker's `--env-file` and
/// other loaders keep them.
///
/// ```
/// # use pool_core::adapter::unquote;
/// assert_eq!(unquote(" \"postgres://db/shop\"\r\n"), "postgres://db/shop");
/// ```
pub fn unquote(text: &str) -> &str {
    const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”')];
    let text = text.trim_start_matches('\u{feff}').trim();
    let inside = |(open, close)| text.strip_prefix(open)?.strip_suffix(close);
    QUOTES.into_iter().find_map(inside).map_or(text, str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_matching_pair_of_quotes_is_removed() {
        for typed in [
            "a='b'",
            "\u{feff}\"a='b'\"\r\n",
            "' a='b' '",
            "“a='b'”\u{a0}",
        ] {
            assert_eq!(unquote(typed), "a='b'");
        }
        for unpaired in ["\"", "\"a", "'a\""] {
            assert_eq!(unquote(unpaired), unpaired);
        }
    }
}
