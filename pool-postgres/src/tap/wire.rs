//! The framing of PostgreSQL's protocol: a tag, a length that counts itself, and a body.

use bytes::{BufMut, BytesMut};

const HEADER: usize = 5;

/// A CopyFail, which the server ignores unless it is waiting for data.
pub(super) const NO_DATA: &[u8] = b"f\0\0\0\x05\0";

/// The tags of what a client sends.
pub(super) mod front {
    pub const BIND: u8 = b'B';
    pub const CLOSE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_FAIL: u8 = b'f';
    pub const DESCRIBE: u8 = b'D';
    pub const EXECUTE: u8 = b'E';
    pub const FLUSH: u8 = b'H';
    pub const PARSE: u8 = b'P';
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
}

/// The tags of what a server sends.
pub(super) mod back {
    pub const BIND_COMPLETE: u8 = b'2';
    pub const CLOSE_COMPLETE: u8 = b'3';
    pub const COMMAND_COMPLETE: u8 = b'C';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_IN: u8 = b'G';
    pub const COPY_OUT: u8 = b'H';
    pub const DATA_ROW: u8 = b'D';
    pub const ERROR: u8 = b'E';
    pub const NOTICE: u8 = b'N';
    pub const NOTIFICATION: u8 = b'A';
    pub const PARAMETER_STATUS: u8 = b'S';
    pub const PARSE_COMPLETE: u8 = b'1';
    pub const READY: u8 = b'Z';
}

/// One whole message.
#[derive(Clone, Copy)]
pub(super) struct Message<'a>(pub &'a [u8]);

/// A length that no message can have.
#[derive(Debug)]
pub(super) struct Garbled;

impl<'a> Message<'a> {
    /// The message at the start of `bytes`, if all of it is there.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Result<Option<Self>, Garbled> {
        let Some(&[_, length @ ..]) = bytes.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        match usize::try_from(i32::from_be_bytes(length)) {
            Ok(length @ 4..) => Ok(bytes.get(..=length).map(Self)),
            _ => Err(Garbled),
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
