//! What can go wrong in the protocol.

use std::fmt;

use mysql_common::io::ParseBuf;

/// An error that the server sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerError {
    /// The error's number, such as 1062 for a duplicate key.
    pub code: u16,
    /// The SQLSTATE, such as `23000`.
    pub state: String,
    /// The server's text.
    pub message: String,
}

impl ServerError {
    /// Reads `packet` if it is an ERR packet.
    pub(super) fn parse(packet: &[u8]) -> Option<Self> {
        let mut fields = ParseBuf(packet.strip_prefix(&[0xFF])?);
        let code = fields.checked_eat_u16_le()?;
        // An error that comes before the handshake has no SQLSTATE.
        let (state, message) = match fields.0.strip_prefix(b"#") {
            Some(rest) => rest.split_at_checked(5)?,
            None => (&b"HY000"[..], fields.0),
        };
        Some(Self {
            code,
            state: String::from_utf8_lossy(state).into_owned(),
            message: String::from_utf8_lossy(message).into_owned(),
        })
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ERROR {} ({}): {}", self.code, self.state, self.message)
    }
}

impl std::error::Error for ServerError {}

/// A failure after which the connection cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ProtocolError {
    /// The server refused the login or a request that had to succeed, or ended the session.
    Server(ServerError),
    /// The server sent something invalid. The text names what was expected.
    Malformed(&'static str),
    /// The server began a packet of more than this many bytes.
    Oversized(usize),
    /// The login cannot go on with this configuration. The text gives the remedy.
    Unsupported(String),
}

impl fmt::Display for ProtocolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(error) => error.fmt(f),
            Self::Malformed(what) => write!(f, "the server sent a malformed {what}"),
            Self::Oversized(limit) => write!(
                f,
                "the server sent a packet of more than {limit} bytes, which is this client's \
                 `max_allowed_packet`"
            ),
            Self::Unsupported(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for ProtocolError {}

/// A request that was not sent, because the server would close the connection on reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TooLarge {
    pub size: usize,
    pub limit: usize,
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, limit } = self;
        write!(
            f,
            "the statement or a parameter takes {size} bytes, but `max_allowed_packet` is {limit}"
        )
    }
}
