//! Cancel requests.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::Client;
use tokio_postgres::tls::ChannelBinding;

use super::driver_stream::{DriverStream, NoHandshake};
use super::tls::{self, Tls};
use super::{Address, Cause, Socket};
use crate::config::TcpOptions;

/// Asks the server to stop whatever one session is running.
#[derive(Clone)]
pub(crate) struct Canceller(Arc<Request>);

struct Request {
    address: Address,
    tls: Option<Tls>,
    /// Four words: the length, the request's code, the process id and the secret key.
    packet: [[u8; 4]; 4],
}

impl Canceller {
    pub(super) async fn new(
        client: &Client,
        address: &Address,
        tls: Option<Tls>,
    ) -> Result<Self, Cause> {
        // The driver has no accessor for the process id or the key, so it is made to write its
        // cancel request into a buffer.
        let mut packet = [[0; 4]; 4];
        let output = io::Cursor::new(packet.as_flattened_mut());
        let stream = DriverStream::new(
            tokio::io::join(tokio::io::empty(), output),
            ChannelBinding::none(),
        );
        client
            .cancel_token()
            .cancel_query_raw(stream, NoHandshake)
            .await?;
        Ok(Self(Arc::new(Request {
            address: address.clone(),
            tls,
            packet,
        })))
    }

    /// The process id that the session was given at login.
    pub(super) fn process_id(&self) -> i32 {
        i32::from_be_bytes(self.0.packet[2])
    }

    /// Sends the request on a new socket, and waits until the server closes it. By then a real
    /// server has signalled the session, though a pooler may not have. The caller sets the timeout.
    pub(crate) async fn cancel(&self) -> io::Result<()> {
        self.0.send().await.map_err(|cause| match cause {
            Cause::Net(pool_net::Error::Io(error)) => error,
            other => io::Error::other(other.to_string()),
        })
    }
}

impl Request {
    async fn send(&self) -> Result<(), Cause> {
        let mut socket: Socket = self.address.connect(&TcpOptions::default()).await?;
        if let Some(tls) = &self.tls {
            if !tls::is_offered(&mut socket, tls.direct).await? {
                return Err(Cause::misconfigured("the server no longer offers TLS"));
            }
            (socket, _) = tls.handshake(socket).await?;
        }
        socket.write_all(self.packet.as_flattened()).await?;
        socket.flush().await?;
        match socket.read_u8().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(io::Error::other("the server refused the cancel request").into()),
        }
    }
}
