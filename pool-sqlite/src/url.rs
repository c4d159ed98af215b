//! Reading a URL or a path.

use std::path::Path;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use pool_core::ConfigError;
use pool_core::adapter::{refuse_pool_option, unquote};

use crate::Sqlite;
use crate::config::Mode;

/// No VFS of SQLite's opens a longer path.
const MAX_PATH: usize = 1040;

/// Leaves room for a path with every byte escaped, and for the options.
const MAX_URL: usize = 4096;

/// Reads a path, `:memory:`, a `sqlite:` URL or one of SQLite's `file:` URIs.
impl FromStr for Sqlite {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let text = unquote(text);
        if text.len() > MAX_URL {
            return refuse(&format!("a SQLite URL or path has at most {MAX_URL} bytes"));
        }
        let (scheme, rest) = text.split_once(':').unwrap_or(("", text));
        match &*scheme.to_ascii_lowercase() {
            // As sqlx reads it: `sqlite://a.db` is relative, and `sqlite:///a.db` is absolute.
            "sqlite" | "sqlite3" => {
                let rest = rest.strip_prefix("//").unwrap_or(rest);
                // Go's and Python's tools wrap one of SQLite's own URIs in theirs.
                match rest.trim_start_matches('/').split_once(':') {
                    Some((inner, uri)) if inner.eq_ignore_ascii_case("file") => from_file_uri(uri),
                    _ => from_url(rest),
                }
            }
            "file" => from_file_uri(rest),
            // One letter is a Windows drive. The text is not echoed, as it may hold a password.
            _ if rest.starts_with("//") && scheme.len() > 1 => {
                refuse("not a SQLite URL: expected a path, `sqlite:` or `file:`")
            }
            _ if text.contains('?') && text.contains('=') => {
                refuse("a path takes no options: write `sqlite:` before it")
            }
            _ => refuse_other_notation(text).and_then(|()| from_path(text)),
        }
    }
}

/// Reads what follows `file:`.
fn from_file_uri(uri: &str) -> Result<Sqlite, ConfigError> {
    // SQLite ignores a fragment.
    let uri = uri.split_once('#').map_or(uri, |(uri, _)| uri);
    from_url(uri.strip_prefix("//").map_or(Ok(uri), local_path)?)
}

/// Reads an escaped path and its options.
fn from_url(url: &str) -> Result<Sqlite, ConfigError> {
    let (path, options) = url.split_once('?').unwrap_or((url, ""));
    refuse_other_notation(path)?;
    let mut sqlite = from_path(without_leading_slash(&decode(path)?))?;
    for option in options.split('&').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        apply(&mut sqlite, decode(key)?.trim(), decode(value)?.trim())?;
    }
    Ok(sqlite)
}

fn from_path(path: &str) -> Result<Sqlite, ConfigError> {
    if is_memory(path) {
        return Ok(Sqlite::memory());
    }
    if path.contains(char::is_control) {
        return refuse("a SQLite path has a control character, such as a line end or `%00`");
    }
    check_path(path.as_ref())?;
    Ok(Sqlite::file(path))
}

/// SQLAlchemy and others write it after a slash, as `sqlite:///:memory:`.
fn is_memory(path: &str) -> bool {
    path.trim_matches('/').eq_ignore_ascii_case(":memory:")
}

