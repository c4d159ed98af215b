//! The state of a connection that changes without any SQL, and so without the authorizer's notice.

use std::hash::{DefaultHasher, Hash, Hasher};

use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, StatementStatus};

const LIMITS: [Limit; 12] = [
    Limit::SQLITE_LIMIT_ATTACHED,
    Limit::SQLITE_LIMIT_COLUMN,
    Limit::SQLITE_LIMIT_COMPOUND_SELECT,
    Limit::SQLITE_LIMIT_EXPR_DEPTH,
    Limit::SQLITE_LIMIT_FUNCTION_ARG,
    Limit::SQLITE_LIMIT_LENGTH,
    Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH,
    Limit::SQLITE_LIMIT_SQL_LENGTH,
    Limit::SQLITE_LIMIT_TRIGGER_DEPTH,
    Limit::SQLITE_LIMIT_VARIABLE_NUMBER,
    Limit::SQLITE_LIMIT_VDBE_OP,
    Limit::SQLITE_LIMIT_WORKER_THREADS,
];

/// SQLite recompiles every statement after a function or collation is replaced, or a `db_config`
/// flag changes. This one stays in the statement cache only so that its recompiles can be counted.
const SENTINEL: &str = "SELECT 'pinjam'";

/// A hash of all that a shared reference to the driver's connection can change.
#[derive(PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    /// Takes the first fingerprint of a connection.
    pub fn baseline(driver: &Connection) -> rusqlite::Result<Self> {
        driver.prepare_cached(SENTINEL)?.exists(())?;
        Self::of(driver)
    }

    pub fn of(driver: &Connection) -> rusqlite::Result<Self> {
        let mut hasher = DefaultHasher::new();
        let mut sentinel = driver.prepare_cached(SENTINEL)?;
        let was_evicted = sentinel.get_status(StatementStatus::Run) == 0;
        sentinel.exists(())?;
        (was_evicted, sentinel.get_status(StatementStatus::RePrepare)).hash(&mut hasher);

        for limit in LIMITS {
            driver.limit(limit)?.hash(&mut hasher);
        }
        for (list, column) in [
            ("function_list", 0),
            ("collation_list", 1),
            ("module_list", 0),
        ] {
            // The order of a list changes when SQLite's hash table grows, so the rows are summed.
            let mut sum = 0_u64;
            driver.pragma_query(None, list, |row| {
                if let ValueRef::Text(name) = row.get_ref(column)?
                    && !(list == "module_list" && is_registered_on_first_use(name))
                {
                    let mut hasher = DefaultHasher::new();
                    name.hash(&mut hasher);
                    sum = sum.wrapping_add(hasher.finish());
                }
                Ok(())
            })?;
            sum.hash(&mut hasher);
        }
        Ok(Self(hasher.finish()))
    }
}

/// SQLite adds these modules of its own when a statement first names one.
fn is_registered_on_first_use(module: &[u8]) -> bool {
    module.starts_with(b"pragma_") || module.starts_with(b"json")
}

/// Attaches the private database in memory that [`reset_counters`] writes to.
pub(crate) fn attach_scratch(driver: &Connection) -> rusqlite::Result<()> {
    driver.execute_batch("ATTACH ':memory:' AS pinjam; CREATE TABLE pinjam.pinjam_reset (unused)")
}

/// Sets `last_insert_rowid()` and `changes()` to zero, as on a new connection. The driver has no
/// safe call for that, so this inserts a row whose id is zero, and then deletes no row.
pub(crate) fn reset_counters(driver: &Connection) -> rusqlite::Result<()> {
    if driver.last_insert_rowid() != 0 {
        let insert = "REPLACE INTO pinjam.pinjam_reset (rowid) VALUES (0)";
        driver.prepare_cached(insert)?.execute(())?;
    }
    if driver.changes() != 0 {
        let delete = "DELETE FROM pinjam.pinjam_reset WHERE 0";
        driver.prepare_cached(delete)?.execute(())?;
    }
    Ok(())
}
