//! Connectors whose loans are another library's connections.
//!
//! All three are configured like [`Postgres`](crate::Postgres), and clean a session with its reset
//! steps. diesel-async accepts our driver's client, so it runs over the tap. sqlx and diesel open
//! their own sockets: `server` tells them where, and `script` has the SQL that they are sent.

/// Declares a module's connector: a wrapper around the native one's configuration.
macro_rules! connector {
    ($(#[$doc:meta])* $($field:ident: $type:ty)?) => {
        $(#[$doc])*
        ///
        /// It parses from the same strings as the native connector. To use that one's setters,
        /// configure it and convert it with `From`.
        #[derive(Clone, Default)]
        pub struct Postgres {
            native: crate::Postgres,
            $($field: $type,)?
        }

        impl From<crate::Postgres> for Postgres {
            fn from(native: crate::Postgres) -> Self {
                Self { native, $($field: Default::default(),)? }
            }
        }

        impl std::str::FromStr for Postgres {
            type Err = pool_core::ConfigError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse::<crate::Postgres>().map(Self::from)
            }
        }

        impl std::fmt::Debug for Postgres {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.native.fmt(f)
            }
        }

        pool_core::deserialize_from_str!(Postgres, "a PostgreSQL connection string");
    };
}

#[cfg(feature = "diesel")]
pub mod diesel;
#[cfg(feature = "diesel-async")]
pub mod diesel_async;
#[cfg(any(feature = "diesel", feature = "sqlx"))]
mod script;
#[cfg(any(feature = "diesel", feature = "sqlx"))]
mod server;
#[cfg(feature = "sqlx")]
pub mod sqlx;
#[cfg(any(feature = "diesel", feature = "diesel-async"))]
mod stale;

use pool_core::{BoxError, ConfigError, SessionValues};

use crate::config::{ResolvedConfig, SessionSettings};

/// What the shared code needs to know of one library.
struct Library {
    name: &'static str,
    /// The settings that it gives every session, and relies on.
    settings: &'static [(&'static str, &'static str)],
}

impl Library {
    /// Refuses a setting of the user's that the library would override without a word.
    fn check(&self, config: &ResolvedConfig) -> Result<(), ConfigError> {
        let options = SessionSettings::from_options(&config.options);
        for (name, given) in config.settings.iter().chain(options.iter()) {
            if let Some((_, value)) = self.settings.iter().find(|it| it.0 == name)
                && !given.eq_ignore_ascii_case(value)
            {
                return Err(ConfigError::new(format!(
                    "{} sets `{name}` to {value} in every session; remove `{name}` from the \
                     connection string, the connector's settings and the `PG*` variables",
                    self.name
                )));
            }
        }
        Ok(())
    }
}

/// Refuses the values of a scope that would make a library's caches give wrong answers.
fn check_scope(values: &SessionValues) -> Result<(), BoxError> {
    let sets = |wanted| (values.iter()).any(|(name, _)| name.eq_ignore_ascii_case(wanted));
    if sets("search_path") {
        let text = "a scope cannot set `search_path` with sqlx or diesel, which cache types by \
                    name; qualify the names in your SQL, or use one pool for each schema";
        return Err(text.into());
    }
    if sets("session_authorization") {
        let text = "a scope cannot set `session_authorization` with sqlx or diesel, whose cached \
                    statements would keep the earlier user's access to schemas; use `role`";
        return Err(text.into());
    }
    Ok(())
}
