//! The budget, from the server's side.

use std::{fmt, io};

use mongodb::bson::{Bson, Document};
use mongodb::error::Result;
use pool_core::adapter::{OverBudget, ServerLimits};
use pool_core::{Budget, Settings};

use crate::MONITORS;

/// A pool's declared budget, with the size that it was built with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolBudget {
    budget: Budget,
    max_size: usize,
}

impl PoolBudget {
    pub fn of(settings: &Settings) -> Option<Self> {
        let (budget, max_size) = (settings.budget?, settings.limits.max_size);
        Some(Self { budget, max_size })
    }
}

/// One server's connections from all of its clients, as `serverStatus` gives them. It displays as
/// one line, with the pool's budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerConnections {
    /// Those open now.
    pub current: usize,
    /// How many more it would take.
    pub available: usize,
    /// Those opened since it started.
    pub total_created: usize,
    /// Those turned away since it started, or 0 from a server too old to count them.
    pub rejected: usize,
    share: Option<PoolBudget>,
}

impl ServerConnections {
    pub(crate) fn read(status: &Document, share: Option<PoolBudget>) -> Result<Self> {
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
            share,
        })
    }

    /// The most that the server takes.
    pub fn limit(&self) -> usize {
        self.current + self.available
    }

    /// The most that the declared fleet opens to it, monitoring connections included. `None` if the
    /// pool has no budget.
    pub fn budgeted(&self) -> Option<usize> {
        let PoolBudget { budget, max_size } = self.share?;
        Some(budget.instances.saturating_mul(max_size + MONITORS))
    }

    /// The fleet, monitors included, is known to fit the declared limit; this compares the real one.
    pub(crate) fn check_budget(&self) -> std::result::Result<(), OverBudget> {
        let limits = ServerLimits {
            max_connections: self.limit(),
            used: self.current,
            ..ServerLimits::default()
        };
        (self.share).map_or(Ok(()), |share| limits.check(share.budget, share.max_size))
    }
}

impl fmt::Display for ServerConnections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (current, limit) = (self.current, self.limit());
        write!(f, "{current} of {limit} connections open, ")?;
        write!(
            f,
            "{} created, {} rejected",
            self.total_created, self.rejected
        )?;
        match self.budgeted().zip(self.share) {
            Some((need, share)) => {
                write!(f, "; the budget takes {need} of {}", share.budget.server)
            }
            None => Ok(()),
        }
    }
}
