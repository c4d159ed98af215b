//! The budget, from the server's side.

use std::{fmt, io};

use mongodb::bson::{Bson, Document};
use mongodb::error::Result;
use pool_core::Budget;
use pool_core::adapter::{OverBudget, ServerLimits};

use crate::MONITORS;

/// A pool's declared budget, with the size that it was built with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolBudget {
    pub declared: Budget,
    pub max_size: usize,
}

/// One server's connections from all of its clients, as `serverStatus` gives them. It displays as
/// one line, with the pool's budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerConnections {
    /// The connections that are open now.
    pub current: usize,
    /// How many more connections the server would accept.
    pub available: usize,
    /// The connections opened since the server started.
    pub total_created: usize,
    /// The connections rejected since the server started, or 0 if it is too old to count them.
    pub rejected: usize,
    budget: Option<PoolBudget>,
}

impl ServerConnections {
    pub(crate) fn read(status: &Document, budget: Option<PoolBudget>) -> Result<Self> {
        let connections = status.get("connections").and_then(Bson::as_document);
        let count = |name: &str| {
            let value = connections?.get(name)?;
            let value = value.as_i64().or(value.as_i32().map(i64::from))?;
            Some(usize::try_from(value).unwrap_or(0))
        };
        let required = |name: &str| {
            let missing =
                || io::Error::other(format!("`serverStatus` has no `connections.{name}`"));
            count(name).ok_or_else(missing)
        };
        Ok(Self {
            current: required("current")?,
            available: required("available")?,
            total_created: required("totalCreated")?,
            rejected: count("rejected").unwrap_or(0),
            budget,
        })
    }

    /// The most that the server takes.
    pub fn limit(&self) -> usize {
        self.current + self.available
    }

    /// The most that the declared fleet opens to it, monitoring connections included. `None` if the
    /// pool has no budget.
    pub fn budgeted(&self) -> Option<usize> {
        let PoolBudget { declared, max_size } = self.budget?;
        Some(declared.instances.saturating_mul(max_size + MONITORS))
    }

    /// Compares the declared budget with the real server. The monitoring connections are left out
    /// here, as they were counted against the declared limit when the pool was built.
    pub(crate) fn check_budget(&self) -> std::result::Result<(), OverBudget> {
        let limits = ServerLimits {
            max_connections: self.limit(),
            used: self.current,
            ..ServerLimits::default()
        };
        (self.budget).map_or(Ok(()), |it| limits.check(it.declared, it.max_size))
    }
}

impl fmt::Display for ServerConnections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            current,
            total_created,
            rejected,
            ..
        } = self;
        write!(f, "{current} of {} connections open, ", self.limit())?;
        write!(f, "{total_created} created, {rejected} rejected")?;
        if let Some((need, budget)) = self.budgeted().zip(self.budget) {
            write!(f, "; the budget takes {need} of {}", budget.declared.server)?;
        }
        Ok(())
    }
}
