//! A proxy that sees whole packets, to stand in for servers and proxies that misbehave.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

/// A packet of less than 16 MiB.
pub struct Packet {
    pub is_request: bool,
    pub sequence: u8,
    pub payload: Vec<u8>,
    /// Whether it was read together with the packet before it.
    pub is_pipelined: bool,
}

impl Packet {
    pub fn is_command(&self, code: u8) -> bool {
        self.is_request && self.sequence == 0 && self.payload.first() == Some(&code)
    }

    pub fn contains(&self, text: &str) -> bool {
        self.payload
            .windows(text.len())
            .any(|part| part == text.as_bytes())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let header = self.payload.len() as u32 | u32::from(self.sequence) << 24;
        [&header.to_le_bytes()[..], &self.payload].concat()
    }
}

/// What the relay does with a packet.
pub enum Action {
    Send(Vec<u8>),
    SendAndClose(Vec<u8>),
}

/// Relays connections to the server on `upstream`, and returns its own port.
pub fn relay(upstream: u16, edit: impl Fn(Packet) -> Action + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, edit) = (listener.local_addr().unwrap().port(), Arc::new(edit));
    std::thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(("127.0.0.1", upstream)).unwrap();
            for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let edit = Arc::clone(&edit);
                std::thread::spawn(move || {
                    let _ = pump(&from, &to, is_request, &*edit);
                    let _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    port
}

fn pump(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_request: bool,
    edit: &impl Fn(Packet) -> Action,
) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    let (mut unread, mut buffer) = (Vec::new(), [0; 64 * 1024]);
    while let count @ 1.. = from.read(&mut buffer)? {
        unread.extend(&buffer[..count]);
        let mut is_pipelined = false;
        while let [low, middle, high, sequence, ref rest @ ..] = unread[..]
            && let Some(payload) = rest.get(..u32::from_le_bytes([low, middle, high, 0]) as usize)
        {
            let payload = payload.to_vec();
            unread.drain(..4 + payload.len());
            match edit(Packet {
                is_request,
                sequence,
                payload,
                is_pipelined,
            }) {
                Action::Send(bytes) => to.write_all(&bytes)?,
                Action::SendAndClose(bytes) => return to.write_all(&bytes),
            }
            is_pipelined = true;
        }
    }
    Ok(())
}
