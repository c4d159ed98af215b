//! Addresses, and sockets to them.

use std::net::SocketAddr;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

use super::Cause;
use super::user_timeout::{LenientStream, set_user_timeout};
use crate::config::{Endpoint, Host, TcpOptions};

/// A byte stream that the driver can use.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// A stream to the server: TCP, TLS or a Unix socket.
pub(crate) type Socket = Box<dyn Stream>;

/// One server. It prints as the host that it was found under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(super) host: Host,
    /// `None` for a Unix socket.
    pub(super) ip: Option<SocketAddr>,
}

impl Address {
    pub(super) async fn look_up(host: &Host) -> Result<Vec<Self>, Cause> {
        let at = |ip| Self {
            host: host.clone(),
            ip,
        };
        Ok(match &host.endpoint {
            Endpoint::Directory(_) => vec![at(None)],
            Endpoint::Network {
                address: Some(ip), ..
            } => vec![at(Some((*ip, host.port).into()))],
            Endpoint::Network { name, .. } => {
                let found = lookup_host((name.as_str(), host.port)).await?;
                found.map(Some).map(at).collect()
            }
        })
    }

    /// The name that its certificate should have. A Unix socket has none, and never uses TLS.
    pub(super) fn tls_name(&self) -> Option<&str> {
        match &self.host.endpoint {
            Endpoint::Network { name, .. } => Some(name),
            Endpoint::Directory(_) => None,
        }
    }

    pub(super) async fn connect(&self, options: &TcpOptions) -> Result<Socket, Cause> {
        match self.ip {
            Some(ip) => {
                let stream = TcpStream::connect(ip).await?;
                tune(&stream, options)?;
                Ok(match options.user_timeout {
                    Some(timeout) if !options.user_timeout_is_strict => {
                        Box::new(LenientStream::new(stream, timeout))
                    }
                    _ => Box::new(stream),
                })
            }
            #[cfg(unix)]
            None => Ok(Box::new(
                tokio::net::UnixStream::connect(self.to_string()).await?,
            )),
            #[cfg(not(unix))]
            None => Err(Cause::misconfigured("this system has no Unix sockets")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)
    }
}

fn tune(stream: &TcpStream, options: &TcpOptions) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    if options.keepalives {
        let keepalive = TcpKeepalive::new();
        let keepalive = options
            .idle
            .into_iter()
            .fold(keepalive, TcpKeepalive::with_time);
        #[cfg(not(any(target_os = "openbsd", target_os = "solaris")))]
        let keepalive = {
            let keepalive = options
                .interval
                .into_iter()
                .fold(keepalive, TcpKeepalive::with_interval);
            options
                .count
                .into_iter()
                .fold(keepalive, TcpKeepalive::with_retries)
        };
        socket.set_tcp_keepalive(&keepalive).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the system refuses the `keepalives_*` values: {error}"),
            )
        })?;
    }
    set_user_timeout(stream, options.user_timeout)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Postgres;

    /// Whether keepalive is on, the seconds until it gives up, and the user timeout.
    async fn tuned(params: &str) -> (bool, u64, Option<Duration>) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let config = params.parse::<Postgres>().unwrap().resolve().unwrap();
        tune(&stream, &config.tcp).unwrap();
        let socket = SockRef::from(&stream);
        let probing =
            socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
        let total = socket.tcp_keepalive_time().unwrap() + probing;
        (
            socket.keepalive().unwrap(),
            total.as_secs(),
            socket.tcp_user_timeout().unwrap(),
        )
    }

    #[tokio::test]
    async fn the_system_notices_a_silent_peer_in_thirty_seconds_unless_told_otherwise() {
        assert_eq!(
            tuned("user=u").await,
            (true, 30, Some(Duration::from_secs(30)))
        );
        let chosen =
            "keepalives_idle=100 keepalives_interval=10 keepalives_count=2 tcp_user_timeout=0";
        assert_eq!(tuned(chosen).await, (true, 120, None));
        assert!(!tuned("keepalives=0").await.0);
    }
}
