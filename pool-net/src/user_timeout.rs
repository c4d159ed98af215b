//! `TCP_USER_TIMEOUT`, which ends a connection whose sent data is not acknowledged in time.
//!
//! Linux also applies it to a healthy peer that acknowledges every probe but has no room for more
//! data. A server is in that state while a `COPY` waits for a lock. It takes a large write to fill
//! the peer's buffer, so the timeout is lifted from such a write until the next exchange.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::RawSocket;

/// Any peer's receive buffer is taken to have room for this much.
pub const SMALL_WRITE: usize = 32 * 1024;

/// Does nothing on systems that lack the option.
pub(crate) fn set_user_timeout(stream: &TcpStream, timeout: Option<Duration>) -> io::Result<()> {
    #[cfg(any(target_os = "android", target_os = "linux"))]
    stream.raw().set_tcp_user_timeout(timeout)?;
    let _ = (stream, timeout);
    Ok(())
}

/// A TCP stream whose user timeout does not apply to large writes.
pub(crate) struct LenientStream {
    stream: TcpStream,
    timeout: Duration,
    /// The bytes written since the last read.
    unanswered: usize,
    is_lifted: bool,
}

impl LenientStream {
    /// `timeout` must already be set on the stream.
    pub(crate) fn new(stream: TcpStream, timeout: Duration) -> Self {
        Self {
            stream,
            timeout,
            unanswered: 0,
            is_lifted: false,
        }
    }
}

impl RawSocket for LenientStream {
    fn raw(&self) -> SockRef<'_> {
        self.stream.raw()
    }
}

impl AsyncRead for LenientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.unanswered = 0;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for LenientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes)?;
        if let Poll::Ready(length) = written {
            self.unanswered = self.unanswered.saturating_add(length);
        }
        let is_large = written.is_pending() || self.unanswered > SMALL_WRITE;
        if self.is_lifted != is_large {
            self.is_lifted = is_large;
            set_user_timeout(&self.stream, (!is_large).then_some(self.timeout))?;
        }
        written.map(Ok)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn the_timeout_is_lifted_for_a_large_write_and_back_for_the_next_exchange() {
        let timeout = Duration::from_secs(30);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await;
        let mut client = LenientStream::new(stream.unwrap(), timeout);
        let (mut server, _) = listener.accept().await.unwrap();
        let current = |it: &LenientStream| SockRef::from(&it.stream).tcp_user_timeout().unwrap();

        set_user_timeout(&client.stream, Some(timeout)).unwrap();
        client.write_all(&[0; SMALL_WRITE + 1]).await.unwrap();
        assert_eq!(current(&client), None);
        server.write_u8(0).await.unwrap();
        client.read_u8().await.unwrap();
        client.write_u8(0).await.unwrap();
        assert_eq!(current(&client), Some(timeout));
    }
}
