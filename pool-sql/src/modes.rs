//! How a transaction begins.

/// How far a transaction is isolated from those that run beside it. The weakest level is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isolation {
    /// It may see what others have not yet committed. PostgreSQL treats this as the next level.
    ReadUncommitted,
    /// Each statement sees what was committed before that statement began.
    ReadCommitted,
    /// Every statement sees the same snapshot.
    RepeatableRead,
    /// The outcome is that of some serial order, or the transaction fails and may be run again.
    Serializable,
}

impl Isolation {
    /// The words that follow `ISOLATION LEVEL`.
    pub const fn as_sql(self) -> &'static str {
        match self {
            Self::ReadUncommitted => "READ UNCOMMITTED",
            Self::ReadCommitted => "READ COMMITTED",
            Self::RepeatableRead => "REPEATABLE READ",
            Self::Serializable => "SERIALIZABLE",
        }
    }
}

/// The modes of a transaction. What is not set is the server's default. An [`Isolation`] converts
/// to this.
///
/// ```
/// # use pool_sql::{Isolation, Modes};
/// let report = Modes::new().isolation(Isolation::Serializable).read_only().deferrable();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Modes {
    /// The isolation level, if one was chosen.
    pub isolation: Option<Isolation>,
    /// Whether the database should refuse writes.
    pub read_only: bool,
    /// Whether the transaction may wait for a snapshot on which it cannot fail.
    pub deferrable: bool,
}

impl Modes {
    /// The server's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the isolation level. SQLite is always serializable.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = Some(isolation);
        self
    }

    /// Has the database refuse writes.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Lets a serializable, read-only transaction wait for a snapshot on which it cannot fail. Only
    /// PostgreSQL makes use of this.
    pub fn deferrable(mut self) -> Self {
        self.deferrable = true;
        self
    }
}

impl From<Isolation> for Modes {
    fn from(isolation: Isolation) -> Self {
        Self::new().isolation(isolation)
    }
}
