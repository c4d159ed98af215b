//! MongoDB. `PINJAM_MONGODB_BIN` names the directory of `mongod`.

use std::ops::Deref;
use std::process::Command;
use std::sync::OnceLock;

use crate::{Launch, Scratch, Server, find_program};

/// One `mongod`, with no users. It derefs to its [`Server`].
pub struct MongoServer(Server);

impl MongoServer {
    /// Starts one with further `arguments`, such as `--auth` or `--maxConns=20`.
    pub fn start(arguments: &[&str]) -> Self {
        let arguments: Vec<String> = arguments.iter().map(|&text| text.into()).collect();
        let command = move |dir: &Scratch, port: u16| {
            let mut command = Command::new(find_program("mongod", "PINJAM_MONGODB_BIN", &[]));
            command.arg("--dbpath").arg(dir.path());
            command.args(["--bind_ip=127.0.0.1", &format!("--port={port}")]);
            command.args(["--nounixsocket", "--wiredTigerCacheSizeGB=0.25"]);
            command.args(["--setParameter=diagnosticDataCollectionEnabled=false"]);
            command.args(["--setParameter=enableTestCommands=true"]);
            command.args(&arguments);
            command
        };
        let launch = Launch {
            command: Box::new(command),
            ready: "Waiting for connections",
            stop_signal: "TERM",
            kill_signal: "KILL",
        };
        Self(Server::launch(Scratch::new(), launch))
    }

    /// One server for all the tests of this process that do not disturb it.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<MongoServer> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(&[]))
    }

    /// The URL of one of its databases.
    pub fn url(&self, database: &str) -> String {
        url(self.port(), database)
    }
}

/// The URL of a database behind a loopback port, such as a proxy's.
pub fn url(port: u16, database: &str) -> String {
    format!("mongodb://127.0.0.1:{port}/{database}")
}

impl Deref for MongoServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
