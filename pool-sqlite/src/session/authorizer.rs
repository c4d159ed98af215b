//! Noticing the SQL that changes a connection.
//!
//! SQLite has no way to reset a connection, but opens one quickly. So an authorizer, which sees
//! every statement as it is compiled, marks the connection, and a marked one is replaced.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rusqlite::ffi;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use crate::pragma;

/// What the authorizer has seen. The installed callback holds the only other reference.
pub(crate) struct Authorizer(Arc<Flags>);

#[derive(Default)]
struct Flags {
    /// Some statement of this loan changed the connection.
    changed: AtomicBool,
    /// The latest statement has no effect other than on the connection.
    setting: AtomicBool,
    /// The latest statement was denied because it names a file.
    denied_file: AtomicBool,
    /// What the latest statement asked `foreign_keys` to be.
    foreign_keys: Mutex<Option<bool>>,
}

impl Authorizer {
    pub fn install(driver: &mut rusqlite::Connection, in_memory: bool) -> rusqlite::Result<Self> {
        let flags = Arc::<Flags>::default();
        let authorizer = Self(Arc::clone(&flags));
        driver.authorizer(Some(move |context: AuthContext<'_>| {
            if in_memory && may_open_a_file(&context.action) {
                flags.denied_file.store(true, Relaxed);
                return Authorization::Deny;
            }
            if let AuthAction::Pragma {
                pragma_name,
                pragma_value: Some(value),
            } = context.action
            {
                *flags.foreign_keys.lock() = pragma::sets_foreign_keys(pragma_name, value);
            }
            flags.changed.fetch_or(is_change(&context), Relaxed);
            flags.setting.fetch_or(is_setting(&context), Relaxed);
            Authorization::Allow
        }))?;
        Ok(authorizer)
    }

    pub fn set_changed(&self, changed: bool) {
        self.0.changed.store(changed, Relaxed);
    }

    /// Also true once another authorizer has replaced ours, as nothing can then be known.
    pub fn saw_change(&self) -> bool {
        self.0.changed.load(Relaxed) || Arc::strong_count(&self.0) == 1
    }

    pub fn start_statement(&self) {
        self.0.setting.store(false, Relaxed);
        self.0.denied_file.store(false, Relaxed);
    }

    /// Ask this before the statement runs, because `VACUUM` compiles an `ATTACH` of its own.
    pub fn saw_setting(&self) -> bool {
        self.0.setting.load(Relaxed)
    }

    /// What the latest statement asked `foreign_keys` to be, if it is that pragma.
    pub fn foreign_keys(&self) -> Option<bool> {
        self.saw_setting()
            .then(|| self.0.foreign_keys.lock().take())?
    }

    pub fn denied_file(&self) -> bool {
        self.0.denied_file.load(Relaxed)
    }
}

fn is_change(context: &AuthContext<'_>) -> bool {
    match context.action {
        AuthAction::Read { .. } => false,
        AuthAction::Pragma {
            pragma_name,
            pragma_value,
        } => pragma_value.is_some() && pragma::changes_connection(pragma_name),
        AuthAction::AlterTable { database_name, .. } => database_name == "temp",
        // The database is tested, because `create table temp.a` is reported as a plain CreateTable.
        _ => context.database_name == Some("temp") || is_setting(context),
    }
}

/// Whether the action is useless unless a later statement runs on the same connection.
fn is_setting(context: &AuthContext<'_>) -> bool {
    match context.action {
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => true,
        // The driver reports these as unknown unless their argument is a literal.
        AuthAction::Unknown { code, .. } => matches!(code, ffi::SQLITE_ATTACH | ffi::SQLITE_DETACH),
        // Every temp object gets a row in the temp schema.
        AuthAction::Insert { table_name } => {
            context.database_name == Some("temp") && table_name.starts_with("sqlite_")
        }
        AuthAction::Pragma {
            pragma_name,
            pragma_value: Some(value),
        } => pragma::changes_connection(pragma_name) && !pragma::persists(pragma_name, value),
        _ => false,
    }
}

/// `ATTACH` and `VACUUM INTO` inherit the main database's VFS. For a database in memory they would
/// therefore report success and touch no file, unless the name is a URI that chooses its own VFS.
fn may_open_a_file(action: &AuthAction<'_>) -> bool {
    match *action {
        AuthAction::Attach { filename } => {
            let uri = filename.strip_prefix("file:");
            let (path, options) =
                (uri.map(|uri| uri.split_once('?').unwrap_or((uri, "")))).unwrap_or((filename, ""));
            let is_explicit = |option: &str| option.starts_with("vfs=") || option == "mode=memory";
            !matches!(path, "" | ":memory:") && !options.split('&').any(is_explicit)
        }
        AuthAction::Unknown { code, .. } => code == ffi::SQLITE_ATTACH,
        _ => false,
    }
}
