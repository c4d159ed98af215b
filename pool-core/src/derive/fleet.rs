//! Checking several derived pools against one server.

use super::Config;
use crate::Budget;

impl Budget {
    /// Sets aside what `instances` pools of the derived configuration `C` can open. In a constant,
    /// this has the compiler check several pools that share a server:
    /// `const _: Budget = Budget::server(97).fleet::<Api>(8).fleet::<Jobs>(2);`
    ///
    /// # Panics
    ///
    /// If they do not fit, if `instances` is 0, or if `C` takes its size from a field that has no
    /// `at_most`. In a constant, that is a compile error.
    #[track_caller]
    pub const fn fleet<C: Config>(self, instances: usize) -> Self {
        self.set_aside(
            C::POOL_OPTIONS.for_connector::<C>(),
            C::CONFIG_NAME,
            instances,
        )
    }
}
