//! The framing of PostgreSQL's protocol: a tag, a length that counts itself, and a body.

use bytes::{BufMut, BytesMut};
pub(super) use postgres_protocol::message::backend;

pub(super) const HEADER: usize = 5;

/// A CopyFail, which the server ignores unless it is waiting for data.
pub(super) const NO_COPY_DATA: &[u8] = b"f\0\0\0\x05\0";

/// The tags of what a client sends.
pub(super) mod frontend_tag {
    pub const BIND: u8 = b'B';
    pub const CLOSE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_FAIL: u8 = b'f';
    pub const DESCRIBE: u8 = b'D';
    pub const EXECUTE: u8 = b'E';
    pub const PARSE: u8 = b'P';
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
}

/// One whole message.
#[derive(Clone, Copy)]
pub(super) struct Message<'a>(pub &'a [u8]);

/// A length that no message can have.
#[derive(Debug)]
pub(super) struct ProtocolViolation;

impl<'a> Message<'a> {
    /// The message at the start of `bytes`, if all of it is there.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Result<Option<Self>, ProtocolViolation> {
        let Some(&[_, length @ ..]) = bytes.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        match usize::try_from(i32::from_be_bytes(length)) {
            Ok(length @ 4..) => Ok(bytes.get(..=length).map(Self)),
            _ => Err(ProtocolViolation),
        }
    }

    /// The whole messages at the start of `bytes`.
    #[inline]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let message = Self::first(bytes).ok()??;
            bytes = &bytes[message.0.len()..];
            Some(message)
        })
    }

    pub fn tag(self) -> u8 {
        self.0[0]
    }

    pub fn body(self) -> &'a [u8] {
        &self.0[HEADER..]
    }

    /// The values of a DataRow. A null is `None`.
    pub fn columns(self) -> impl Iterator<Item = Option<&'a [u8]>> {
        let mut rest = self.body().get(2..).unwrap_or_default();
        std::iter::from_fn(move || {
            let length;
            (length, rest) = rest.split_first_chunk()?;
            let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else {
                return Some(None);
            };
            let value;
            (value, rest) = rest.split_at_checked(length)?;
            Some(Some(value))
        })
    }

    /// One field of an error, or nothing.
    pub fn field(self, code: u8) -> &'a [u8] {
        let mut fields = self.body().split(|&byte| byte == 0);
        (fields.find_map(|field| field.strip_prefix(&[code]))).unwrap_or_default()
    }
}

/// Splits off a text that ends in a zero byte.
pub(super) fn text(bytes: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = bytes.splitn(2, |&byte| byte == 0);
    let mut half = || halves.next().unwrap_or_default();
    (half(), half())
}

/// Writes a message whose body is these parts.
pub(super) fn put(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    let length = 4 + parts.iter().map(|part| part.len()).sum::<usize>();
    out.put_u8(tag);
    out.put_u32(u32::try_from(length).expect("no longer than a message that was read"));
    for part in parts {
        out.extend_from_slice(part);
    }
}

/// Writes an ErrorResponse of the tap's own.
pub(super) fn put_error(out: &mut BytesMut, code: &str, message: &str) {
    let fields = format!("SERROR\0VERROR\0C{code}\0M{message}\0\0");
    put(out, backend::ERROR_RESPONSE_TAG, &[fields.as_bytes()]);
}

/// The four bytes of each column's type id in the body of a RowDescription.
pub(super) fn column_types(body: &mut [u8]) -> impl Iterator<Item = &mut [u8; 4]> {
    // After its name, a column has a table and a number, the type, and three more fields.
    const BEFORE: usize = 6;
    const FROM_TYPE: usize = 12;
    let mut rest = body.get_mut(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        let start = text(rest).0.len() + 1 + BEFORE;
        let fields = std::mem::take(&mut rest).get_mut(start..)?;
        let column;
        (column, rest) = fields.split_at_mut_checked(FROM_TYPE)?;
        column.first_chunk_mut()
    })
}
