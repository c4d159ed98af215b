//! Parsing the reply to one request, a packet at a time.
//!
//! We do not ask for `CLIENT_DEPRECATE_EOF`, so every server and proxy ends a list of columns or
//! rows in the same way, with an EOF packet.

use std::sync::Arc;

use mysql_common::constants::{ColumnType, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::Column;
use mysql_common::proto::{Binary, Text};
use mysql_common::row::{Row, RowDeserializer};
use mysql_common::value::ServerSide;

use super::ProtocolError::{self, Malformed};
use super::ServerError;

/// A column's definition is five names of at most 256 characters, so this is generous.
const MAX_COLUMN_BYTES: usize = 16 * 1024;

/// One part of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// A statement was prepared.
    Prepared(Statement),
    /// A row arrived. [`Protocol::row`](super::Protocol::row) decodes it.
    Row,
    /// One result ended. A script or a procedure may have more.
    Completed(Completion),
    /// The request failed. Nothing more of it runs.
    Failed(ServerError),
}

impl Event {
    /// Whether the reply ends with this event.
    pub fn is_last(&self) -> bool {
        match self {
            Self::Prepared(_) | Self::Failed(_) => true,
            Self::Row => false,
            Self::Completed(done) => !done
                .status
                .contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS),
        }
    }
}

/// A statement that the server has prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Statement {
    pub id: u32,
    pub parameters: u16,
}

/// The end of one result. Both numbers are zero for a result with rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Completion {
    pub affected_rows: u64,
    pub last_insert_id: u64,
    pub status: StatusFlags,
}

/// The kind of reply that a request gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expect {
    Nothing,
    Statement,
    TextResults,
    BinaryResults,
}

#[derive(Default)]
pub(super) struct ReplyParser {
    state: State,
}

#[derive(Default)]
enum State {
    /// At the start of a reply, or of one of its results.
    #[default]
    Start,
    /// Skipping the definitions of a new statement's parameters and columns. The columns are sent
    /// again with each result.
    Definitions { statement: Statement, left: u32 },
    /// Reading a result's column definitions, and then the EOF packet that ends them.
    Columns { columns: Vec<Column>, count: usize },
    Rows {
        columns: Arc<[Column]>,
        expect: Expect,
        /// Whether this result holds the `OUT` parameters of a procedure.
        is_output: bool,
    },
}

impl ReplyParser {
    pub fn parse(&mut self, packet: &[u8], expect: Expect) -> Result<Option<Event>, ProtocolError> {
        let event = match &mut self.state {
            _ if packet.first() == Some(&0xFF) => {
                Event::Failed(ServerError::parse(packet).ok_or(Malformed("error"))?)
            }
            State::Start if expect == Expect::Statement => {
                let (statement, left) = parse_prepared(packet).ok_or(Malformed("statement"))?;
                if left > 0 {
                    self.state = State::Definitions { statement, left };
                    return Ok(None);
                }
                Event::Prepared(statement)
            }
            State::Start if packet.first() == Some(&0) => {
                Event::Completed(parse_ok(packet).ok_or(Malformed("OK packet"))?)
            }
            State::Start => {
                let count = parse_column_count(packet).ok_or(Malformed("result header"))?;
                let columns = Vec::new();
                self.state = State::Columns { columns, count };
                return Ok(None);
            }
            State::Definitions { left, .. } if *left > 1 => {
                *left -= 1;
                return Ok(None);
            }
            State::Definitions { statement, .. } => {
                parse_eof(packet).ok_or(Malformed("statement"))?;
                Event::Prepared(*statement)
            }
            State::Columns { columns, count } if columns.len() < *count => {
                columns.push(parse_column(packet).ok_or(Malformed("column definition"))?);
                return Ok(None);
            }
            State::Columns { columns, .. } => {
                let status = parse_eof(packet)
                    .ok_or(Malformed("list of columns"))?
                    .status;
                let is_output = status.contains(StatusFlags::SERVER_PS_OUT_PARAMS);
                let columns = std::mem::take(columns).into();
                self.state = State::Rows {
                    columns,
                    expect,
                    is_output,
                };
                return Ok(None);
            }
            State::Rows { is_output, .. } => match parse_eof(packet) {
                Some(mut completion) => {
                    // The procedure's own OK packet follows these, though MySQL does not say so.
                    if *is_output {
                        completion.status |= StatusFlags::SERVER_MORE_RESULTS_EXISTS;
                    }
                    Event::Completed(completion)
                }
                None => return Ok(Some(Event::Row)),
            },
        };
        self.state = State::Start;
        Ok(Some(event))
    }

