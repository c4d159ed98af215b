//! The stream as the driver sees it.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// The driver's half of a session, on the caller's stream.
pub(crate) type Connection<S> = tokio_postgres::Connection<Wire<S>, Wire<S>>;

/// The caller's stream, with the channel binding of any TLS beneath it.
pub(crate) struct Wire<S> {
    stream: S,
    /// The driver asks once, and its type cannot be cloned.
    binding: Mutex<Option<ChannelBinding>>,
}

impl<S> Wire<S> {
    pub(super) fn new(stream: S, binding: ChannelBinding) -> Self {
        Self {
            stream,
            binding: Mutex::new(Some(binding)),
        }
    }
}

/// Stands in for the driver's TLS, as the handshake is already done or not wanted.
pub(super) struct Secured;

impl<S: AsyncRead + AsyncWrite + Unpin> TlsConnect<Wire<S>> for Secured {
    type Stream = Wire<S>;
    type Error = Infallible;
    type Future = Ready<Result<Wire<S>, Infallible>>;

    fn connect(self, wire: Wire<S>) -> Self::Future {
        ready(Ok(wire))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream for Wire<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding
            .lock()
            .take()
            .unwrap_or_else(ChannelBinding::none)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<S> {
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
