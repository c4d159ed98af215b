//! One client of the driver's, which all handles share.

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
    /// Its other end is held by a task there, and goes if the runtime does.
    runtime_alive: oneshot::Sender<()>,
    share: Option<PoolBudget>,
    tracker: Arc<ConnectionTracker>,
    reachability: Arc<Reachability>,
    first_report: OnceCell<Option<ServerConnections>>,
}

impl SharedClient {
    /// Starts a client on the current runtime.
    pub fn new(
        mut options: ClientOptions,
        settings: &Settings,
        reporter: &Arc<Reporter>,
    ) -> Result<Self> {
        let tracker = Arc::new(ConnectionTracker::new(Arc::clone(reporter)));
        let reachability = Arc::new(Reachability::new(Arc::clone(reporter)));
        listen(
            &mut options.cmap_event_handler,
            &tracker,
            ConnectionTracker::record,
        );
        listen(
            &mut options.sdam_event_handler,
            &reachability,
            Reachability::record,
        );
        let client = Client::with_options(options)?;
        let (runtime_alive, end) = oneshot::channel();
        tokio::spawn(end);
        Ok(Self {
            database: (client.default_database()).unwrap_or_else(|| client.database("test")),
            client,
            runtime: tokio::runtime::Handle::current(),
            runtime_alive,
            share: PoolBudget::of(settings),
            tracker,
            reachability,
            first_report: OnceCell::new(),
        })
    }

    #[inline]
    pub fn has_runtime(&self) -> bool {
        !self.runtime_alive.is_closed()
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        self.has_runtime() && !self.reachability.is_unreachable()
    }

    /// Proves that a command can run. Left alone, the driver would sit out its whole server
    /// selection timeout before it told why no server answers.
    pub async fn ping(&self) -> Result<()> {
        let unreachable = self.reachability.next_outage();
        let ping = self.database.run_command(doc! { "ping": 1 });
        tokio::select! {
            biased;
            reply = ping.selection_criteria(self.criteria()) => reply.map(drop),
            cause = unreachable => Err(cause),
        }
    }

    /// Once for each client: opens `min_idle` connections, and reads the server's limit.
    pub async fn initialize(&self) -> Result<()> {
        let once = self.first_report.get_or_try_init(|| async {
            self.client.warm_connection_pool().await;
            if self.share.is_none() {
                return Ok(None);
            }
            match self.report().await {
                // Most applications' users may not ask, and that must not keep them out.
                Err(error) if matches!(*error.kind, ErrorKind::Command(_)) => Ok(None),
                report => report.map(Some),
            }
        });
        once.await.map(drop)
    }

    pub fn first_report(&self) -> Option<ServerConnections> {
        *self.first_report.get()?
    }

    pub async fn report(&self) -> Result<ServerConnections> {
        let admin = self.client.database("admin");
        let status = admin.run_command(doc! { "serverStatus": 1 });
        ServerConnections::read(
            &status.selection_criteria(self.criteria()).await?,
            self.share,
        )
    }

    pub fn topology(&self) -> String {
        self.reachability.topology()
    }

    pub fn mark_cleared(&self) {
        self.tracker.mark_cleared();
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

/// Puts `record` in front of the user's own handler. Only a callback keeps events in order.
fn listen<S, E>(handler: &mut Option<EventHandler<E>>, state: &Arc<S>, record: fn(&S, &E))
where
    S: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    let (state, users) = (Arc::clone(state), handler.take());
    *handler = Some(EventHandler::callback(move |event| {
        record(&state, &event);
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
