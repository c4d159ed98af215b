//! For the examples that take the URL of any SQL database.

use anyhow::Context;
use pinjam::mysql::MySql;
use pinjam::postgres::Postgres;
use pinjam::sqlite::Sqlite;

pub enum Database {
    Postgres(Box<Postgres>),
    MySql(#[allow(dead_code, reason = "only `sweep` connects to it")] Box<MySql>),
    Sqlite(Sqlite),
}

/// Reads a PostgreSQL URL or its `key=value` form, a MySQL URL, or else a SQLite URL or path.
pub fn parse(url: &str) -> anyhow::Result<Database> {
    let folded = url.trim().trim_matches(['"', '\'']).to_ascii_lowercase();
    let scheme = folded.split_once("://").map_or("", |(scheme, _)| scheme);
    let is_key = |key: &str| (key.trim().chars()).all(|it| it.is_ascii_alphabetic() || it == '_');
    let has_keys = folded.split_once('=').is_some_and(|(key, _)| is_key(key));
    Ok(if scheme.starts_with("postgres") || has_keys {
        Database::Postgres(Box::new(url.parse()?))
    } else if scheme.starts_with("mysql") || scheme.starts_with("mariadb") {
        Database::MySql(Box::new(url.parse()?))
    } else {
        let hint =
            "the URL does not start with `postgres://` or `mysql://`, so it was read as SQLite's";
        Database::Sqlite(url.parse().context(hint)?)
    })
}
