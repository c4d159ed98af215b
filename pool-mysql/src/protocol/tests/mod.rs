//! The state machines, fed with packets that the tests write by hand.

mod login;
mod replies;

use bytes::BytesMut;
use mysql_common::proto::codec::packet_to_chunks;

const OK: &[u8] = &[0, 0, 0, 2, 0, 0, 0];
const DENIED: &[u8] = b"\xFF\x15\x04#28000Access denied";

/// Frames `packets`, with sequence numbers that start at `sequence`.
fn frame(mut sequence: u8, packets: &[&[u8]]) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    for packet in packets {
        sequence = packet_to_chunks(sequence, &mut &**packet, &mut bytes);
    }
    bytes.into()
}

/// Changes, removes or adds a few bytes, with a bias to those that mean something in the protocol.
fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..4) {
        let byte = match random.bool() {
            true => random.u8(..),
            false => random
                .choice([0, 1, 17, 128, 0xFB, 0xFC, 0xFD, 0xFE, 0xFF])
                .unwrap(),
        };
        let at = random.usize(..=bytes.len());
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, byte),
            _ if at == bytes.len() => {}
            2 => _ = bytes.remove(at),
            _ => bytes[at] = byte,
        }
    }
}
