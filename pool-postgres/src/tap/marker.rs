//! Markers: instructions to the tap that travel in the driver's queue, and so keep their order
//! among the requests.
//!
//! Each is a simple query that starts with a secret of the connection. It never reaches the server.

/// The secret alone is [`Marker::EndLoan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker<'a> {
    /// Starts the reset. It is answered when all earlier requests have ended.
    EndLoan,
    /// Only wakes the connection's task.
    Wake,
    /// Sends this `BEGIN` in front of the next request, behind the fence.
    Begin(&'a str),
    /// Makes the next two requests share one Sync, so that both pass the fence together.
    Pair,
    /// Makes all requests up to `Commit` or `Abort` share one Sync, and so one transaction.
    Chain,
    /// Like `Chain`, but in an explicit transaction, which no statement can commit on the way.
    ExplicitChain,
    /// Ends a chain. Its reply is the outcome of the chain's commit.
    Commit,
    /// Ends a chain with an error, so that none of it is committed.
    Abort,
    /// Lists, with spaces between them, the ids of the user-defined types that the driver knows.
    ///
    /// The driver looks up any other type in the result of a statement that it has not prepared,
    /// and that query would wait for ever behind a large result. In the replies up to the next
    /// Sync, the tap therefore presents other types as `unknown`.
    KnownTypes(&'a str),
}

impl<'a> Marker<'a> {
    pub fn encode(self, secret: &str) -> String {
        let (name, argument) = match self {
            Self::EndLoan => ("", ""),
            Self::Wake => (" wake", ""),
            Self::Begin(sql) => (" begin:", sql),
            Self::Pair => (" pair", ""),
            Self::Chain => (" chain", ""),
            Self::ExplicitChain => (" explicit chain", ""),
            Self::Commit => (" commit", ""),
            Self::Abort => (" abort", ""),
            Self::KnownTypes(ids) => (" types:", ids),
        };
        [secret, name, argument].concat()
    }

    pub fn decode(sql: &'a [u8], secret: &str) -> Option<Self> {
        let text = str::from_utf8(sql.strip_prefix(secret.as_bytes())?).ok()?;
        Some(match text.split_once(':').unwrap_or((text, "")) {
            ("", _) => Self::EndLoan,
            (" wake", _) => Self::Wake,
            (" begin", sql) => Self::Begin(sql),
            (" pair", _) => Self::Pair,
            (" chain", _) => Self::Chain,
            (" explicit chain", _) => Self::ExplicitChain,
            (" commit", _) => Self::Commit,
            (" abort", _) => Self::Abort,
            (" types", ids) => Self::KnownTypes(ids),
            _ => return None,
        })
    }
}
