//! Turning the driver's connection events into the pool's events and counts.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use mongodb::event::cmap::{CmapEvent, ConnectionClosedReason};
use mongodb::options::ServerAddress;
use parking_lot::Mutex;
use pool_core::adapter::Connections;
use pool_core::{CloseReason, EventKind, Events};

/// The ids, counts and listeners of one pool. They outlast a client, which `clear` replaces.
pub(crate) struct Reporter {
    pub events: Events,
    pub last_id: AtomicU64,
    pub counts: Mutex<Connections>,
}

impl Reporter {
    /// Reports a failed heartbeat as a failed connect. The driver opens no pooled connection until
    /// a heartbeat succeeds, so an outage would otherwise leave no trace.
    pub fn unreachable(&self, address: &ServerAddress, error: &mongodb::error::Error) {
        self.counts.lock().fail();
        let (id, reason) = (self.created(address), CloseReason::ConnectFailed);
        let error = Some(error as _);
        self.emit(address, EventKind::ConnectionClosed { id, reason, error });
    }

    /// Returns a new id, because the driver's own are unique only for one server and client.
    fn created(&self, address: &ServerAddress) -> u64 {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        self.emit(address, EventKind::ConnectionCreated { id });
        id
    }

    fn emit(&self, address: &ServerAddress, kind: EventKind<'_>) {
        self.events.emit(Some(&address.to_string()), kind);
    }
}

/// The connections that one client has now.
pub(crate) struct ConnectionTracker {
    reporter: Arc<Reporter>,
    connections: Mutex<HashMap<(ServerAddress, u32), Connection>>,
    /// Whether the client is ending because of `clear`, as opposed to `close`.
    pub is_cleared: AtomicBool,
}

#[derive(Clone, Copy)]
struct Connection {
    id: u64,
    ready: bool,
}

impl ConnectionTracker {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self {
            reporter,
            connections: Mutex::default(),
            is_cleared: AtomicBool::new(false),
        }
    }

    /// The driver's checkouts are left out. The pool reports its loans instead, and unlike the
    /// driver it also reports the checkouts that are cancelled.
    pub fn record(&self, event: &CmapEvent) {
        match event {
            CmapEvent::ConnectionCreated(event) => {
                self.reporter.counts.lock().begin();
                let id = self.reporter.created(&event.address);
                let key = (event.address.clone(), event.connection_id);
                (self.connections.lock()).insert(key, Connection { id, ready: false });
            }
            CmapEvent::ConnectionReady(event) => {
                let key = (event.address.clone(), event.connection_id);
                let mut connections = self.connections.lock();
                if let Some(connection) = connections.get_mut(&key) {
                    connection.ready = true;
                    let (id, duration) = (connection.id, event.duration);
                    self.reporter.counts.lock().succeed(duration);
                    drop(connections);
                    (self.reporter).emit(&key.0, EventKind::ConnectionReady { id, duration });
                }
            }
            CmapEvent::ConnectionClosed(event) => {
                let key = (event.address.clone(), event.connection_id);
                let Some(connection) = self.connections.lock().remove(&key) else {
                    return;
                };
                let reason = match event.reason {
                    _ if !connection.ready => CloseReason::ConnectFailed,
                    ConnectionClosedReason::Idle => CloseReason::Idle,
                    ConnectionClosedReason::Stale => CloseReason::Cleared,
                    ConnectionClosedReason::Dropped => CloseReason::Discarded,
                    ConnectionClosedReason::PoolClosed => self.shutdown_reason(),
                    _ => CloseReason::Broken,
                };
                self.close(&event.address, connection, reason);
            }
            CmapEvent::PoolClosed(event) => self.close_all(|address| *address == event.address),
            _ => {}
        }
    }

    /// The driver reports no close for a connection that opens just as its server's pool ends, or
    /// for any connection if its runtime shuts down.
    fn close_all(&self, of: impl Fn(&ServerAddress) -> bool) {
        let gone: Vec<_> = (self.connections.lock().extract_if(|key, _| of(&key.0))).collect();
        for ((address, _), connection) in gone {
            self.close(&address, connection, self.shutdown_reason());
        }
    }

    fn close(&self, address: &ServerAddress, connection: Connection, reason: CloseReason) {
        let mut counts = self.reporter.counts.lock();
        if connection.ready {
            counts.close();
        } else {
            counts.abandon();
        }
        if reason == CloseReason::ConnectFailed {
            counts.fail();
        }
        drop(counts);
        let (id, error) = (connection.id, None);
        (self.reporter).emit(address, EventKind::ConnectionClosed { id, reason, error });
    }

    fn shutdown_reason(&self) -> CloseReason {
        if self.is_cleared.load(Relaxed) {
            CloseReason::Cleared
        } else {
            CloseReason::PoolClosed
        }
    }
}

impl Drop for ConnectionTracker {
    fn drop(&mut self) {
        self.close_all(|_| true);
    }
}
