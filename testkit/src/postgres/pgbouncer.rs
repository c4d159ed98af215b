//! PgBouncer. `PINJAM_PGBOUNCER_BIN` names its directory.

use std::ops::Deref;
use std::process::Command;

use super::{DATABASE, PASSWORD, PostgresServer, USER, url};
use crate::{Launch, Scratch, Server, find_program};

/// A PgBouncer in front of every database of one server. It derefs to its [`Server`].
pub struct PgBouncer(Server);

impl PgBouncer {
    /// Starts one in transaction mode. `settings` are further lines of its `[pgbouncer]` section,
    /// such as `pool_mode = session` or `default_pool_size = 1`.
    pub fn start(server: &PostgresServer, settings: &[&str]) -> Self {
        Self::with_connect_query(server, settings, "")
    }

    /// Like [`start`](Self::start), and has each new server session run `query` first.
    pub fn with_connect_query(server: &PostgresServer, settings: &[&str], query: &str) -> Self {
        let query = match query {
            "" => String::new(),
            _ => format!("connect_query='{}'", query.replace('\'', "''")),
        };
        let dir = Scratch::unprivileged();
        dir.write("users", format!("\"{USER}\" \"{PASSWORD}\"\n"));
        let (upstream, settings) = (server.port(), settings.join("\n"));
        let command = move |dir: &Scratch, port: u16| {
            let config = format!(
                "[databases]\n\
                 * = host=127.0.0.1 port={upstream} {query}\n\
                 [pgbouncer]\n\
                 listen_addr = 127.0.0.1\n\
                 listen_port = {port}\n\
                 unix_socket_dir =\n\
                 auth_type = scram-sha-256\n\
                 auth_file = users\n\
                 pool_mode = transaction\n\
                 {settings}\n"
            );
            let mut command = Command::new(find_program("pgbouncer", "PINJAM_PGBOUNCER_BIN", &[]));
            command.arg(dir.write("pgbouncer.ini", config));
            command
        };
        let launch = Launch {
            command: Box::new(command),
            ready: "process up",
            stop_signal: "KILL",
            kill_signal: "KILL",
        };
        Self(Server::launch(dir, launch))
    }

    /// The superuser's URL for [`DATABASE`].
    pub fn url(&self) -> String {
        url(self.port(), DATABASE)
    }
}

impl Deref for PgBouncer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
