//! A server process that never outlives the test.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use crate::{ClosedPort, Scratch, wait_until};

/// Becomes the server, and leaves behind a watcher that passes on the signal named on its input.
/// When the input closes without one, this process has died, and the signal is `$0`.
const WATCHED: &str = r#"
exec 3<&0
( { read -r signal <&3; kill -s "${signal:-$0}" $$; } >/dev/null 2>&1 & )
exec "$@" </dev/null 3<&-
"#;

const LOG: &str = "server.log";
const PORT_RACES: usize = 10;

type MakeCommand = dyn Fn(&Scratch, u16) -> Command + Send + Sync;

/// How to run one kind of server.
pub struct Launch {
    /// Gives the program, arguments and variables that run it in the foreground on a loopback
    /// port, with its log on stdout or stderr. It runs as [`Scratch::command`] would run it.
    pub command: Box<MakeCommand>,
    /// What its log says once it takes connections.
    pub ready: &'static str,
    /// The signal that shuts it down in good order, such as `TERM`.
    pub stop_signal: &'static str,
    /// The signal that ends it and its children at once, such as `KILL`.
    pub kill_signal: &'static str,
}

/// A server on a free loopback port. It ends when this is dropped or the process dies, so it may
/// be held in a `static`.
pub struct Server {
    launch: Launch,
    port: u16,
    state: Mutex<State>,
    dir: Scratch,
}

enum State {
    Running(Child),
    /// Holds the port, so that a client is refused and does not reach some other test's server.
    Stopped {
        _port: Option<ClosedPort>,
    },
}

impl Server {
    /// Starts a server in `dir`, and waits until it is ready.
    pub fn launch(dir: Scratch, launch: Launch) -> Self {
        let (child, port) = launch.start(&dir, || ClosedPort::any().port());
        Self {
            launch,
            port,
            state: Mutex::new(State::Running(child)),
            dir,
        }
    }

    /// Its port on 127.0.0.1, the same after a restart.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its directory.
    pub fn dir(&self) -> &Scratch {
        &self.dir
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        read_log(&self.dir)
    }

    /// Shuts it down in good order, and waits for that.
    pub fn stop(&self) {
        self.end(self.launch.stop_signal);
    }

    /// Ends it as a crash would.
    pub fn kill(&self) {
        self.end(self.launch.kill_signal);
    }

    /// Starts it again, if it is stopped, and waits until it is ready.
    pub fn resume(&self) {
        let mut state = self.state.lock();
        if let State::Stopped { _port: held } = &mut *state {
            *held = None;
            *state = State::Running(self.launch.start(&self.dir, || self.port).0);
        }
    }

    /// Stops it and starts it again.
    pub fn restart(&self) {
        self.stop();
        self.resume();
    }

    fn end(&self, signal: &str) {
        let mut state = self.state.lock();
        if let State::Running(child) = &mut *state {
            signal_and_wait(child, signal);
            let _port = ClosedPort::at(self.port).ok();
            *state = State::Stopped { _port };
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Launch {
    /// Another process may take a port before the server binds it, so this tries more than once.
    fn start(&self, dir: &Scratch, choose_port: impl Fn() -> u16) -> (Child, u16) {
        for _ in 0..PORT_RACES {
            let port = choose_port();
            let mut child = self.spawn(dir, port);
            let mut exited = false;
            wait_until(&format!("a server logs {:?}", self.ready), || {
                exited = child.try_wait().expect("our own child").is_some();
                exited || read_log(dir).contains(self.ready)
            });
            if !exited {
                return (child, port);
            }
            // Signal 0 does nothing: the process id may be somebody else's by now.
            signal_and_wait(&mut child, "0");
            if !read_log(dir).contains("already in use") {
                break;
            }
        }
        panic!("the server did not start:\n{}", read_log(dir));
    }

    fn spawn(&self, dir: &Scratch, port: u16) -> Child {
        let server = (self.command)(dir, port);
        let variables = server.get_envs();
        let log = File::create(dir.write(LOG, "")).expect("a log file");
        dir.command("sh")
            .args(["-c", WATCHED, self.kill_signal])
            .arg(server.get_program())
            .args(server.get_args())
            .envs(variables.filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::piped())
            .stdout(log.try_clone().expect("a log file"))
            .stderr(log)
            // The watcher must survive a signal to the test's process group.
            .process_group(0)
            .spawn()
            .expect("a shell")
    }
}

fn signal_and_wait(child: &mut Child, signal: &str) {
    if let Some(mut watcher) = child.stdin.take() {
        let _ = writeln!(watcher, "{signal}");
    }
    let _ = child.wait();
}

fn read_log(dir: &Scratch) -> String {
    let log = fs::read(dir.path().join(LOG)).unwrap_or_default();
    String::from_utf8_lossy(&log).into_owned()
}
