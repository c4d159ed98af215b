//! Whether any server answers, according to the driver's heartbeats.

use std::collections::HashMap;

use mongodb::error::Error;
use mongodb::event::sdam::SdamEvent;
use mongodb::options::ServerAddress;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::events::Reporter;

#[derive(Default)]
pub(crate) struct Reachability {
    servers: Mutex<HashMap<ServerAddress, Heartbeat>>,
    /// The error of the latest connect that left no server reachable.
    pub outage: watch::Sender<Option<Error>>,
    /// The servers and their roles, as the driver describes them.
    pub topology: Mutex<String>,
}

/// The result of a server's latest heartbeat.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Heartbeat {
    Pending,
    Succeeded,
    Failed,
}

impl Reachability {
    pub fn is_unreachable(&self) -> bool {
        let servers = self.servers.lock();
        !servers.is_empty() && servers.values().all(|&it| it == Heartbeat::Failed)
    }

    pub fn record(&self, event: &SdamEvent, reporter: &Reporter) {
        match event {
            SdamEvent::ServerOpening(event) => {
                let mut servers = self.servers.lock();
                servers
                    .entry(event.address.clone())
                    .or_insert(Heartbeat::Pending);
            }
            SdamEvent::ServerClosed(event) => _ = self.servers.lock().remove(&event.address),
            SdamEvent::TopologyDescriptionChanged(event) => {
                *self.topology.lock() = event.new_description.to_string();
            }
            SdamEvent::ServerHeartbeatSucceeded(event) => {
                self.replace(&event.server_address, Heartbeat::Succeeded);
            }
            SdamEvent::ServerHeartbeatFailed(event) => {
                let before = self.replace(&event.server_address, Heartbeat::Failed);
                // The first failure after a success is that of the monitor's old connection. Only
                // the later ones are failed connects.
                if matches!(before, Some(Heartbeat::Pending | Heartbeat::Failed)) {
                    reporter.unreachable(&event.server_address, &event.failure);
                    if self.is_unreachable() {
                        self.outage.send_replace(Some(event.failure.clone()));
                    }
                }
            }
            _ => {}
        }
    }

    /// Returns the server's previous heartbeat, or `None` if it has left the deployment.
    fn replace(&self, address: &ServerAddress, heartbeat: Heartbeat) -> Option<Heartbeat> {
        Some(std::mem::replace(
            self.servers.lock().get_mut(address)?,
            heartbeat,
        ))
    }
}