/// Refuses a path that SQLite would cut short or fail to open, or that is not meant as one.
pub(crate) fn check_path(path: &Path) -> Result<(), ConfigError> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let starts_with = |prefix: &str| {
        (bytes.get(..prefix.len())).is_some_and(|it| it.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    if bytes.is_empty() {
        refuse("no SQLite database is named: give a path, or `:memory:`")
    } else if bytes.len() > MAX_PATH {
        refuse(&format!("a SQLite path has at most {MAX_PATH} bytes"))
    } else if bytes.contains(&0) {
        refuse("a SQLite path cannot hold a NUL byte")
    } else if [":memory:", "file:", "sqlite:"]
        .into_iter()
        .any(starts_with)
    {
        refuse("a SQLite URL was given as a path: parse it, or write `./` before a file's name")
    } else {
        Ok(())
    }
}

/// Refuses text like `jdbc:sqlite:app.db`, `Data Source=app.db`, `app.db;Version=3` or `${URL}`.
/// Taken as a path, each would quietly get a new, empty database.
fn refuse_other_notation(path: &str) -> Result<(), ConfigError> {
    let first = path.split(['/', '\\']).find(|part| !part.is_empty());
    let first = first.unwrap_or_default();
    let is_drive = matches!(first.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    let is_foreign = (first.contains([':', '=']) && !is_drive && !is_memory(path))
        || path.starts_with(['"', '\'', '`', '$', '<', '{'])
        || path.ends_with(['"', '\'', '`', ';'])
        || (path.split_once(';')).is_some_and(|(_, options)| options.contains('='));
    if is_foreign && !path.starts_with("./") {
        return refuse("not a SQLite URL; if it is a file's name, write `./` before it");
    }
    Ok(())
}

fn apply(sqlite: &mut Sqlite, key: &str, value: &str) -> Result<(), ConfigError> {
    refuse_pool_option(key)?;
    match (&*key.to_ascii_lowercase(), &*value.to_ascii_lowercase()) {
        ("mode", "ro") => sqlite.mode = Mode::ReadOnly,
        ("mode", "rw") => sqlite.mode = Mode::ReadWrite,
        ("mode", "rwc") => sqlite.mode = Mode::Create,
        ("mode", "memory") | ("vfs", "memdb") => sqlite.path = None,
        ("mode", _) => return refuse("`mode` must be `ro`, `rw`, `rwc` or `memory`"),
        ("vfs", _) => sqlite.parameters.push(("vfs", value.to_owned())),
        ("immutable", "1" | "true") => sqlite.parameters.push(("immutable", "1".to_owned())),
        // A shared cache is how other pools share a database in memory, which ours always does.
        ("immutable", "0" | "false") | ("cache", "private" | "shared") => {}
        ("immutable", _) => return refuse("`immutable` must be `true` or `false`"),
        ("cache", _) => return refuse("`cache` must be `private` or `shared`"),
        _ => {
            return refuse(&format!(
                "unknown option `{:.64}` in a SQLite URL: expected `mode`, `immutable`, `vfs` or \
                 `cache`; set a pragma with `Sqlite::pragma` or in `setup`",
                key.escape_debug().to_string()
            ));
        }
    }
    Ok(())
}

fn local_path(authority_and_path: &str) -> Result<&str, ConfigError> {
    let start = authority_and_path.find('/');
    let (host, path) = authority_and_path.split_at(start.unwrap_or(authority_and_path.len()));
    if host.is_empty() || host.eq_ignore_ascii_case("localhost") {
        return Ok(path);
    }
    refuse("`file://` must be followed by an absolute path; write `file:` before a relative one")
}

/// A URL writes `C:/app.db` as `/C:/app.db`, and SQLAlchemy writes `./app.db` as `/./app.db`.
fn without_leading_slash(path: &str) -> &str {
    match path.as_bytes() {
        [b'/', _, b':', ..] if cfg!(windows) => &path[1..],
        [b'/', b'.', b'/', ..] | [b'/', b'.', b'.', b'/', ..] => &path[1..],
        _ => path,
    }
}

fn decode(text: &str) -> Result<String, ConfigError> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if text.contains('\0') => refuse("a SQLite URL cannot hold `%00`"),
        Ok(text) => Ok(text.into_owned()),
        Err(_) => refuse("a `%` escape in the SQLite URL is not UTF-8"),
    }
}

