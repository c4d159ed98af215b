//! The MySQL client protocol, as a state machine with no I/O.
//!
//! The caller moves bytes between a socket and [`Packets`]. [`Login`] takes a connection through
//! the handshake. From then on [`Protocol`] queues requests, and turns the replies into events.
//!
//! Requests are pipelined: any number may be written before the first reply is read, and the server
//! answers them in order. Each carries a tag of the caller's, which comes back with its events. All
//! the state is here and none is in a future, so a caller that stops reading loses no place.

mod error;
mod login;
mod packet;
mod reply;
#[cfg(test)]
mod tests;

pub use error::ServerError;
pub(crate) use error::{ProtocolError, TooLarge};
pub(crate) use login::{Credentials, Greeting, Login, LoginStep};
pub(crate) use packet::Packets;
pub(crate) use reply::{Completion, Event, Statement};

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};
use mysql_common::constants::{Command, MAX_PAYLOAD_LEN};
use mysql_common::packets::ComStmtExecuteRequestBuilder;
use mysql_common::proto::MySerialize;
use mysql_common::proto::codec::packet_to_chunks;
use mysql_common::row::Row;
use mysql_common::value::Value;

use reply::{Expect, ReplyParser};

/// The statement id by which MariaDB means the statement that was prepared last.
pub(crate) const LAST_PREPARED: u32 = u32::MAX;

/// A connection that has logged in. `T` is the type of the caller's tags.
pub(crate) struct Protocol<T> {
    pub packets: Packets,
    /// The server's `max_allowed_packet`. It closes the connection on a request of this size.
    pub request_limit: usize,
    /// If false, each request is held back until the earlier ones have been answered.
    pub pipelines: bool,
    /// The requests whose replies have not ended, oldest first.
    pending: VecDeque<Request<T>>,
    parser: ReplyParser,
}

struct Request<T> {
    /// None for a request that gets no reply.
    tag: Option<T>,
    expect: Expect,
    /// The sequence number with which the reply starts.
    sequence: u8,
    /// The request's bytes, if it is being held back.
    unsent: BytesMut,
}

impl<T: Copy> Protocol<T> {
    pub fn new(packets: Packets) -> Self {
        Self {
            request_limit: packets.limit,
            packets,
            pipelines: true,
            pending: VecDeque::new(),
            parser: ReplyParser::default(),
        }
    }

