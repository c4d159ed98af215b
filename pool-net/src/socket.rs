//! Hosts, their addresses, and sockets to them.

use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

use crate::Error;
use crate::user_timeout::{LenientStream, set_user_timeout};

/// A byte stream, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// A TCP or Unix socket.
pub type Socket = Box<dyn RawSocket>;

/// A stream that is a socket of the system's.
pub trait RawSocket: Stream {
    /// The system's socket.
    fn raw(&self) -> SockRef<'_>;

    /// Whether a read would return at once, with data, the end of the stream or an error. This asks
    /// the system, because the runtime may not have noticed yet.
    fn is_readable(&self) -> bool {
        let peeked = self.raw().peek(&mut [MaybeUninit::uninit()]);
        !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl RawSocket for TcpStream {
    fn raw(&self) -> SockRef<'_> {
        self.into()
    }
}

#[cfg(unix)]
impl RawSocket for tokio::net::UnixStream {
    fn raw(&self) -> SockRef<'_> {
        self.into()
    }
}

/// One entry of a host list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// Where it is.
    pub endpoint: Endpoint,
    /// Its port.
    pub port: u16,
}

/// Where a host is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    /// It is reached over TCP.
    Network {
        /// The name that its certificate should have.
        name: String,
        /// If this is given, the name is not looked up.
        address: Option<IpAddr>,
    },
    /// It listens on the Unix socket with this path.
    Unix(PathBuf),
    /// It listens on a Unix socket in this directory, which PostgreSQL names after the port.
    Directory(PathBuf),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.port;
        match &self.endpoint {
            Endpoint::Network { name, .. } if name.contains(':') => write!(f, "[{name}]:{port}"),
            Endpoint::Network { name, .. } => write!(f, "{name}:{port}"),
            Endpoint::Unix(path) => path.display().fmt(f),
            Endpoint::Directory(directory) => write!(f, "{}/.s.PGSQL.{port}", directory.display()),
        }
    }
}

/// One server. It prints as the host that it was found under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The entry of the host list that led to it.
    pub host: Host,
    /// `None` for a Unix socket.
    pub ip: Option<SocketAddr>,
}

impl Address {
    pub(crate) async fn look_up(host: &Host) -> Result<Vec<Self>, Error> {
        let at = |ip| Self {
            host: host.clone(),
            ip,
        };
        Ok(match &host.endpoint {
            Endpoint::Unix(_) | Endpoint::Directory(_) => vec![at(None)],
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
    pub fn tls_name(&self) -> Option<&str> {
        match &self.host.endpoint {
            Endpoint::Network { name, .. } => Some(name),
            Endpoint::Unix(_) | Endpoint::Directory(_) => None,
        }
    }

    /// Opens a socket.
    ///
    /// # Errors
    ///
    /// If the server cannot be reached, or the system refuses the options.
    pub async fn connect(&self, options: &TcpOptions) -> Result<Socket, Error> {
        match self.ip {
            Some(ip) => {
                let stream = TcpStream::connect(ip).await?;
                options.apply(&stream)?;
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
            None => Err(Error::Misconfigured(
                "this system has no Unix sockets".into(),
            )),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)
    }
}

/// The options of a TCP socket. `None` leaves one to the system.
#[derive(Clone, Debug)]
pub struct TcpOptions {
    /// Whether small writes are sent at once.
    pub nodelay: bool,
    /// Whether a quiet connection is probed.
    pub keepalives: bool,
    /// The quiet time before the first probe.
    pub idle: Option<Duration>,
    /// The time between probes.
    pub interval: Option<Duration>,
    /// How many probes may go unanswered.
    pub count: Option<u32>,
    /// How long sent data may go unacknowledged.
    pub user_timeout: Option<Duration>,
    /// Whether the user timeout also holds during a large write, as it does if the user chose it.
    pub user_timeout_is_strict: bool,
}

impl Default for TcpOptions {
    /// A silent peer is noticed in 30 s, whether or not data is on its way.
    fn default() -> Self {
        Self {
            nodelay: true,
            keepalives: true,
            idle: Some(Duration::from_secs(15)),
            interval: Some(Duration::from_secs(5)),
            count: Some(3),
            user_timeout: Some(Duration::from_secs(30)),
            user_timeout_is_strict: false,
        }
    }
}

impl TcpOptions {
    fn apply(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(self.nodelay)?;
        if self.keepalives {
            let keepalive = self
                .idle
                .into_iter()
                .fold(TcpKeepalive::new(), TcpKeepalive::with_time);
            #[cfg(not(any(target_os = "openbsd", target_os = "solaris")))]
            let keepalive = {
                let keepalive = self
                    .interval
                    .into_iter()
                    .fold(keepalive, TcpKeepalive::with_interval);
                self.count
                    .into_iter()
                    .fold(keepalive, TcpKeepalive::with_retries)
            };
            stream
                .raw()
                .set_tcp_keepalive(&keepalive)
                .map_err(|error| {
                    let text = format!("the system refuses the keepalive options: {error}");
                    io::Error::new(error.kind(), text)
                })?;
        }
        set_user_timeout(stream, self.user_timeout)
    }
}