    /// Decodes the packet for which [`parse`](Self::parse) has just returned [`Event::Row`].
    pub fn row(&self, packet: &[u8]) -> Result<Row, ProtocolError> {
        let State::Rows {
            columns, expect, ..
        } = &self.state
        else {
            return Err(Malformed("row"));
        };
        let (mut values, columns) = (ParseBuf(packet), Arc::clone(columns));
        let row = match expect {
            Expect::BinaryResults if packet.first() != Some(&0) => return Err(Malformed("row")),
            Expect::BinaryResults => {
                (values.parse::<RowDeserializer<ServerSide, Binary>>(columns)).map(Row::from)
            }
            _ => (values.parse::<RowDeserializer<ServerSide, Text>>(columns)).map(Row::from),
        };
        (row.ok().filter(|_| values.is_empty())).ok_or(Malformed("row"))
    }
}

/// Returns the statement, and the number of packets that follow.
fn parse_prepared(packet: &[u8]) -> Option<(Statement, u32)> {
    let mut fields = ParseBuf(packet.strip_prefix(&[0])?);
    let id = fields.checked_eat_u32_le()?;
    let (columns, parameters) = (fields.checked_eat_u16_le()?, fields.checked_eat_u16_le()?);
    let with_eof = |count: u16| u32::from(count) + u32::from(count > 0);
    let statement = Statement { id, parameters };
    Some((statement, with_eof(columns) + with_eof(parameters)))
}

pub(super) fn parse_ok(packet: &[u8]) -> Option<Completion> {
    let mut fields = ParseBuf(packet.strip_prefix(&[0])?);
    Some(Completion {
        affected_rows: fields.checked_eat_lenenc_int()?,
        last_insert_id: fields.checked_eat_lenenc_int()?,
        status: StatusFlags::from_bits_retain(fields.checked_eat_u16_le()?),
    })
}

fn parse_eof(packet: &[u8]) -> Option<Completion> {
    let &[0xFE, _warnings, _, low, high] = packet else {
        return None;
    };
    Some(Completion {
        affected_rows: 0,
        last_insert_id: 0,
        status: StatusFlags::from_bits_retain(u16::from_le_bytes([low, high])),
    })
}

/// This also refuses a request for a local file, which we never offer to send.
fn parse_column_count(packet: &[u8]) -> Option<usize> {
    let mut fields = ParseBuf(packet);
    let count = u16::try_from(fields.checked_eat_lenenc_int()?).ok()?;
    (count > 0 && fields.is_empty()).then_some(count.into())
}

fn parse_column(packet: &[u8]) -> Option<Column> {
    if packet.len() > MAX_COLUMN_BYTES {
        return None;
    }
    let column: Column = ParseBuf(packet).parse(()).ok()?;
    // Servers use these types only internally, and `mysql_common` panics on a value of one.
    let is_internal = matches!(
        column.column_type(),
        ColumnType::MYSQL_TYPE_TIMESTAMP2
            | ColumnType::MYSQL_TYPE_DATETIME2
            | ColumnType::MYSQL_TYPE_TIME2
            | ColumnType::MYSQL_TYPE_TYPED_ARRAY
            | ColumnType::MYSQL_TYPE_UNKNOWN
    );
    (!is_internal).then_some(column)
}
