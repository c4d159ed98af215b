//! How pinjam's PostgreSQL and MySQL connectors reach a server: host lists, sockets and TLS.
//!
//! [`Hosts`] tries the servers of a list in turn, and hands each socket to the connector's own
//! login. It also records failovers. [`TlsSettings`] makes the configuration for a handshake.
//!
//! This crate is internal to pinjam, and its interface may change in any release.

#![forbid(unsafe_code)]

mod error;
mod health;
mod hosts;
mod socket;
mod tls;
mod user_timeout;
mod verify;

pub use error::{Error, Failures, LoginError, is_tls_refusal};
pub use hosts::{Deadline, Hosts, Search};
pub use socket::{Address, Endpoint, Host, RawSocket, Socket, Stream, TcpOptions};
pub use tls::{Pem, TlsFile, TlsSettings};
pub use user_timeout::SMALL_WRITE;
