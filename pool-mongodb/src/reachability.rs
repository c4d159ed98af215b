//! Whether any server answers, as the driver's heartbeats tell.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mongodb::error::Error;
use mongodb::event::sdam::SdamEvent;
use mongodb::options::ServerAddress;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::events::Reporter;

pub(crate) struct Reachability {
    reporter: Arc<Reporter>,
    servers: Mutex<HashMap<ServerAddress, Heartbeat>>,
    /// Whether every server is silent, for checkouts to read without the lock.
    unreachable: AtomicBool,
    outages: broadcast::Sender<Error>,
    topology: Mutex<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Heartbeat {
    Pending,
    Succeeded,
    Failed,
}

impl Reachability {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self {
            reporter,
            servers: Mutex::default(),
            unreachable: AtomicBool::new(false),
            outages: broadcast::Sender::new(1),
            topology: Mutex::default(),
        }
    }

    #[inline]
    pub fn is_unreachable(&self) -> bool {
        self.unreachable.load(Relaxed)
    }

    /// The servers and their roles, in the driver's words.
    pub fn topology(&self) -> String {
        self.topology.lock().clone()
    }

    /// The error of the next heartbeat that leaves every server silent. An earlier one would not
    /// do, since its server may be back.
    pub fn next_outage(&self) -> impl Future<Output = Error> {
        let mut outages = self.outages.subscribe();
        async move {
            loop {
                // It fails only by lagging, as `self` keeps the sender.
                if let Ok(error) = outages.recv().await {
                    return error;
                }
            }
        }
    }

    pub fn record(&self, event: &SdamEvent) {
        match event {
            SdamEvent::ServerOpening(event) => self.change(|servers| {
                servers
                    .entry(event.address.clone())
                    .or_insert(Heartbeat::Pending);
            }),
            SdamEvent::ServerClosed(event) => self.change(|servers| {
                servers.remove(&event.address);
            }),
            SdamEvent::TopologyDescriptionChanged(event) => {
                *self.topology.lock() = event.new_description.to_string();
            }
            SdamEvent::ServerHeartbeatSucceeded(event) => {
                self.set_heartbeat(&event.server_address, Heartbeat::Succeeded);
            }
            SdamEvent::ServerHeartbeatFailed(event) => {
                let before = self.set_heartbeat(&event.server_address, Heartbeat::Failed);
                // After an answer, what failed is the monitor's old connection, not a connect.
                if before.is_some_and(|heartbeat| heartbeat != Heartbeat::Succeeded) {
                    self.reporter
                        .unreachable(&event.server_address, &event.failure);
                    if self.is_unreachable() {
                        let _ = self.outages.send(event.failure.clone());
                    }
                }
            }
            _ => {}
        }
    }

    /// Gives the server's heartbeat before this one, unless it has left the deployment.
    fn set_heartbeat(&self, address: &ServerAddress, heartbeat: Heartbeat) -> Option<Heartbeat> {
        self.change(|servers| Some(std::mem::replace(servers.get_mut(address)?, heartbeat)))
    }

    fn change<T>(&self, change: impl FnOnce(&mut HashMap<ServerAddress, Heartbeat>) -> T) -> T {
        let mut servers = self.servers.lock();
        let answer = change(&mut servers);
        let unreachable = servers
            .values()
            .all(|&heartbeat| heartbeat == Heartbeat::Failed);
        self.unreachable.store(unreachable, Relaxed);
        answer
    }
}
