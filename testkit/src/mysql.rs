//! MariaDB and MySQL.
//!
//! `PINJAM_MYSQL_BIN` names the directory of `mysqld`, which may be either of them. The default is
//! `PATH`, and then Debian's place.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Authority, Identity, Launch, Scratch, Server, find_program, run};

/// A user who may do anything to the data, but is no administrator.
pub const USER: &str = "pinjam";
/// Its password.
pub const PASSWORD: &str = "hunter2-s3cret";
/// The database that every server starts with.
pub const DATABASE: &str = "app";

const VARIABLE: &str = "PINJAM_MYSQL_BIN";

/// Small and quick rather than durable.
const SETTINGS: &[&str] = &[
    "--no-defaults",
    "--skip-log-bin",
    "--skip-name-resolve",
    "--performance-schema=OFF",
    "--innodb-buffer-pool-size=32M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=0",
    "--innodb-use-native-aio=0",
];

static SERVER: LazyLock<PathBuf> = LazyLock::new(|| find_program("mysqld", VARIABLE, &[]));

/// A data directory to copy, which is several times faster than making one.
static TEMPLATE: LazyLock<Scratch> = LazyLock::new(|| {
    let dir = Scratch::unprivileged();
    if is_mariadb() {
        run(dir
            .command(program("mariadb-install-db"))
            .args(settings(&dir))
            .args(["--auth-root-authentication-method=normal", "--skip-test-db"]));
    } else {
        run((dir.command(&*SERVER).args(settings(&dir))).arg("--initialize-insecure"));
    }
    dir
});

/// A MariaDB or MySQL server. It derefs to its [`Server`].
pub struct MySqlServer(Server);

/// A [`MySqlServer`] that is not yet started.
pub struct Builder {
    dir: Scratch,
    options: Vec<String>,
}

impl Builder {
    /// Sets a server option.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.options.push(format!("--{name}={value}"));
        self
    }

    /// Offers TLS as `identity`, and trusts the client certificates of `authority`.
    pub fn tls(self, authority: &Authority, identity: &Identity) -> Self {
        let root = authority.root().copy_to(&self.dir, "root");
        let own = identity.copy_to(&self.dir, "server");
        self.setting("ssl-ca", &root.certificate.to_string_lossy())
            .setting("ssl-cert", &own.certificate.to_string_lossy())
            .setting("ssl-key", &own.key.to_string_lossy())
    }

    /// Starts the server, and waits until it is ready.
    pub fn start(self) -> MySqlServer {
        let Self { dir, mut options } = self;
        if !options.iter().any(|option| option.starts_with("--ssl")) {
            let no_tls = ["--tls-version=", "--skip-ssl"][usize::from(is_mariadb())];
            options.push(no_tls.to_owned());
        }
        let template = TEMPLATE.path().join("data");
        run(dir.command("cp").arg("-Rp").arg(template).arg("data"));
        let launch = Launch {
            command: Box::new(move |dir, port| {
                let mut command = Command::new(&*SERVER);
                command.args(settings(dir)).args(&options);
                command.args(["--bind-address=127.0.0.1", &format!("--port={port}")]);
                command.arg(format!("--socket={}", socket(dir).display()));
                command
            }),
            ready: "ready for connections",
            stop_signal: "TERM",
            kill_signal: "KILL",
        };
        let server = MySqlServer(Server::launch(dir, launch));
        run(server.client().arg(format!("-eCREATE DATABASE {DATABASE}")));
        server.create_user(USER, PASSWORD);
        server
    }
}

impl MySqlServer {
    /// Starts a server of the test's own, without TLS.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Prepares a server with other settings.
    pub fn builder() -> Builder {
        Builder {
            dir: Scratch::unprivileged(),
            options: Vec::new(),
        }
    }

    /// One server for all the tests of a process that neither stop nor reconfigure it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<MySqlServer> = LazyLock::new(|| {
            let builder = MySqlServer::builder();
            builder.setting("max-connections", "300").start()
        });
        &SHARED
    }

    /// [`USER`]'s URL for [`DATABASE`].
    pub fn url(&self) -> String {
        url(self.port(), DATABASE)
    }

    /// Its Unix socket.
    pub fn socket(&self) -> PathBuf {
        socket(self.dir())
    }

    /// Creates an empty database, and gives its name.
    pub fn create_database(&self) -> String {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.sql(&format!("CREATE DATABASE {name}"));
        name
    }

    /// Creates a user with the rights of [`USER`]. Both texts go into SQL as they are.
    pub fn create_user(&self, name: &str, password: &str) {
        self.sql(&format!(
            "CREATE USER '{name}' IDENTIFIED BY '{password}';
             GRANT ALL ON {DATABASE}.* TO '{name}';
             GRANT ALL ON `test%`.* TO '{name}'"
        ));
    }

    /// Runs SQL as root in [`DATABASE`], from a session of its own. Gives a line for each row, with
    /// `|` between the columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.sql_in(DATABASE, sql)
    }

    /// Like [`sql`](Self::sql), in another database.
    #[track_caller]
    pub fn sql_in(&self, database: &str, sql: &str) -> String {
        run(self.client().args(["-e", sql, database])).replace('\t', "|")
    }

    /// Refuses writes from all but root, in open sessions too, as a demotion does; or undoes that.
    pub fn set_read_only(&self, read_only: bool) {
        self.sql(&format!("SET GLOBAL read_only = {}", u8::from(read_only)));
    }

    fn client(&self) -> Command {
        let name = if is_mariadb() { "mariadb" } else { "mysql" };
        let mut command = self.dir().command(program(name));
        command.args(["--no-defaults", "--default-character-set=utf8mb4"]);
        command.args(["--user=root", "--batch", "--skip-column-names", "--socket"]);
        command.arg(self.socket());
        command
    }
}

impl Deref for MySqlServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

/// [`USER`]'s URL for a database behind a loopback port, such as a proxy's.
pub fn url(port: u16, database: &str) -> String {
    format!("mysql://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}")
}

/// Whether the servers are MariaDB rather than MySQL.
pub fn is_mariadb() -> bool {
    static ANSWER: LazyLock<bool> =
        LazyLock::new(|| run(Command::new(&*SERVER).arg("--version")).contains("MariaDB"));
    *ANSWER
}

fn program(name: &str) -> PathBuf {
    let beside_server: Option<&Path> = SERVER.parent();
    find_program(name, VARIABLE, beside_server.as_slice())
}

fn settings(dir: &Scratch) -> Vec<String> {
    let own: &[&str] = if is_mariadb() {
        &["--innodb-log-file-size=8M"]
    } else {
        &["--innodb-redo-log-capacity=8M", "--mysqlx=OFF"]
    };
    // Servers that start side by side remove each other's files from a shared `tmpdir`.
    let dir = dir.path().display();
    let places = [format!("--datadir={dir}/data"), format!("--tmpdir={dir}")];
    let fixed = SETTINGS.iter().chain(own).map(|&text| text.to_owned());
    fixed.chain(places).collect()
}

fn socket(dir: &Scratch) -> PathBuf {
    dir.path().join("mysql.sock")
}
