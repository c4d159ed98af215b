//! For the examples that take either database.

use anyhow::Context;
use pinjam::postgres::Postgres;
use pinjam::sqlite::Sqlite;

pub enum Database {
    Postgres(Box<Postgres>),
    Sqlite(Sqlite),
}

/// Reads one of PostgreSQL's URLs or its `key=value` form, or else a SQLite URL or path.
pub fn parse(url: &str) -> anyhow::Result<Database> {
    let folded = url.trim().to_ascii_lowercase();
    let is_key = |key: &str| (key.trim().chars()).all(|it| it.is_ascii_alphabetic() || it == '_');
    let is_postgres = folded.starts_with("postgres://")
        || folded.starts_with("postgresql://")
        || folded.split_once('=').is_some_and(|(key, _)| is_key(key));
    Ok(if is_postgres {
        Database::Postgres(Box::new(url.parse()?))
    } else {
        let hint = "the URL does not start with `postgres://`, so it was read as SQLite's";
        Database::Sqlite(url.parse().context(hint)?)
    })
}
