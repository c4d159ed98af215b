//! The driver's client, which all the handles of a pool share.

use std::sync::Arc;

use mongodb::bson::doc;
use mongodb::error::{ErrorKind, Result};
use mongodb::event::EventHandler;
use mongodb::options::{ClientOptions, ReadPreference, SelectionCriteria};
use mongodb::{Client, Database};
use pool_core::Settings;
use tokio::sync::{OnceCell, oneshot};

use crate::ServerConnections;
use crate::budget::PoolBudget;
use crate::events::{ConnectionTracker, Reporter};
use crate::reachability::Reachability;

pub(crate) struct SharedClient {
    pub client: Client,
    pub database: Database,
    /// Where the client's own tasks and sockets live.
    pub runtime: tokio::runtime::Handle,
    /// A task on that runtime holds the receiver, so this closes when the runtime shuts down.
    runtime_alive: oneshot::Sender<()>,
    budget: Option<PoolBudget>,
    pub tracker: Arc<ConnectionTracker>,
    pub reachability: Arc<Reachability>,
    /// The server's connections at the start, if the pool has a budget and may ask for them.
    pub first_report: OnceCell<Option<ServerConnections>>,
}

impl SharedClient {
    /// Starts a client on the current runtime.
    pub fn new(
        mut options: ClientOptions,
        settings: &Settings,
        reporter: &Arc<Reporter>,
    ) -> Result<Self> {
        let tracker = Arc::new(ConnectionTracker::new(Arc::clone(reporter)));
        let reachability = Arc::<Reachability>::default();
        let (for_cmap, for_sdam) = (Arc::clone(&tracker), Arc::clone(&reachability));
        let reporter = Arc::clone(reporter);
        listen(&mut options.cmap_event_handler, move |event| {
            for_cmap.record(event)
        });
        listen(&mut options.sdam_event_handler, move |event| {
            for_sdam.record(event, &reporter)
        });
        let client = Client::with_options(options)?;
        let (runtime_alive, end) = oneshot::channel();
        tokio::spawn(end);
        Ok(Self {
            database: (client.default_database()).unwrap_or_else(|| client.database("test")),
            client,
            runtime: tokio::runtime::Handle::current(),
            runtime_alive,
            budget: (settings.budget).map(|declared| PoolBudget {
                declared,
                max_size: settings.limits.max_size,
            }),
            tracker,
            reachability,
            first_report: OnceCell::new(),
        })
    }

    pub fn has_runtime(&self) -> bool {
        !self.runtime_alive.is_closed()
    }

    /// Checks that a command can run. If no server can be reached, this fails at the next failed
    /// connect. The driver alone would give the cause only after its server selection timeout.
    pub async fn ping(&self) -> Result<()> {
        // An outage from before this call is not reported, since the server may be back.
        let mut outage = self.reachability.outage.subscribe();
        let ping = self.database.run_command(doc! { "ping": 1 });
        tokio::select! {
            biased;
            reply = ping.selection_criteria(self.criteria()) => reply.map(drop),
            _ = outage.changed() => outage.borrow().clone().map_or(Ok(()), Err),
        }
    }

    /// Opens `min_idle` connections and reads the server's limit, the first time that it is called.
    pub async fn initialize(&self) -> Result<()> {
        let once = self.first_report.get_or_try_init(|| async {
            self.client.warm_connection_pool().await;
            if self.budget.is_none() {
                return Ok(None);
            }
            match self.report().await {
                // Most database users lack the privilege, and must be able to connect anyway.
                Err(error) if matches!(*error.kind, ErrorKind::Command(_)) => Ok(None),
                report => report.map(Some),
            }
        });
        once.await.map(drop)
    }

    pub async fn report(&self) -> Result<ServerConnections> {
        let admin = self.client.database("admin");
        let status = admin.run_command(doc! { "serverStatus": 1 });
        let status = status.selection_criteria(self.criteria()).await?;
        ServerConnections::read(&status, self.budget)
    }

    /// Waits for dropped sessions and cursors to clean up, then closes every connection.
    pub async fn shut_down(self) {
        if self.has_runtime() {
            self.client.shutdown().await;
        }
    }

    /// Where the pool's own commands go. Any member will do, so that loans go on during an
    /// election. The borrower's command then waits in the driver for the new primary.
    fn criteria(&self) -> SelectionCriteria {
        match self.client.selection_criteria() {
            None | Some(SelectionCriteria::ReadPreference(ReadPreference::Primary)) => {
                ReadPreference::PrimaryPreferred { options: None }.into()
            }
            Some(chosen) => chosen.clone(),
        }
    }
}

/// Calls `record` before the user's own handler. It is a callback because the driver's other kinds
/// of handler lose the order of events.
fn listen<E: Send + Sync + 'static>(
    handler: &mut Option<EventHandler<E>>,
    record: impl Fn(&E) + Send + Sync + 'static,
) {
    let users = handler.take();
    *handler = Some(EventHandler::callback(move |event| {
        record(&event);
        match &users {
            Some(EventHandler::Callback(callback)) => callback(event),
            Some(EventHandler::AsyncCallback(callback)) => drop(tokio::spawn(callback(event))),
            Some(EventHandler::TokioMpsc(sender)) => {
                let sender = sender.clone();
                tokio::spawn(async move { sender.send(event).await });
            }
            _ => {}
        }
    }));
}
