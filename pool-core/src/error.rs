//! Why a pool gave no loan.

/// What a program can match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The deadline passed.
    TimedOut,
    /// `max_waiters` callers already wait.
    QueueFull,
    /// The pool is closed.
    Closed,
    /// A connect failed permanently, or during `warm_up`.
    ConnectFailed,
    /// From `warm_up`: the declared budget does not fit the real server.
    OverBudget,
    /// From `try_acquire`: every resource is lent or promised to a waiter.
    AllInUse,
    /// From `try_acquire`: there is room, but nothing is idle yet. A later call may succeed.
    NotReady,
    /// From `try_acquire`: the pool is paused.
    Paused,
}
