//! A TCP proxy that misbehaves on request. It runs on plain threads, apart from any runtime.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::port::{ClosedPort, loopback};

/// What becomes of new connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arrivals {
    /// They reach the server.
    #[default]
    Forward,
    /// They are refused, as by a machine with no server.
    Refuse,
    /// They are accepted and never answered.
    BlackHole,
}

/// A proxy on loopback, in front of a server on loopback.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    door: Mutex<Option<Door>>,
}

type Choose = fn(&[u8]) -> bool;

enum Door {
    Open(JoinHandle<()>),
    Shut(ClosedPort),
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
    round_trips: AtomicUsize,
}

#[derive(Default)]
struct State {
    upstream: u16,
    arrivals: Arrivals,
    delay: Duration,
    hold: Option<Choose>,
    held: usize,
    accepted: usize,
    links: HashMap<usize, Arc<Link>>,
}

/// One client's connection.
struct Link {
    client: TcpStream,
    server: Mutex<Option<Arc<TcpStream>>>,
    silent: AtomicBool,
    client_spoke_last: AtomicBool,
}

impl Proxy {
    /// Starts a proxy for the server on this port.
    pub fn start(upstream: u16) -> Self {
        let port = ClosedPort::any();
        let proxy = Self {
            port: port.port(),
            shared: Arc::default(),
            door: Mutex::new(Some(Door::Shut(port))),
        };
        proxy.redirect(upstream);
        proxy.set_arrivals(Arrivals::Forward);
        proxy
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Sends new connections to another server, as a moved DNS name does.
    pub fn redirect(&self, upstream: u16) {
        self.shared.state.lock().upstream = upstream;
    }

    /// Decides what becomes of new connections.
    pub fn set_arrivals(&self, arrivals: Arrivals) {
        let mut door = self.door.lock();
        self.shared.state.lock().arrivals = arrivals;
        *door = match (door.take(), arrivals) {
            (Some(Door::Open(acceptor)), Arrivals::Refuse) => {
                // The knock wakes the acceptor, which then leaves.
                let _ = TcpStream::connect(loopback(self.port));
                acceptor.join().expect("the acceptor does not panic");
                // A child between fork and exec may keep the listener alive for a moment.
                let mut port = None;
                crate::wait_until("the proxy's port is free", || {
                    port = ClosedPort::at(self.port).ok();
                    port.is_some()
                });
                port.map(Door::Shut)
            }
            (Some(Door::Shut(port)), Arrivals::Forward | Arrivals::BlackHole) => {
                let (shared, listener) = (self.shared.clone(), port.listen());
                Some(Door::Open(thread::spawn(move || shared.accept(&listener))))
            }
            (unchanged, _) => unchanged,
        };
    }

    /// Silences the connections that exist now: no byte and no close gets through, either way.
    pub fn black_hole(&self) {
        for link in self.shared.state.lock().links.values() {
            link.silent.store(true, SeqCst);
        }
    }

    /// Closes the connections that exist now, at both ends.
    pub fn cut(&self) {
        for (_, link) in self.shared.state.lock().links.drain() {
            link.silent.store(true, SeqCst);
            let _ = link.client.shutdown(Shutdown::Both);
            if let Some(server) = &*link.server.lock() {
                let _ = server.shutdown(Shutdown::Both);
            }
        }
    }

    /// Adds this much to every round trip. Pipelined requests wait side by side, as on a long wire.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.state.lock().delay = delay;
    }

    /// Keeps from the server, until [`release`](Self::release), each new connection whose first
    /// bytes `choose` picks. Only for protocols in which the client speaks first, unless it picks
    /// the empty slice, which holds every new connection.
    pub fn hold(&self, choose: fn(&[u8]) -> bool) {
        self.shared.state.lock().hold = Some(choose);
    }

    /// Lets the held connections through, and holds no more.
    pub fn release(&self) {
        self.shared.state.lock().hold = None;
        self.shared.released.notify_all();
    }

    /// The connections being held now.
    pub fn held(&self) -> usize {
        self.shared.state.lock().held
    }

    /// The connections accepted so far.
    pub fn accepted(&self) -> usize {
        self.shared.state.lock().accepted
    }

    /// The connections that are not yet closed at both ends.
    pub fn open(&self) -> usize {
        self.shared.state.lock().links.len()
    }

    /// How often so far, on any connection, the server has spoken after the client did.
    pub fn round_trips(&self) -> usize {
        self.shared.round_trips.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set_arrivals(Arrivals::Refuse);
        self.cut();
        self.release();
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten() {
            let mut state = self.state.lock();
            if state.arrivals == Arrivals::Refuse {
                return;
            }
            let link = Arc::new(Link {
                client,
                server: Mutex::new(None),
                silent: AtomicBool::new(state.arrivals == Arrivals::BlackHole),
                client_spoke_last: AtomicBool::new(false),
            });
            state.accepted += 1;
            let (id, shared) = (state.accepted, self.clone());
            state.links.insert(id, link.clone());
            thread::spawn(move || {
                shared.serve(&link);
                shared.state.lock().links.remove(&id);
            });
        }
    }

    fn serve(&self, link: &Link) {
        self.wait_if_held(link);
        if link.silent.load(SeqCst) {
            return read_all(&link.client, |_| true);
        }
        let upstream = self.state.lock().upstream;
        let Ok(server) = TcpStream::connect(loopback(upstream)).map(Arc::new) else {
            return;
        };
        *link.server.lock() = Some(server.clone());
        let _ = (server.set_nodelay(true), link.client.set_nodelay(true));

        let (wire, arriving) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
        thread::scope(|scope| {
            scope.spawn(|| {
                for (due, bytes) in arriving {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    if !link.pass(&bytes, &server) {
                        break;
                    }
                }
                link.pass_close(&server);
            });
            scope.spawn(|| {
                read_all(&server, |bytes| {
                    if link.client_spoke_last.swap(false, SeqCst) {
                        self.round_trips.fetch_add(1, SeqCst);
                    }
                    link.pass(bytes, &link.client)
                });
                link.pass_close(&link.client);
            });
            read_all(&link.client, |bytes| {
                link.client_spoke_last.store(true, SeqCst);
                let due = Instant::now() + self.state.lock().delay;
                wire.send((due, bytes.to_vec())).is_ok()
            });
            drop(wire);
        });
    }

    fn wait_if_held(&self, link: &Link) {
        let Some(choose) = self.state.lock().hold else {
            return;
        };
        let mut first = [0; 256];
        if choose(&[]) || (link.client.peek(&mut first)).is_ok_and(|count| choose(&first[..count]))
        {
            let mut state = self.state.lock();
            state.held += 1;
            self.released
                .wait_while(&mut state, |state| state.hold.is_some());
            state.held -= 1;
        }
    }
}

impl Link {
    /// False once the receiver is gone.
    fn pass(&self, bytes: &[u8], mut to: &TcpStream) -> bool {
        self.silent.load(SeqCst) || to.write_all(bytes).is_ok()
    }

    fn pass_close(&self, to: &TcpStream) {
        if !self.silent.load(SeqCst) {
            let _ = to.shutdown(Shutdown::Write);
        }
    }
}

/// Reads until the end, or until `each` answers false.
fn read_all(mut from: &TcpStream, mut each: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && each(&buffer[..count])
    {}
}
