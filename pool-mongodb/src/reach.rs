//! Whether any server answers, as the driver's heartbeats tell.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mongodb::error::Error;
use mongodb::event::sdam::SdamEvent;
use mongodb::options::ServerAddress;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::ledger::Ledger;

pub(crate) struct Reach {
    ledger: Arc<Ledger>,
    servers: Mutex<HashMap<ServerAddress, Pulse>>,
    /// Whether every server is silent, for checkouts to read without the lock.
    lost: AtomicBool,
    losses: broadcast::Sender<Error>,
    topology: Mutex<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pulse {
    Untried,
    Answers,
    Silent,
}

impl Reach {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            servers: Mutex::default(),
            lost: AtomicBool::new(false),
            losses: broadcast::Sender::new(1),
            topology: Mutex::default(),
        }
    }

    #[inline]
    pub fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    /// The servers and their roles, in the driver's words.
    pub fn topology(&self) -> String {
        self.topology.lock().clone()
    }

    /// The error of the next heartbeat that leaves every server silent. An earlier one would not
    /// do, since its server may be back.
    pub fn next_loss(&self) -> impl Future<Output = Error> {
        let mut losses = self.losses.subscribe();
        async move {
            loop {
                // It fails only by lagging, as `self` keeps the sender.
                if let Ok(error) = losses.recv().await {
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
                    .or_insert(Pulse::Untried);
            }),
            SdamEvent::ServerClosed(event) => self.change(|servers| {
                servers.remove(&event.address);
            }),
            SdamEvent::TopologyDescriptionChanged(event) => {
                *self.topology.lock() = event.new_description.to_string();
            }
            SdamEvent::ServerHeartbeatSucceeded(event) => {
                self.beat(&event.server_address, Pulse::Answers);
            }
            SdamEvent::ServerHeartbeatFailed(event) => {
                let before = self.beat(&event.server_address, Pulse::Silent);
                // After an answer, what failed is the monitor's old connection, not a connect.
                if before.is_some_and(|pulse| pulse != Pulse::Answers) {
                    self.ledger
                        .unreachable(&event.server_address, &event.failure);
                    if self.is_lost() {
                        let _ = self.losses.send(event.failure.clone());
                    }
                }
            }
            _ => {}
        }
    }

    /// Gives the server's pulse before this one, unless it has left the deployment.
    fn beat(&self, address: &ServerAddress, pulse: Pulse) -> Option<Pulse> {
        self.change(|servers| Some(std::mem::replace(servers.get_mut(address)?, pulse)))
    }

    fn change<T>(&self, change: impl FnOnce(&mut HashMap<ServerAddress, Pulse>) -> T) -> T {
        let mut servers = self.servers.lock();
        let answer = change(&mut servers);
        let lost = servers.values().all(|&pulse| pulse == Pulse::Silent);
        self.lost.store(lost, Relaxed);
        answer
    }
}
