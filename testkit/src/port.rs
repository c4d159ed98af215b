//! Loopback ports.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A loopback port that refuses connections, and that the system gives to nobody else meanwhile.
#[derive(Debug)]
pub struct ClosedPort(Socket);

impl ClosedPort {
    /// Takes any free port.
    pub fn any() -> Self {
        Self::at(0).expect("a free loopback port")
    }

    /// The port's number.
    pub fn port(&self) -> u16 {
        let address = self.0.local_addr().expect("a bound socket");
        address.as_socket().expect("an IP socket").port()
    }

    pub(crate) fn at(port: u16) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&loopback(port).into())?;
        Ok(Self(socket))
    }

    pub(crate) fn listen(self) -> std::net::TcpListener {
        self.0.listen(1024).expect("a port of our own");
        self.0.into()
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
