//! A scope's role, search path and settings.

use pool_core::{Lend, Scope, SessionValues};

use crate::Connection;

const ROLE: &str = "role";

/// The most bytes that a scope's names and values may have together.
const MAX_LENGTH: usize = 1024 * 1024;

/// Gives every loan of a [`Scope`] a role, a search path or settings.
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let acme = db.scope().role("tenant").search_path(["acme"]).setting("app.tenant", "42");
/// let orders = acme.query("select * from orders", &[]).await?;
/// # Ok(()) }
/// ```
///
/// The values are sent as parameters, with the loan's first statement, and end with the loan. A
/// value replaces the one of the same name in an outer scope. With sqlx and diesel they are sent
/// earlier, in the text of a statement of their own.
///
/// # Errors
///
/// If the server refuses a value, the first statement fails with that error, and nothing runs on
/// the loan. A value that can never work fails the checkout, with
/// [`ScopeRejected`](pool_core::ErrorKind::ScopeRejected).
pub trait ScopeExt: Sized {
    /// Runs statements as this role, whose name is taken as it is. The role `none` is refused,
    /// because the server takes it to mean the login role.
    #[must_use]
    fn role(self, role: impl Into<String>) -> Self {
        self.setting(ROLE, role)
    }

    /// Looks names up in these schemas. Each name is taken as it is, letter case included.
    #[must_use]
    fn search_path(self, schemas: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let quote = |schema: &str| format!("\"{}\"", schema.replace('"', "\"\""));
        let quoted: Vec<String> = schemas.into_iter().map(|it| quote(it.as_ref())).collect();
        self.setting("search_path", quoted.join(", "))
    }

    /// Sets a server parameter, or one of your own such as `app.tenant`.
    #[must_use]
    fn setting(self, name: impl Into<String>, value: impl Into<String>) -> Self;
}

/// A connection to PostgreSQL, to which [`ScopeExt`] applies.
#[doc(hidden)]
pub trait Scoped {}

impl Scoped for Connection {}

impl<C: Lend<Resource: Scoped>> ScopeExt for Scope<C> {
    fn setting(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let mut name = name.into();
        name.make_ascii_lowercase();
        self.session_value(name, value)
    }
}

/// Checks a scope's values, and gives them in the order in which to apply them.
pub(crate) fn settings(values: &SessionValues) -> Result<Vec<(String, String)>, String> {
    let length: usize = values
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    if length > MAX_LENGTH {
        return Err(format!(
            "the values take {length} bytes, and the limit is {MAX_LENGTH}"
        ));
    }
    let mut settings = Vec::with_capacity(values.iter().len());
    for (name, value) in values.iter() {
        let name = name.to_ascii_lowercase();
        let fault = match &*name {
            _ if name.contains('\0') || value.contains('\0') => "may not have a NUL character",
            ROLE if value == "none" => "may not be `none`, which means the login role",
            "client_encoding" => "cannot be changed, as the driver needs UTF-8",
            "transaction_isolation" | "transaction_read_only" | "transaction_deferrable" => {
                "would not outlast one transaction; put `default_` in front of its name"
            }
            _ => {
                settings.push((name, value.to_owned()));
                continue;
            }
        };
        return Err(format!("the setting {name:?} {fault}"));
    }
    // The role comes last, since it may lack the right to change the others. The search path
    // is next to it, so that one statement sets both.
    settings.sort_by_key(|(name, _)| (name == ROLE, name == "search_path"));
    Ok(settings)
}