fn refuse<T>(why: &str) -> Result<T, ConfigError> {
    Err(ConfigError::new(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Sqlite {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_of_a_file_gives_its_path() {
        for (text, path) in [
            ("app.db", "app.db"),
            (" data/100%25?.db\r\n", "data/100%25?.db"),
            (r"C:\data\app.db", r"C:\data\app.db"),
            ("./at=12:00.db", "./at=12:00.db"),
            ("\"app.db\"", "app.db"),
            (" 'sqlite://app.db?mode=rw'\r\n", "app.db"),
            ("sqlite:app.db", "app.db"),
            ("SQLite://data/app.db", "data/app.db"),
            ("sqlite3:///var/my%20app.db?mode=rwc", "/var/my app.db"),
            ("file:app.db?cache=private&", "app.db"),
            ("sqlite://file:app.db?mode=rwc", "app.db"),
            ("sqlite:///file:/var/app.db", "/var/app.db"),
            ("sqlite:///./app.db", "./app.db"),
            ("sqlite:bob's.db", "bob's.db"),
            ("file:app.db#main", "app.db"),
            ("file:///var/app.db", "/var/app.db"),
            ("file://localhost/var/app.db", "/var/app.db"),
        ] {
            assert_eq!(parse(text).path, Some(path.into()), "{text}");
        }
    }

    #[test]
    fn every_spelling_of_memory_names_no_file() {
        for text in [
            ":memory:",
            ":MEMORY:",
            "sqlite::memory:",
            "sqlite://:memory:",
            "sqlite:///:memory:",
            "sqlite://file::memory:?cache=shared",
            "sqlite3:file::memory:",
            "sqlite:///file:name?mode=memory",
            "sqlite:%3Amemory%3A",
            "file:///:memory:",
            "file::memory:?cache=shared",
            "file:name?mode=memory&cache=shared",
            "file:/name?vfs=memdb",
        ] {
            assert_eq!(parse(text).path, None, "{text}");
        }
    }

    #[test]
    fn options_are_read_in_any_case() {
        assert_eq!(parse("sqlite:a?Mode=RO").mode, Mode::ReadOnly);
        assert_eq!(parse("sqlite:a?mode=rw").mode, Mode::ReadWrite);
        assert_eq!(parse("sqlite:a?mode=ro").must_exist().mode, Mode::ReadOnly);
        let immutable = parse("sqlite:a?immutable=True").parameters;
        assert_eq!(immutable, [("immutable", "1".to_owned())]);
    }

    #[test]
    fn a_refusal_names_the_cause_and_no_secret() {
        for (text, cause) in [
            (" ", "no SQLite database"),
            ("sqlite://", "no SQLite database"),
            ("postgres://app:hunter2@db/app", "not a SQLite URL"),
            ("jdbc:sqlite:app.db", "not a SQLite URL"),
            (
                "Data Source=/var/app.db;Password=hunter2",
                "not a SQLite URL",
            ),
            ("\"app.db", "write `./`"),
            (":memory", "not a SQLite URL"),
            ("app.db?mode=ro", "write `sqlite:`"),
            ("file://app.db", "absolute path"),
            ("sqlite:a?mode=hunter2", "`mode` must be"),
            ("sqlite:a?key=hunter2", "unknown option `key`"),
            ("sqlite:a?max_connections=5", "`max_size`"),
            ("sqlite:%ff", "UTF-8"),
            ("sqlite::memory", "not a SQLite URL"),
            ("sqlite:sqlite:app.db", "not a SQLite URL"),
            ("sqlite://app:hunter2@/app.db", "not a SQLite URL"),
            ("data/app.db;Password=hunter2", "not a SQLite URL"),
            ("${DATABASE_URL}", "not a SQLite URL"),
            ("sqlite:app.db%00.bak", "%00"),
            ("sqlite:app.db?vfs=unix%00", "%00"),
            ("app.db\0.bak", "control character"),
            ("app.db\nother.db", "control character"),
            (&"a".repeat(2000), "at most 1040 bytes"),
            (&"a".repeat(10_000_000), "at most 4096 bytes"),
        ] {
            let error = text.parse::<Sqlite>().unwrap_err().to_string();
            assert!(
                error.contains(cause) && error.len() < 300 && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
