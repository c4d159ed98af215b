//! The tap's driver: the stream that carries its bytes, and the task that keeps its time.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Sleep;
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Notification};

use crate::Error;
use crate::dial::{self, Socket};
use crate::error::Cause;
use crate::tap::{CloseCause, Tap, Wait};

/// A held reset waits one to two times this long for a request to be sent with.
const HOLD: Duration = Duration::from_millis(5);
/// The least buffer space for each read of the socket.
const READ_SIZE: usize = 128 * 1024;
/// The backlog at which the driver has to wait.
const WRITE_LIMIT: usize = 64 * 1024;
/// A buffer that has held more than this is freed once it is empty.
const LARGE_BUFFER: usize = 1024 * 1024;
/// The connection lets other tasks run after it has read this many bytes without waiting. A caller
/// that polls it inline has no tokio budget, and nothing else slows an abandoned query's replies.
const BYTES_PER_YIELD: usize = 1024 * 1024;
/// The connection also yields after this many notices and notifications, which cost far more for
/// each byte.
const MESSAGES_PER_YIELD: u32 = 64;

/// A wait for a reply is timed in this many steps, each of which starts when the previous one has
/// ended. If this process is suspended, that uses up one step, and the socket is read before the
/// next one ends. A single timer would blame the server for the pause.
pub(crate) const STEPS: u32 = 8;

/// What a connection shares with its task.
pub(crate) struct Link {
    pub tap: Mutex<Tap>,
    /// Where notifications go. Without one they are dropped.
    pub listener: Mutex<Option<mpsc::Sender<Notification>>>,
    /// The error with which the server ended the session, if no request was there to receive it.
    /// It is locked while the driver is polled, so a call that sees the driver close finds it set.
    fatal_error: Mutex<Option<DbError>>,
}

impl Link {
    /// Replaces the driver's "connection closed" with the server's reason, if it gave one.
    pub fn explain(&self, error: tokio_postgres::Error) -> Error {
        match error.is_closed().then(|| self.fatal_error.lock().clone()) {
            Some(Some(fatal)) => Error::caused_by(Cause::Fatal(fatal.into())),
            _ => error.into(),
        }
    }
}

/// The socket as the driver sees it.
pub(crate) struct TappedSocket {
    link: Arc<Link>,
    /// `None` only in the drop, which sends the socket on to whoever closes the connection.
    socket: Option<(Socket, oneshot::Sender<Socket>)>,
    received: BytesMut,
    sending: BytesMut,
    /// Whether `sending` has to be freed when it is empty.
    sending_is_large: bool,
    read_since_yield: usize,
}

impl TappedSocket {
    pub fn new(socket: Socket, marker: &str) -> (Self, (Arc<Link>, oneshot::Receiver<Socket>)) {
        let link = Arc::new(Link {
            tap: Mutex::new(Tap::new(marker)),
            listener: Mutex::new(None),
            fatal_error: Mutex::new(None),
        });
        let (socket_sender, socket_receiver) = oneshot::channel();
        let stream = Self {
            link: Arc::clone(&link),
            socket: Some((socket, socket_sender)),
            received: BytesMut::new(),
            sending: BytesMut::new(),
            sending_is_large: false,
            read_since_yield: 0,
        };
        (stream, (link, socket_receiver))
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            if self.sending.is_empty() {
                if self.sending_is_large {
                    self.sending = BytesMut::new();
                }
                std::mem::swap(&mut self.sending, &mut self.link.tap.lock().to_server);
                self.sending_is_large = self.sending.len() > LARGE_BUFFER;
            }
            if self.sending.is_empty() {
                return Poll::Ready(Ok(()));
            }
            match ready!(socket(&mut self.socket).poll_write(context, &self.sending))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sending.advance(written),
            }
        }
    }
}

fn socket<T>(held: &mut Option<(Socket, T)>) -> Pin<&mut Socket> {
    Pin::new(&mut held.as_mut().expect("there until the drop").0)
}

impl AsyncRead for TappedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            let mut tap = this.link.tap.lock();
            if !this.received.is_empty() {
                let was_large = this.received.len() > LARGE_BUFFER;
                tap.receive(&mut this.received);
                if was_large && this.received.len() <= LARGE_BUFFER {
                    this.received = BytesMut::from(&this.received[..]);
                }
            }
            tap.is_driver_behind = !tap.to_driver.is_empty();
            if tap.is_driver_behind || tap.session.close_cause.is_some() {
                let length = tap.to_driver.len().min(out.remaining());
                out.put_slice(&tap.to_driver[..length]);
                tap.to_driver.advance(length);
                return Poll::Ready(Ok(()));
            }
            drop(tap);
            if this.read_since_yield >= BYTES_PER_YIELD {
                this.read_since_yield = 0;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            this.received.reserve(READ_SIZE);
            let mut socket = socket(&mut this.socket);
            let Poll::Ready(read) = pin!(socket.read_buf(&mut this.received)).poll(context) else {
                this.read_since_yield = 0;
                return Poll::Pending;
            };
            this.read_since_yield += read.as_ref().unwrap_or(&0);
            if !matches!(read, Ok(1..)) {
                let mut tap = this.link.tap.lock();
                tap.close(CloseCause::Closed);
                // An error from the server, withheld until now, says more than the socket's.
                if tap.to_driver.is_empty() {
                    return Poll::Ready(read.map(drop));
                }
            }
        }
    }
}