    /// The tags of the requests whose replies have not ended, oldest first.
    pub fn pending(&self) -> impl Iterator<Item = T> {
        self.pending.iter().filter_map(|request| request.tag)
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Checks that `sql` can be given to [`query`](Self::query) or [`prepare`](Self::prepare).
    pub fn check_sql(&self, sql: &str) -> Result<(), TooLarge> {
        self.check_size(1 + sql.len())
    }

    /// Checks that `values` can be given to [`execute`](Self::execute).
    pub fn check_values(&self, values: &[Value]) -> Result<(), TooLarge> {
        let sizes = values.iter().map(|value| value.bin_len() as usize);
        let total = 11 + values.len().div_ceil(8) + 2 * values.len() + sizes.clone().sum::<usize>();
        // Past one chunk, the strings are sent apart, and the limit applies to each of them.
        self.check_size(match total > MAX_PAYLOAD_LEN {
            true => sizes.max().unwrap_or(0),
            false => total,
        })
    }

    /// Runs statements that are separated by semicolons, up to the first that fails.
    pub fn query(&mut self, tag: T, sql: &str) {
        let command = Command::COM_QUERY;
        self.command(Some(tag), Expect::TextResults, command, sql.as_bytes());
    }

    pub fn prepare(&mut self, tag: T, sql: &str) {
        let command = Command::COM_STMT_PREPARE;
        self.command(Some(tag), Expect::Statement, command, sql.as_bytes());
    }

    /// Runs a prepared statement. There must be exactly as many values as it has parameters: the
    /// request does not say how many there are, so the server would misread any other number.
    pub fn execute(&mut self, tag: T, statement: u32, values: &[Value]) {
        let (request, omits_strings) = ComStmtExecuteRequestBuilder::new(statement).build(values);
        if omits_strings {
            for (index, value) in (0..=u16::MAX).zip(values) {
                if let Value::Bytes(bytes) = value {
                    self.send_long_data(statement, index, bytes);
                }
            }
        }
        let mut payload = Vec::with_capacity(64);
        request.serialize(&mut payload);
        self.push(Some(tag), Expect::BinaryResults, &payload[..]);
    }

    pub fn close_statement(&mut self, statement: u32) {
        let command = Command::COM_STMT_CLOSE;
        self.command(None, Expect::Nothing, command, &statement.to_le_bytes());
    }

    pub fn reset(&mut self, tag: T) {
        let command = Command::COM_RESET_CONNECTION;
        self.command(Some(tag), Expect::TextResults, command, &[]);
    }

    pub fn ping(&mut self, tag: T) {
        self.command(Some(tag), Expect::TextResults, Command::COM_PING, &[]);
    }

    pub fn quit(&mut self) {
        self.command(None, Expect::Nothing, Command::COM_QUIT, &[]);
    }

    /// Returns the next event with its request's tag, or `None` if more input is needed.
    pub fn next_event(&mut self) -> Result<Option<(T, Event)>, ProtocolError> {
        while self.packets.advance()? {
            let Some(&Request {
                tag: Some(tag),
                expect,
                ..
            }) = self.pending.front()
            else {
                return Err(self.packets.unexpected("reply to no request"));
            };
            if let Some(event) = self.parser.parse(self.packets.current(), expect)? {
                if event.is_last() {
                    self.pending.pop_front();
                    self.start_next();
                }
                return Ok(Some((tag, event)));
            }
        }
        Ok(None)
    }

    /// Decodes the row that the latest event announced. A row that nobody wants is never decoded.
    pub fn row(&self) -> Result<Row, ProtocolError> {
        self.parser.row(self.packets.current())
    }

    fn check_size(&self, size: usize) -> Result<(), TooLarge> {
        let limit = self.request_limit;
        (size < limit).then_some(()).ok_or(TooLarge { size, limit })
    }

    fn send_long_data(&mut self, statement: u32, index: u16, bytes: &[u8]) {
        let mut header = vec![Command::COM_STMT_SEND_LONG_DATA as u8];
        header.extend(statement.to_le_bytes());
        header.extend(index.to_le_bytes());
        let room = self.request_limit.min(MAX_PAYLOAD_LEN) - header.len() - 1;
        // An empty string needs a request too, or the server would look for it among the values.
        for piece in bytes.chunks(room).chain(bytes.is_empty().then_some(bytes)) {
            self.push(None, Expect::Nothing, Buf::chain(&header[..], piece));
        }
    }

    fn command(&mut self, tag: Option<T>, expect: Expect, command: Command, body: &[u8]) {
        self.push(tag, expect, Buf::chain(&[command as u8][..], body));
    }

    fn push(&mut self, tag: Option<T>, expect: Expect, mut payload: impl Buf) {
        let mut unsent = BytesMut::new();
        let buffer = match self.pipelines || self.is_idle() {
            true => &mut self.packets.output,
            false => &mut unsent,
        };
        let sequence = packet_to_chunks(0, &mut payload, buffer);
        self.pending.push_back(Request {
            tag,
            expect,
            sequence,
            unsent,
        });
        if self.pending.len() == 1 {
            self.start_next();
        }
    }

    /// Gets ready for the reply to the oldest request, and releases that request if it was held.
    fn start_next(&mut self) {
        while let Some(request) = self.pending.front_mut() {
            (self.packets.output).extend_from_slice(&std::mem::take(&mut request.unsent));
            if request.expect != Expect::Nothing {
                self.packets.sequence = request.sequence;
                return;
            }
            self.pending.pop_front();
        }
        self.packets.shrink();
    }
}
