//! Noticing that a borrower has changed its connection.
//!
//! SQLite has no way to reset a connection, but opens one quickly. So an authorizer, which sees
//! every statement as it is compiled, marks the connection, and a marked one is replaced.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

/// Pragmas that take an argument and leave the connection as it was.
const HARMLESS_PRAGMAS: &[&str] = &[
    "application_id",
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
    "user_version",
    "wal_checkpoint",
];

/// The authorizer holds the only other reference.
pub(crate) struct Watch(Arc<Findings>);

#[derive(Default)]
struct Findings {
    changed: AtomicBool,
    /// The SQL functions that there were after `setup`.
    functions: OnceLock<HashSet<String>>,
}

impl Watch {
    pub fn install(driver: &mut rusqlite::Connection) -> rusqlite::Result<Self> {
        let findings = Arc::<Findings>::default();
        let watch = Self(Arc::clone(&findings));
        driver.authorizer(Some(move |context: AuthContext<'_>| {
            if findings.is_change(&context) {
                findings.changed.store(true, Relaxed);
            }
            Authorization::Allow
        }))?;
        Ok(watch)
    }

    /// Accepts the connection as it is now.
    pub fn take_baseline(&self, driver: &rusqlite::Connection) {
        let mut functions = HashSet::new();
        let listed = driver.pragma_query(None, "function_list", |row| {
            functions.insert(row.get(0)?);
            Ok(())
        });
        // A build without the introspection pragmas lists none.
        if listed.is_ok() && !functions.is_empty() {
            self.0.functions.get_or_init(|| functions);
        }
        // A borrower could run one of `setup`'s statements again without compiling it.
        driver.flush_prepared_statement_cache();
        self.0.changed.store(false, Relaxed);
    }

    pub fn mark(&self) {
        self.0.changed.store(true, Relaxed);
    }

    /// Also true once another authorizer has replaced ours, as nothing can then be known.
    #[inline]
    pub fn saw_change(&self) -> bool {
        self.0.changed.load(Relaxed) || Arc::strong_count(&self.0) == 1
    }
}

impl Findings {
    fn is_change(&self, context: &AuthContext<'_>) -> bool {
        match context.action {
            AuthAction::Read { .. } => false,
            // The driver knows an ATTACH only if the file is a literal.
            AuthAction::Attach { .. } | AuthAction::Detach { .. } | AuthAction::Unknown { .. } => {
                true
            }
            AuthAction::Pragma {
                pragma_name,
                pragma_value,
            } => {
                let is_it = |name: &&str| name.eq_ignore_ascii_case(pragma_name);
                pragma_value.is_some() && !HARMLESS_PRAGMAS.iter().any(is_it)
            }
            AuthAction::Function { function_name } => {
                (self.functions.get()).is_some_and(|known| !known.contains(function_name))
            }
            AuthAction::AlterTable { database_name, .. } => database_name == "temp",
            // By the database and not the action, as `create table temp.a` is a plain CreateTable.
            _ => context.database_name == Some("temp"),
        }
    }
}
