//! Whether a pool can serve.

/// What a pool knows of itself and its server, from [`health`](crate::Lender::health).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Health {
    /// There is room for another loan, and no connect is known to fail.
    #[default]
    Ready,
    /// Every resource is lent or promised to a waiter, and no connect is known to fail.
    Busy,
    /// The latest connect failed, but resources that are already open still serve. The server may be
    /// at its connection limit, or the password may have changed.
    Degraded,
    /// The latest connect failed, and no open resource is known to work.
    Unreachable,
    /// The pool is paused.
    Paused,
    /// The pool is closed.
    Closed,
}

impl Health {
    /// Whether a readiness probe should pass: the pool is `Ready`, `Busy` or `Degraded`.
    ///
    /// A busy pool passes, because taking busy instances out of service overloads the rest.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Ready | Self::Busy | Self::Degraded)
    }
}
