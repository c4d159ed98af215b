//! A server whose every hook can be told what to do, and which counts what happens to it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use pinjam::{Lend, Returned};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Async,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    Connect,
    IsBroken,
    Validate,
    OnReturn,
    Reset,
    Close,
}

#[derive(Clone, Debug)]
pub enum Act {
    Succeed,
    Refuse,
    WrongPassword,
    Panic,
    Take(Duration),
    /// Hangs until the gate opens, and then succeeds.
    WaitFor(Gate),
}

#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub async fn opened(&self) {
        drop(self.0.subscribe().wait_for(|open| *open).await);
    }
}

#[derive(Default)]
pub struct Log {
    next: HashMap<Hook, VecDeque<Act>>,
    standing: HashMap<Hook, Act>,
    calls: HashMap<Hook, usize>,
    pub open: HashSet<usize>,
    pub opened: usize,
    pub most_open: usize,
    connecting: usize,
    pub most_connecting: usize,
}

#[derive(Clone)]
pub struct Server {
    pub kind: Kind,
    log: Arc<Mutex<Log>>,
}

pub struct Session {
    pub serial: usize,
    pub opened_at: Instant,
    pub dirty: bool,
    pub broken: bool,
    pub in_transaction: bool,
    pub checks: usize,
    /// The runtime that opened it, if any.
    pub runtime: Option<tokio::runtime::Handle>,
    pub on_drop: Option<Box<dyn FnOnce() + Send + Sync>>,
    server: Server,
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(on_drop) = self.on_drop.take() {
            on_drop();
        }
        self.server.log().open.remove(&self.serial);
    }
}

/// Counts a connect until it ends or is dropped.
struct Connecting<'a>(&'a Server);

impl Drop for Connecting<'_> {
    fn drop(&mut self) {
        self.0.log().connecting -= 1;
    }
}

impl Server {
    pub fn new(kind: Kind) -> Self {
        let log = Arc::default();
        Self { kind, log }
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn once(&self, hook: Hook, act: Act) {
        self.log().next.entry(hook).or_default().push_back(act);
    }

    pub fn always(&self, hook: Hook, act: Act) {
        self.log().standing.insert(hook, act);
    }

    /// Has the next call of `hook` hang until the gate is opened.
    pub fn hang_once(&self, hook: Hook) -> Gate {
        let gate = Gate::default();
        self.once(hook, Act::WaitFor(gate.clone()));
        gate
    }

    pub fn calls(&self, hook: Hook) -> usize {
        self.log().calls.get(&hook).copied().unwrap_or(0)
    }

    pub fn open(&self) -> usize {
        self.log().open.len()
    }

    pub fn opened(&self) -> usize {
        self.log().opened
    }

    fn cue(&self, hook: Hook) -> Act {
        let mut log = self.log();
        *log.calls.entry(hook).or_default() += 1;
        let next = log.next.get_mut(&hook).and_then(VecDeque::pop_front);
        let act = next.or_else(|| log.standing.get(&hook).cloned());
        act.unwrap_or(Act::Succeed)
    }

    async fn perform(&self, hook: Hook) -> io::Result<()> {
        match self.cue(hook) {
            Act::Succeed => {}
            Act::Refuse => return Err(io::Error::new(io::ErrorKind::ConnectionRefused, "refused")),
            Act::WrongPassword => {
                return Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    "wrong password",
                ));
            }
            Act::Panic => crate::support::panic_quietly(),
            Act::Take(time) if self.kind == Kind::Plain => std::thread::sleep(time),
            Act::Take(time) => tokio::time::sleep(time).await,
            Act::WaitFor(gate) => gate.opened().await,
        }
        Ok(())
    }

    fn inline_hook_fails(&self, hook: Hook) -> bool {
        match self.cue(hook) {
            Act::Succeed => false,
            Act::Panic => crate::support::panic_quietly(),
            _ => true,
        }
    }

    async fn connect(&self) -> io::Result<Session> {
        let _connecting = {
            let mut log = self.log();
            log.connecting += 1;
            log.most_connecting = log.most_connecting.max(log.connecting);
            Connecting(self)
        };
        self.perform(Hook::Connect).await?;
        let mut log = self.log();
        log.opened += 1;
        let serial = log.opened;
        log.open.insert(serial);
        log.most_open = log.most_open.max(log.open.len());
        Ok(Session {
            serial,
            opened_at: Instant::now(),
            dirty: false,
            broken: false,
            in_transaction: false,
            checks: 0,
            runtime: tokio::runtime::Handle::try_current().ok(),
            on_drop: None,
            server: self.clone(),
        })
    }

    async fn validate(&self, session: &mut Session) -> io::Result<()> {
        self.perform(Hook::Validate).await?;
        session.checks += 1;
        Ok(())
    }

    async fn reset(&self, session: &mut Session) -> io::Result<()> {
        self.perform(Hook::Reset).await?;
        session.dirty = false;
        Ok(())
    }

    async fn close(&self, session: Session) {
        drop(self.perform(Hook::Close).await);
        drop(session);
    }
}

impl Lend for Server {
    type Resource = Session;
    type Error = io::Error;

    const DETECTS_BROKEN: bool = true;

    fn on_return(&self, session: &mut Session) -> Returned {
        session.in_transaction = false;
        if self.inline_hook_fails(Hook::OnReturn) || session.broken {
            Returned::Broken
        } else if session.dirty {
            Returned::NeedsReset
        } else {
            Returned::Clean
        }
    }

    fn is_broken(&self, _: &mut Session) -> bool {
        self.inline_hook_fails(Hook::IsBroken)
    }

    fn in_transaction(&self, session: &Session) -> bool {
        session.in_transaction
    }

    fn is_permanent(&self, error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::PermissionDenied
    }

    fn address(&self, _: Option<&Session>) -> Option<String> {
        Some("mock:1".to_owned())
    }
}

impl pinjam::Connector for Server {
    async fn connect(&self) -> io::Result<Session> {
        self.connect().await
    }

    async fn validate(&self, session: &mut Session) -> io::Result<()> {
        self.validate(session).await
    }

    async fn reset(&self, session: &mut Session) -> io::Result<()> {
        self.reset(session).await
    }

    async fn close(&self, session: Session) {
        self.close(session).await;
    }
}

impl pinjam::blocking::Connector for Server {
    fn connect(&self) -> io::Result<Session> {
        pinjam::block_on(self.connect())
    }

    fn validate(&self, session: &mut Session) -> io::Result<()> {
        pinjam::block_on(self.validate(session))
    }

    fn reset(&self, session: &mut Session) -> io::Result<()> {
        pinjam::block_on(self.reset(session))
    }

    fn close(&self, session: Session) {
        pinjam::block_on(self.close(session));
    }
}
