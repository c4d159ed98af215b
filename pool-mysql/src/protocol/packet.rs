//! The two byte buffers of a connection, and the packets in them.
//!
//! A packet travels as chunks of up to 16 MiB. Each chunk has a sequence number, which starts at
//! zero with each request and goes on counting through its reply.

use bytes::BytesMut;
use mysql_common::proto::codec::{ChunkDecoder, ChunkInfo, packet_to_chunks};

use super::{ProtocolError, ServerError};

/// A buffer that has grown past this size is freed once it is empty.
const KEPT_CAPACITY: usize = 256 * 1024;

/// The limit on a packet until the server has told us its own.
const INITIAL_LIMIT: usize = 1024 * 1024;

/// The bytes on their way to and from the server.
pub(crate) struct Packets {
    /// Bytes from the server. The caller appends to it.
    pub input: BytesMut,
    /// Bytes for the server. The caller removes those that it has sent.
    pub output: BytesMut,
    /// The size of the largest packet that is accepted from the server.
    pub limit: usize,
    /// The sequence number that the next chunk must have.
    pub(super) sequence: u8,
    decoder: ChunkDecoder,
    payload: Vec<u8>,
    is_complete: bool,
}

impl Packets {
    pub fn new() -> Self {
        Self {
            input: BytesMut::new(),
            output: BytesMut::new(),
            limit: INITIAL_LIMIT,
            sequence: 0,
            decoder: ChunkDecoder::Idle,
            payload: Vec::new(),
            is_complete: false,
        }
    }

    /// Moves on to the next packet. Returns false if it has not fully arrived.
    pub(super) fn advance(&mut self) -> Result<bool, ProtocolError> {
        if std::mem::take(&mut self.is_complete) {
            self.payload.clear();
        }
        while !self.is_complete {
            let chunk = (self.decoder).decode(&mut self.input, &mut self.payload, self.limit);
            let sequence = match chunk.map_err(|_| ProtocolError::Oversized(self.limit))? {
                None => return Ok(false),
                Some(ChunkInfo::Middle(sequence)) => sequence,
                Some(ChunkInfo::Last(sequence)) => {
                    self.is_complete = true;
                    sequence
                }
            };
            if sequence != self.sequence {
                return Err(self.unexpected("sequence number"));
            }
            self.sequence = sequence.wrapping_add(1);
        }
        Ok(true)
    }

    /// The packet that [`advance`](Self::advance) last completed.
    pub fn current(&self) -> &[u8] {
        &self.payload
    }

    /// The error for a packet that should not be there. A server that ends a session may first
    /// say why, at any point.
    pub(super) fn unexpected(&self, what: &'static str) -> ProtocolError {
        ServerError::parse(&self.payload)
            .map_or(ProtocolError::Malformed(what), ProtocolError::Server)
    }

    /// Sends the next packet of the exchange that is under way.
    pub(super) fn answer(&mut self, mut payload: &[u8]) {
        self.sequence = packet_to_chunks(self.sequence, &mut payload, &mut self.output);
    }

    /// Frees the memory that a large packet needed. Call it only between replies.
    pub(super) fn shrink(&mut self) {
        for buffer in [&mut self.input, &mut self.output] {
            if buffer.is_empty() && buffer.try_reclaim(KEPT_CAPACITY) {
                *buffer = BytesMut::new();
            }
        }
        if self.payload.capacity() > KEPT_CAPACITY {
            self.payload = Vec::new();
        }
    }
}