impl AsyncWrite for TappedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.link.tap.lock().backlog() >= WRITE_LIMIT {
            ready!(self.as_mut().poll_flush(context))?;
        }
        let mut tap = self.link.tap.lock();
        if tap.backlog() >= WRITE_LIMIT && !tap.lacks_bytes() {
            // Requests wait for a reply. The read that brings it wakes this same task.
            return Poll::Pending;
        }
        tap.send(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        socket(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        socket(&mut self.socket).poll_shutdown(context)
    }
}

impl Drop for TappedSocket {
    fn drop(&mut self) {
        self.link.listener.lock().take();
        let mut tap = self.link.tap.lock();
        tap.close(CloseCause::Closed);
        // Whoever closes must not start in the middle of a message.
        self.sending.extend_from_slice(&tap.to_server);
        tap.to_server = self.sending.split();
        drop(tap);
        if let Some((socket, socket_sender)) = self.socket.take() {
            let _ = socket_sender.send(socket);
        }
    }
}

/// Runs a connection until it ends. `reply_timeout` bounds each [`Wait::Reply`].
pub(crate) async fn drive(
    mut connection: dial::Connection<TappedSocket>,
    link: Arc<Link>,
    reply_timeout: Option<Duration>,
) {
    let mut timer = Timer {
        sleep: pin!(tokio::time::sleep(Duration::ZERO)),
        set_for: None,
        steps_left: 0,
        reply_timeout,
    };
    let mut poll = |context: &mut Context<'_>| loop {
        let mut fatal_error = link.fatal_error.lock();
        if let Poll::Ready(message) = connection.poll_message(context) {
            if let Some(Err(error)) = &message {
                *fatal_error = error.as_db_error().cloned();
            }
            return Poll::Ready(message);
        }
        drop(fatal_error);
        let mut tap = link.tap.lock();
        if !tap.take_answered() {
            let wait = tap.next_wait();
            drop(tap);
            let over = ready!(timer.poll(wait, context));
            link.tap.lock().expire(over);
        }
    };
    let mut messages = 0_u32;
    while let Some(Ok(message)) = poll_fn(&mut poll).await {
        messages = messages.wrapping_add(1);
        if messages.is_multiple_of(MESSAGES_PER_YIELD) {
            yield_to_task().await;
        }
        match message {
            AsyncMessage::Notice(notice) => crate::notice::log(&notice),
            AsyncMessage::Notification(notification) => {
                let listener = link.listener.lock().clone();
                if let Some(listener) = listener {
                    let _ = listener.send(notification).await;
                }
            }
            _ => {}
        }
    }
}

/// Unlike tokio's `yield_now`, this wakes at once, so it does not depend on the runtime of a caller
/// that polls the connection inline.
async fn yield_to_task() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// A busy connection holds a reset after every loan, so this is not moved for each. It runs out,
/// and the tap ignores it if that wait is over.
struct Timer<'a> {
    sleep: Pin<&'a mut Sleep>,
    set_for: Option<Wait>,
    steps_left: u32,
    reply_timeout: Option<Duration>,
}

impl Timer<'_> {
    fn poll(&mut self, wait: Option<Wait>, context: &mut Context<'_>) -> Poll<Wait> {
        if !matches!(self.set_for, Some(Wait::Request(_))) && self.set_for != wait {
            self.set_for = wait;
            self.steps_left = match wait {
                Some(Wait::Reply(_)) => STEPS,
                _ => 1,
            };
            self.start_step();
        }
        while let Some(wait) = self.set_for {
            ready!(self.sleep.as_mut().poll(context));
            if self.steps_left == 0 {
                self.set_for = None;
                return Poll::Ready(wait);
            }
            self.start_step();
        }
        Poll::Pending
    }

    fn start_step(&mut self) {
        self.steps_left -= 1;
        let length = match self.set_for {
            Some(Wait::Request(_)) => Some(HOLD),
            Some(Wait::Reply(_)) => self.reply_timeout.map(|timeout| timeout / STEPS),
            None => None,
        };
        // This is not tokio's clock, because a caller who polls this may have paused its own.
        match length.and_then(|length| Instant::now().checked_add(length)) {
            Some(deadline) => self.sleep.as_mut().reset(deadline.into()),
            None => self.set_for = None,
        }
    }
}
