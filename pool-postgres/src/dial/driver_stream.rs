//! Hands the driver a stream on which TLS has already been negotiated.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// The driver's half of a session, on the caller's stream.
pub(crate) type Connection<S> = tokio_postgres::Connection<DriverStream<S>, DriverStream<S>>;

/// The caller's stream, with the channel binding of any TLS beneath it.
pub(crate) struct DriverStream<S> {
    stream: S,
    /// The driver asks for it once. It is taken out then, because it cannot be cloned.
    binding: Mutex<Option<ChannelBinding>>,
}

impl<S> DriverStream<S> {
    pub(super) fn new(stream: S, binding: ChannelBinding) -> Self {
        Self {
            stream,
            binding: Mutex::new(Some(binding)),
        }
    }
}

/// A TLS connector that does nothing, since the handshake is already done or not wanted.
pub(super) struct NoHandshake;

impl<S: AsyncRead + AsyncWrite + Unpin> TlsConnect<DriverStream<S>> for NoHandshake {
    type Stream = DriverStream<S>;
    type Error = Infallible;
    type Future = Ready<Result<DriverStream<S>, Infallible>>;

    fn connect(self, stream: DriverStream<S>) -> Self::Future {
        ready(Ok(stream))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream for DriverStream<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding
            .lock()
            .take()
            .unwrap_or_else(ChannelBinding::none)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for DriverStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for DriverStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
