//! The budget, from the server's side.

use std::fmt;

use crate::Budget;

/// The connections that a server allows, and those that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerLimits {
    /// The server's limit on connections from all clients.
    pub max_connections: usize,
    /// How many of `max_connections` are reserved for administrators.
    pub reserved: usize,
    /// The connection limit of the pool's role or user, if it has one.
    pub role_limit: Option<usize>,
    /// The connection limit of the pool's database, if it has one.
    pub database_limit: Option<usize>,
    /// How many connections were open, from any client, when the server was asked.
    pub used: usize,
}

impl ServerLimits {
    /// Checks a declared budget, for pools of `max_size`, against the real server.
    ///
    /// Connections in use do not count against it, as they may be the fleet's own.
    ///
    /// # Errors
    ///
    /// If the server is smaller than declared, or one of its limits is below the fleet's need.
    pub fn check(&self, budget: Budget, max_size: usize) -> Result<(), OverBudget> {
        let (declared, instances) = (budget.server, budget.instances);
        let total = self.max_connections;
        if total < declared {
            return Err(OverBudget(format!(
                "the budget declares `server = {declared}`, but the server allows {total} connections"
            )));
        }

        let need = instances.saturating_mul(max_size);
        let fits = |room: Option<usize>, whose: &str| match room {
            Some(room) if room < need => Err(OverBudget(format!(
                "{instances} instances x `max_size` {max_size} need {need} connections, but {whose} allows {room}"
            ))),
            _ => Ok(()),
        };
        let reserved = self.reserved.max(budget.reserved);
        let server = format!("the server, with {reserved} of its {total} reserved,");
        fits(Some(total.saturating_sub(reserved)), &server)?;
        fits(self.role_limit, "the role's connection limit")?;
        fits(self.database_limit, "the database's connection limit")
    }
}

/// A declared budget that does not fit the real server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OverBudget(String);

impl fmt::Display for OverBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for OverBudget {}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Budget = Budget {
        server: 100,
        reserved: 0,
        instances: 8,
    };
    const JUST_ENOUGH: ServerLimits = ServerLimits {
        max_connections: 100,
        reserved: 20,
        role_limit: Some(80),
        database_limit: Some(80),
        used: 99,
    };

    #[test]
    fn a_fleet_may_fill_every_limit_exactly() {
        assert_eq!(JUST_ENOUGH.check(BUDGET, 10), Ok(()));
    }

    #[test]
    fn the_limit_that_is_one_short_is_named() {
        let refusal = |shrink: fn(&mut ServerLimits)| {
            let mut limits = JUST_ENOUGH;
            shrink(&mut limits);
            limits.check(BUDGET, 10).unwrap_err().to_string()
        };
        assert!(refusal(|it| it.max_connections = 99).contains("`server = 100`"));
        assert!(refusal(|it| it.reserved = 21).contains("21 of its 100 reserved"));
        assert!(refusal(|it| it.role_limit = Some(79)).contains("role's"));
        assert!(refusal(|it| it.database_limit = Some(79)).contains("database's"));
    }
}
