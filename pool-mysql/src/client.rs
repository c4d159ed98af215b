//! The protocol on a socket. This is the only file that reads or writes one.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::Buf;
use mysql_common::row::Row;
use pool_net::{Socket, Stream};
use tokio::io::AsyncReadExt;
use tokio_rustls::client::TlsStream;

use crate::error::Failure;
use crate::protocol::{Event, Packets, Protocol, ProtocolError};

/// How much one read of the socket may take.
const READ_SIZE: usize = 32 * 1024;

/// The most bytes of rows that a request of our own may return. The longest answer, which is the
/// list of variables, has about 30 KiB.
const MAX_ANSWER: usize = 1024 * 1024;

/// Why a request was sent, which tells the session what to do with its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Prepares a statement of the borrower's.
    Prepare,
    /// Runs the borrower's SQL.
    Statement,
    /// Begins a transaction or a savepoint.
    Begin,
    Commit,
    Rollback,
    /// Finds out whether the open transaction is still the one that we began.
    CheckTransaction,
    /// A request of ours that must succeed, such as a step of the reset.
    Required,
    /// Prepares a statement only to learn the server's latest statement id.
    LearnId,
    /// Asks whether the server is read-only and, after a reset, who the session is.
    Probe {
        after_reset: bool,
    },
    /// Any other request of ours.
    Other,
}

/// A socket, with or without TLS.
pub(crate) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl Transport {
    /// Sends what it can of the output, and waits for more input.
    ///
    /// It reads even while output remains. Otherwise a large request and a large reply could each
    /// wait for the other to be read.
    pub fn poll_exchange(
        &mut self,
        context: &mut Context<'_>,
        packets: &mut Packets,
    ) -> Poll<io::Result<()>> {
        let sent = self.poll_send(context, packets);
        if packets.input.capacity() - packets.input.len() < READ_SIZE / 4 {
            packets.input.reserve(READ_SIZE);
        }
        // A server that has closed the socket may have said why, so a failed write comes second.
        match (
            pin!(self.stream().read_buf(&mut packets.input)).poll(context),
            sent,
        ) {
            (Poll::Ready(Ok(1..)), _) => Poll::Ready(Ok(())),
            (Poll::Ready(Err(error)), _) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Err(error))
            }
            (Poll::Ready(_), _) => Poll::Ready(Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the server closed the connection",
            ))),
            (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            (Poll::Pending, _) => Poll::Pending,
        }
    }

    pub fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        packets: &mut Packets,
    ) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(self.stream());
        while !packets.output.is_empty() {
            match ready!(stream.as_mut().poll_write(context, &packets.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => packets.output.advance(count),
            }
        }
        stream.poll_flush(context)
    }

    fn stream(&mut self) -> &mut dyn Stream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &mut **stream,
        }
    }

    fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }
}

/// A connection that has logged in. Requests are queued on its `protocol`, and are sent when a
/// reply is awaited. Every future here may be dropped at any point.
pub(crate) struct Client {
    pub protocol: Protocol<Purpose>,
    transport: Transport,
}

impl Client {
    pub fn new(transport: Transport, packets: Packets) -> Self {
        let protocol = Protocol::new(packets);
        Self {
            protocol,
            transport,
        }
    }

    /// Waits for the next event. There must be a request whose reply has not ended.
    pub async fn next_event(&mut self) -> Result<(Purpose, Event), Failure> {
        loop {
            if let Some(event) = self.protocol.next_event()? {
                return Ok(event);
            }
            let packets = &mut self.protocol.packets;
            poll_fn(|context| self.transport.poll_exchange(context, packets)).await?;
        }
    }

    /// Reads the reply to the oldest request, which is one of our own, and returns its rows.
    pub async fn rows(&mut self) -> Result<Vec<Row>, Failure> {
        let (mut rows, mut size) = (Vec::new(), 0);
        loop {
            match self.next_event().await?.1 {
                Event::Row => {
                    size += self.protocol.packets.current().len();
                    if size > MAX_ANSWER {
                        let why = "the server sent more than 1 MiB in answer to a question about \
                                   its settings";
                        return Err(ProtocolError::Unsupported(why.into()).into());
                    }
                    rows.push(self.protocol.row()?);
                }
                Event::Failed(error) => return Err(Failure::Server(error)),
                event if event.is_last() => return Ok(rows),
                _ => {}
            }
        }
    }

    /// Sends the queued requests from a place that cannot wait. Whatever the socket does not take
    /// now is sent when a reply is next awaited, and an error comes up again then.
    pub fn send_now(&mut self) {
        let send = poll_fn(|context| {
            self.transport
                .poll_send(context, &mut self.protocol.packets)
        });
        let _ = pin!(tokio::task::coop::unconstrained(send))
            .poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Whether the server has closed an idle connection. It sends nothing unasked, except to say
    /// why it is closing, so any input means that.
    pub fn is_closed(&self) -> bool {
        self.protocol.is_idle()
            && (!self.protocol.packets.input.is_empty() || self.transport.socket().is_readable())
    }

    /// Says goodbye, so that the server does not log an aborted connection.
    pub fn quit(mut self) {
        self.protocol.quit();
        self.send_now();
    }
}
