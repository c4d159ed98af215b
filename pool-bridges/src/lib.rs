//! Runs the connection managers of other pools on pinjam. Use them as `pinjam::r2d2` and
//! `pinjam::bb8`, behind the features of those names.
//!
//! A manager cannot clean a connection between borrowers. So a pool over one is refused until it has
//! a `reset` hook, or is told that it needs none.

#![forbid(unsafe_code)]

#[cfg(any(feature = "bb8", feature = "r2d2"))]
macro_rules! bridge {
    ($(#[$doc:meta])* $name:ident, $manager:path, reset_hook_waits: $waits:literal) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name<M>(pub M);

        impl<M: $manager> pool_core::Lend for $name<M> {
            type Resource = M::Connection;
            /// The text of the manager's error, whose own type need not cross threads.
            type Error = pool_core::BoxError;

            const BRINGS_RESET: bool = false;
            const REFUSES: &'static [(pool_core::PoolOption, &'static str)] = &[(
                pool_core::PoolOption::ReadOnly,
                "a manager cannot be told to refuse writes; log in as a user who may only read",
            )];
            const RESET_HOOK_WAITS: bool = $waits;

            fn on_return(&self, connection: &mut M::Connection) -> pool_core::Returned {
                if self.0.has_broken(connection) {
                    pool_core::Returned::Broken
                } else {
                    pool_core::Returned::Clean
                }
            }

            fn is_broken(&self, connection: &mut M::Connection) -> bool {
                self.0.has_broken(connection)
            }
        }

        /// The manager is left out, as it may hold a password.
        impl<M> std::fmt::Debug for $name<M> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

#[cfg(feature = "bb8")]
pub mod bb8;
#[cfg(feature = "r2d2")]
pub mod r2d2;

// Here and not in the facade, which would need diesel and redis to run its examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/bridges.md")]
mod manual {}
