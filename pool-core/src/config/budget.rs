//! A server's connections, and whether a fleet fits them.

use super::rules::invalid_value;
use super::{Options, PoolOption, Text, Value};

/// The connections that a server has, and the fleet that shares them.
///
/// A pool with a budget is refused unless `instances x max_size <= server - reserved`. The derive
/// writes one as `budget(server = 100, reserved = 3, instances = 8)`.
///
/// ```
/// # use pool_core::Budget;
/// let budget = Budget::server(100).reserved(3).instances(8);
/// assert_eq!(budget.available(), 97);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Budget {
    /// The most connections that the server takes.
    pub server: usize,
    /// Those of them that are set aside for others.
    pub reserved: usize,
    /// How many copies of the pool run at peak, deploys included.
    pub instances: usize,
}

impl Budget {
    /// A server that takes `connections`, with none reserved, for one instance.
    pub const fn server(connections: usize) -> Self {
        Self {
            server: connections,
            reserved: 0,
            instances: 1,
        }
    }

    /// Sets `connections` more aside, for administrators or other programs.
    pub const fn reserved(mut self, connections: usize) -> Self {
        self.reserved = self.reserved.saturating_add(connections);
        self
    }

    /// Says how many copies of the pool run at peak, deploys included.
    pub const fn instances(mut self, instances: usize) -> Self {
        self.instances = instances;
        self
    }

    /// The connections that are not set aside.
    pub const fn available(self) -> usize {
        self.server.saturating_sub(self.reserved)
    }

    /// The rule behind [`fleet`](Self::fleet), for the configuration called `name`.
    #[track_caller]
    pub(crate) const fn set_aside(self, options: Options, name: &str, instances: usize) -> Self {
        let name = Text::new().code(name);
        let slot = options.slot(PoolOption::MaxSize);
        let unbounded = slot.provenance.is_some() && matches!(slot.at_most, Value::Unset);
        let (false, Some(size)) = (unbounded, options.at_ceiling(PoolOption::MaxSize).size())
        else {
            (name.str(" takes `max_size` from a field; give that field an `at_most`")).panic()
        };
        if let Some(violation) = invalid_value(PoolOption::Instances, Value::Count(instances)) {
            violation.text.panic()
        }
        let extra = options.extra_connections;
        if let Some(text) = self.instances(instances).explain_excess(size, extra) {
            name.str(" does not fit: ").str(text.as_str()).panic()
        }
        self.reserved(instances * (size + extra))
    }

    /// Shows the arithmetic if pools of `size`, each with `extra` further connections, do not fit.
    pub(super) const fn explain_excess(self, size: usize, extra: usize) -> Option<Text> {
        let need = (self.instances as u128).saturating_mul(size as u128 + extra as u128);
        if need <= self.available() as u128 {
            return None;
        }
        let mut text = Text::new().count(self.instances);
        text = text.str(if self.instances == 1 {
            " instance x "
        } else {
            " instances x "
        });
        text = match extra {
            0 => text.count(size),
            _ => (text.str("(").count(size).str(" + ").count(extra)).str(" extra)"),
        };
        text = text.str(" = ").number(need).str(" connections, but ");
        text = text.count(self.available()).str(" are available");
        if self.reserved > 0 {
            text = (text.str(" (").count(self.server).str(" - "))
                .count(self.reserved)
                .str(")");
        }
        Some(
            match (self.available() / self.instances).saturating_sub(extra) {
                0 => text.str("; no `max_size` fits, so run fewer instances"),
                fits => text.str("; use `max_size` ").count(fits).str(" or less"),
            },
        )
    }
}
