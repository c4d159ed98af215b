//! Reading a URL or a path.

use std::str::FromStr;

use percent_encoding::percent_decode_str;
use pool_core::ConfigError;
use pool_core::adapter::refuse_pool_option;

use crate::Sqlite;
use crate::config::Mode;

/// Reads a path, `:memory:`, a `sqlite:` URL or one of SQLite's `file:` URIs.
impl FromStr for Sqlite {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let text = text.trim();
        let (scheme, rest) = text.split_once(':').unwrap_or(("", text));
        let url = match (&*scheme.to_ascii_lowercase(), rest.strip_prefix("//")) {
            // As sqlx reads it: `sqlite://a.db` is relative, and `sqlite:///a.db` is absolute.
            ("sqlite" | "sqlite3", path) => path.unwrap_or(rest),
            ("file", Some(authority)) => local_path(authority)?,
            ("file", None) => rest,
            // One letter is a Windows drive. The text is not echoed, as it may hold a password.
            (_, Some(_)) if scheme.len() > 1 => {
                return refuse("not a SQLite URL: expected a path, `sqlite:` or `file:`");
            }
            _ if text.contains('?') && text.contains('=') => {
                return refuse("a path takes no options: write `sqlite:` before it");
            }
            _ if is_in_another_notation(text) => {
                return refuse("not a SQLite URL; if it is a file's name, write `./` before it");
            }
            _ => return at(text),
        };
        let (path, options) = url.split_once('?').unwrap_or((url, ""));
        let mut sqlite = at(without_slash_before_drive(&decode(path)?))?;
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            apply(&mut sqlite, decode(key)?.trim(), decode(value)?.trim())?;
        }
        Ok(sqlite)
    }
}

fn at(path: &str) -> Result<Sqlite, ConfigError> {
    match path {
        "" => refuse("no SQLite database is named: give a path, or `:memory:`"),
        _ if path.eq_ignore_ascii_case(":memory:") => Ok(Sqlite::memory()),
        _ => Ok(Sqlite::file(path)),
    }
}

/// Whether this is like `jdbc:sqlite:app.db`, `Data Source=app.db` or `"app.db"`. Taken as a path,
/// each would quietly get a new, empty database.
fn is_in_another_notation(text: &str) -> bool {
    let start = text.split(['/', '\\']).next().unwrap_or(text);
    let is_drive = matches!(start.as_bytes(), [_, b':', ..]);
    !is_drive && !text.eq_ignore_ascii_case(":memory:") && start.contains([':', '=', '"', '\''])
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
                "unknown option `{}` in a SQLite URL: expected `mode`, `immutable`, `vfs` or \
                 `cache`; set a pragma with `Sqlite::pragma` or in `setup`",
                key.escape_debug()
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

/// A URL writes `C:/app.db` as `/C:/app.db`.
fn without_slash_before_drive(path: &str) -> &str {
    match path.as_bytes() {
        [b'/', _, b':', ..] if cfg!(windows) => &path[1..],
        _ => path,
    }
}

fn decode(text: &str) -> Result<String, ConfigError> {
    match percent_decode_str(text).decode_utf8() {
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
            ("sqlite:app.db", "app.db"),
            ("SQLite://data/app.db", "data/app.db"),
            ("sqlite3:///var/my%20app.db?mode=rwc", "/var/my app.db"),
            ("file:app.db?cache=private&", "app.db"),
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
            ("\"app.db\"", "write `./`"),
            (":memory", "not a SQLite URL"),
            ("app.db?mode=ro", "write `sqlite:`"),
            ("file://app.db", "absolute path"),
            ("sqlite:a?mode=hunter2", "`mode` must be"),
            ("sqlite:a?key=hunter2", "unknown option `key`"),
            ("sqlite:a?max_connections=5", "`max_size`"),
            ("sqlite:%ff", "UTF-8"),
        ] {
            let error = text.parse::<Sqlite>().unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
