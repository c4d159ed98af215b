//! Redis. `PINJAM_REDIS_BIN` names the directory of `redis-server`.

use std::ops::Deref;
use std::process::Command;

use crate::{Launch, Scratch, Server, find_program};

/// A Redis server that keeps nothing on disk. It derefs to its [`Server`].
pub struct RedisServer(Server);

impl RedisServer {
    /// Starts one.
    pub fn start() -> Self {
        let command = |_: &Scratch, port: u16| {
            let mut command = Command::new(find_program("redis-server", "PINJAM_REDIS_BIN", &[]));
            command.args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &port.to_string(),
            ]);
            command
        };
        let launch = Launch {
            command: Box::new(command),
            ready: "Ready to accept connections",
            stop_signal: "TERM",
            kill_signal: "KILL",
        };
        Self(Server::launch(Scratch::new(), launch))
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }
}

impl Deref for RedisServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
