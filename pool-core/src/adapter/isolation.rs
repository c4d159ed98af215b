//! Transaction isolation.

/// How far a transaction is shielded from those that run beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
