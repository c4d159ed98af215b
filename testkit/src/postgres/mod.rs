//! PostgreSQL: a primary, its streaming standby, and PgBouncer.
//!
//! `PINJAM_POSTGRES_BIN` names the directory of `postgres`, `initdb` and `psql`. The default is the
//! newest of Debian's versions, or else `PATH`.

mod pgbouncer;

pub use pgbouncer::PgBouncer;

use std::fmt::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Authority, Identity, Launch, Scratch, Server, find_program, run, wait_until};

/// The superuser.
pub const USER: &str = "pinjam";
/// Its password.
pub const PASSWORD: &str = "hunter2-s3cret";
/// The database that every server starts with.
pub const DATABASE: &str = "postgres";

/// [`PASSWORD`] hashed in one round, not 4,096, which would dominate a debug build's connects. To
/// measure what a login really costs, set the password again with `ALTER ROLE`.
const VERIFIER: &str = "SCRAM-SHA-256$1:dGVzdGtpdC1zYWx0$C7lf/hWNkcKrsYVGrHw2WIPb/OXGEe3zHDux72Pl4Kw=:SZm6Ap5pY/zzzrYZTNV0hbHrPPmE4qZNmgRE1GYiMP8=";

/// The Unix socket lets [`PostgresServer::sql`] in whatever a test does to passwords.
const ACCESS: &str = "\
local all,replication all trust
host replication all 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
";

const SETTINGS: &str = "\
listen_addresses = '127.0.0.1'
fsync = off
full_page_writes = off
autovacuum = off
jit = off
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
wal_keep_size = 64MB
timezone = 'UTC'
";

/// A data directory to copy, which is several times faster than `initdb`.
static TEMPLATE: LazyLock<Scratch> = LazyLock::new(|| {
    let dir = Scratch::unprivileged();
    let password = dir.write("password", VERIFIER);
    run(dir
        .command(program("initdb"))
        .args(["--pgdata=data", "--no-sync", "--wal-segsize=1"])
        .args(["--encoding=UTF8", "--locale=C", "--username", USER])
        .arg("--pwfile")
        .arg(password));
    dir
});

/// A PostgreSQL server that asks for SCRAM over TCP. It derefs to its [`Server`], whose directory
/// also holds its Unix socket.
pub struct PostgresServer(Server);

/// A [`PostgresServer`] that is not yet started.
pub struct Builder {
    dir: Scratch,
    settings: String,
    access: String,
}

impl Builder {
    /// Sets a server parameter.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        writeln!(self.settings, "{name} = '{value}'").expect("a string grows");
        self
    }

    /// Adds a line of `pg_hba.conf`, ahead of the usual ones.
    pub fn access(mut self, line: &str) -> Self {
        writeln!(self.access, "{line}").expect("a string grows");
        self
    }

    /// Offers TLS as `identity`, and trusts the client certificates of `authority`.
    pub fn tls(self, authority: &Authority, identity: &Identity) -> Self {
        let root = authority.root().copy_to(&self.dir, "root");
        let own = identity.copy_to(&self.dir, "server");
        self.setting("ssl", "on")
            .setting("ssl_ca_file", &root.certificate.to_string_lossy())
            .setting("ssl_cert_file", &own.certificate.to_string_lossy())
            .setting("ssl_key_file", &own.key.to_string_lossy())
    }

    /// Starts the server, and waits until it is ready.
    pub fn start(self) -> PostgresServer {
        let dir = self.dir;
        let template = TEMPLATE.path().join("data");
        run(dir.command("cp").arg("-Rp").arg(template).arg("data"));
        dir.write("data/postgresql.conf", &self.settings);
        dir.write("data/pg_hba.conf", self.access + ACCESS);
        PostgresServer::launch(dir)
    }
}

impl PostgresServer {
    /// Starts a server of the test's own, without TLS.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Prepares a server with other settings.
    pub fn builder() -> Builder {
        Builder {
            dir: Scratch::unprivileged(),
            settings: SETTINGS.to_owned(),
            access: String::new(),
        }
    }

    /// One server for all the tests of a process that neither stop nor reconfigure it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<PostgresServer> = LazyLock::new(|| {
            let builder = PostgresServer::builder();
            builder.setting("max_connections", "300").start()
        });
        &SHARED
    }

    /// The superuser's URL for [`DATABASE`].
    pub fn url(&self) -> String {
        url(self.port(), DATABASE)
    }

    /// Creates an empty database, and gives its name.
    pub fn create_database(&self) -> String {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.sql(&format!("CREATE DATABASE {name} STRATEGY file_copy"));
        name
    }

    /// Runs SQL in [`DATABASE`] from a session of its own. Gives a line for each row, with `|`
    /// between the columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.sql_in(DATABASE, sql)
    }

    /// Like [`sql`](Self::sql), in another database.
    #[track_caller]
    pub fn sql_in(&self, database: &str, sql: &str) -> String {
        run(self
            .client("psql", self.dir())
            .env("PGCLIENTENCODING", "UTF8")
            .args(["-XAtq", "--dbname", database, "--command", sql]))
    }

    /// Makes transactions read-only by default, in open sessions too, as a demotion does; or
    /// undoes that.
    pub fn set_read_only(&self, read_only: bool) {
        const SETTING: &str = "default_transaction_read_only";
        let value = if read_only { "on" } else { "off" };
        self.sql(&format!("ALTER SYSTEM SET {SETTING} = {value}"));
        self.sql("SELECT pg_reload_conf()");
        wait_until("the server has reloaded", || {
            self.sql(&format!("SHOW {SETTING}")) == value
        });
    }

    /// Starts a standby that streams from this server.
    pub fn standby(&self) -> Self {
        let dir = Scratch::unprivileged();
        run(self
            .client("pg_basebackup", &dir)
            .args(["--pgdata=data", "--checkpoint=fast", "--no-sync"])
            .args(["--write-recovery-conf", "--no-manifest"]));
        Self::launch(dir)
    }

    /// Makes this standby a primary, and waits for that.
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    fn client(&self, name: &str, dir: &Scratch) -> Command {
        let mut command = dir.command(program(name));
        command.arg("--host").arg(self.dir().path());
        command.args(["--port", &self.port().to_string(), "--username", USER]);
        command
    }

    fn launch(dir: Scratch) -> Self {
        let launch = Launch {
            command: Box::new(|dir, port| {
                let mut command = Command::new(program("postgres"));
                command.args(["-D", "data", "-p", &port.to_string(), "-k"]);
                command.arg(dir.path());
                command
            }),
            ready: "database system is ready to accept",
            stop_signal: "INT",
            kill_signal: "QUIT",
        };
        Self(Server::launch(dir, launch))
    }
}

impl Deref for PostgresServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

/// The superuser's URL for a database behind a loopback port, such as a proxy's.
pub fn url(port: u16, database: &str) -> String {
    format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}")
}

/// Whether a connection's first bytes are an unencrypted cancel request, for
/// [`Proxy::hold`](crate::Proxy::hold).
pub fn is_cancel_request(first_bytes: &[u8]) -> bool {
    first_bytes.get(4..8) == Some(&80_877_102_u32.to_be_bytes())
}

/// The path of one of PostgreSQL's programs, such as `psql`.
pub fn program(name: &str) -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql").read_dir();
    let newest = (versions.into_iter().flatten().flatten())
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("postgres").is_file())
        .max();
    find_program(name, "PINJAM_POSTGRES_BIN", newest.as_deref().as_slice())
}
