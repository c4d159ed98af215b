//! For the examples that take either database.

/// Whether this is one of PostgreSQL's URLs or its `key=value` form, and not a SQLite URL or path.
pub fn is_postgres(url: &str) -> bool {
    let url = url.trim().to_ascii_lowercase();
    let is_key_value = url.contains('=') && !url.contains('?');
    url.starts_with("postgres://") || url.starts_with("postgresql://") || is_key_value
}
