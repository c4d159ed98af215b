//! What each pragma does to a connection, and setting one so that a mistake cannot go unnoticed.

use std::time::{Duration, Instant};

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OptionalExtension, ffi};

use crate::error::failure;

/// Pragmas whose argument names what to inspect or maintain. They set nothing.
const COMMANDS: &[&str] = &[
    "foreign_key_check",
    "foreign_key_list",
    "incremental_vacuum",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "optimize",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
    "wal_checkpoint",
];

/// Pragmas whose value is kept by the file or by the process, and not by the connection.
const STORED_ELSEWHERE: &[&str] = &[
    "application_id",
    "hard_heap_limit",
    "schema_version",
    "soft_heap_limit",
    "temp_store_directory",
    "user_version",
];

/// Pragmas that are set by a word and read back as its index here.
const ENUMERATIONS: &[(&str, &[&str])] = &[
    ("auto_vacuum", &["none", "full", "incremental"]),
    ("secure_delete", &["off", "on", "fast"]),
    ("synchronous", &["off", "normal", "full", "extra"]),
    ("temp_store", &["default", "file", "memory"]),
];

/// Whether giving this pragma an argument changes the connection.
pub(crate) fn changes_connection(name: &str) -> bool {
    !(COMMANDS.iter().chain(STORED_ELSEWHERE)).any(|known| known.eq_ignore_ascii_case(name))
}

/// Whether this setting also changes the file, and so outlasts the connection.
pub(crate) fn persists(name: &str, value: &str) -> bool {
    let is = |text: &str, word| text.eq_ignore_ascii_case(word);
    (is(name, "journal_mode") && is(value, "wal")) || is(name, "rekey") || is(name, "hexrekey")
}

/// Sets a pragma, and checks that it took. SQLite ignores a name that it does not know, and reads
/// a value that it does not know as zero.
///
/// No error repeats the value, which may be an encryption key.
pub(crate) fn set_checked(driver: &Connection, name: &str, value: &str) -> rusqlite::Result<()> {
    let refuse = |why: String| Err(failure(ffi::SQLITE_ERROR, why));
    // The pragmas of the encrypting builds are not listed, and do not read back.
    let is_cipher = (["key", "hexkey", "cipher", "kdf"].iter()).any(|it| name.starts_with(it));
    if !is_cipher && !is_known(driver, name)? {
        return refuse(format!(
            "unknown pragma \"{:.64}\"",
            name.escape_debug().to_string()
        ));
    }
    set(driver, name, value)?;
    if is_cipher && !can_encrypt(driver)? {
        return refuse(
            "a pragma asks for encryption, which this build of SQLite does not have; link to \
             SQLCipher or SQLite3 Multiple Ciphers"
                .to_owned(),
        );
    }
    if is_cipher || COMMANDS.contains(&name) {
        return Ok(());
    }
    let actual = retry_while_busy(|| match name {
        "case_sensitive_like" => driver.query_row("SELECT 'a' NOT LIKE 'A'", (), |row| row.get(0)),
        "cache_spill" => driver.pragma_query_value(None, name, |row| {
            // It reads back as a number of pages that also depends on `cache_size`.
            let is_on = row.get::<_, i64>(0)? != 0;
            let asked = as_number(name, value).filter(|&pages| is_on && pages != 0);
            Ok(Value::Integer(asked.unwrap_or(is_on.into())))
        }),
        _ => driver.pragma_query_value(None, name, |row| row.get(0)),
    });
    let shown = match actual.optional()? {
        Some(Value::Integer(number)) if as_number(name, value) != Some(number) => {
            number.to_string()
        }
        Some(Value::Text(text)) if !is_same_word(value, &text) => format!("{text:?}"),
        // A pragma that does not apply, such as `mmap_size` in memory, gives no row.
        None if as_number(name, value).is_none() => "nothing".to_owned(),
        _ => return Ok(()),
    };
    refuse(format!(
        "pragma {name:?} reads back as {shown}, which is not what was asked for: SQLite does not \
         know that value, or cannot apply it to this database"
    ))
}

/// Sets a pragma whose value is known to be valid.
pub(crate) fn set(driver: &Connection, name: &str, value: &str) -> rusqlite::Result<()> {
    retry_while_busy(|| driver.pragma_update(None, name, value))
}

/// Whether this is a `foreign_keys` pragma, and if so whether it turns them on.
pub(crate) fn sets_foreign_keys(name: &str, value: &str) -> Option<bool> {
    (name.eq_ignore_ascii_case("foreign_keys")).then(|| as_number(name, value).unwrap_or(0) > 0)
}

/// SQLCipher answers the first of these pragmas, and SQLite3 Multiple Ciphers the second.
fn can_encrypt(driver: &Connection) -> rusqlite::Result<bool> {
    let answers = |sql| driver.prepare(sql)?.exists(());
    Ok(answers("PRAGMA cipher_version")? || answers("PRAGMA cipher")?)
}

fn is_known(driver: &Connection, name: &str) -> rusqlite::Result<bool> {
    let mut found = false;
    driver.pragma_query(None, "pragma_list", |row| {
        found |= row.get_ref(0)?.as_str()? == name;
        Ok(())
    })?;
    Ok(found)
}

/// The number that `value` stands for.
fn as_number(name: &str, value: &str) -> Option<i64> {
    let value = value.to_ascii_lowercase();
    let words = ENUMERATIONS.iter().find(|(pragma, _)| *pragma == name);
    if let Some(index) = words.and_then(|(_, words)| words.iter().position(|word| *word == value)) {
        return i64::try_from(index).ok();
    }
    match (&*value, value.strip_prefix("0x")) {
        ("on" | "true" | "yes", _) => Some(1),
        ("off" | "false" | "no", _) => Some(0),
        (_, Some(digits)) => i64::from_str_radix(digits, 16).ok(),
        _ => value.parse().ok(),
    }
}

/// `utf8` reads back as `UTF-8`, and `UTF-16` with the machine's byte order after it.
fn is_same_word(asked: &str, actual: &str) -> bool {
    let fold = |word: &str| word.replace('-', "").to_ascii_lowercase();
    let (asked, actual) = (fold(asked), fold(actual));
    asked == actual || (asked == "utf16" && actual.starts_with(&asked))
}

/// When two connections change the journal mode at once, one fails without waiting for the other.
fn retry_while_busy<T>(attempt: impl Fn() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        let result = attempt();
        let code = result.as_ref().err().and_then(|it| it.sqlite_error_code());
        if code != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
            return result;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
