//! The pool's hooks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mongodb::error::ErrorKind;
use parking_lot::Mutex;
use pool_core::adapter::{Connections, DriverPool};
use pool_core::{BoxError, ConfigError, Connector, Lend, PoolOption, Returned, Settings};
use tokio::time::timeout;

use crate::client::SharedClient;
use crate::events::Reporter;
use crate::{Handle, MONITORS, MongoDb};

/// What a connector knows once it has a pool.
pub(crate) struct PoolState {
    settings: Settings,
    reporter: Arc<Reporter>,
    /// A client must not be dropped under this lock, because that emits events, and a listener may
    /// call the pool.
    current: Mutex<Current>,
}

/// The client that new handles get.
enum Current {
    None,
    Open(Arc<SharedClient>),
    Closed,
}

impl PoolState {
    fn client(&self) -> Option<Arc<SharedClient>> {
        match &*self.current.lock() {
            Current::Open(client) if client.has_runtime() => Some(Arc::clone(client)),
            _ => None,
        }
    }

    async fn open(&self, server: &MongoDb) -> Result<Arc<SharedClient>, BoxError> {
        if let Some(client) = self.client() {
            return Ok(client);
        }
        let options = server.resolve(&self.settings.limits).await?;
        let mut current = self.current.lock();
        match &*current {
            // Another connect got here first.
            Current::Open(client) if client.has_runtime() => Ok(Arc::clone(client)),
            Current::Closed => Err("the pool is closed".into()),
            _ => {
                let client = Arc::new(SharedClient::new(options, &self.settings, &self.reporter)?);
                let _dead = std::mem::replace(&mut *current, Current::Open(Arc::clone(&client)));
                drop(current);
                Ok(client)
            }
        }
    }
}

impl DriverPool for PoolState {
    fn connections(&self) -> Connections {
        self.reporter.counts.lock().clone()
    }

    fn check_resize(&self, max_size: usize) -> Result<(), ConfigError> {
        let ceiling = self.settings.limits.max_size;
        if max_size > ceiling {
            return Err(ConfigError::new(format!(
                "`max_size` ({max_size}) is above the {ceiling} that the pool was built with, and \
                 MongoDB's driver cannot grow"
            )));
        }
        Ok(())
    }

    fn runtime(&self) -> Option<tokio::runtime::Handle> {
        Some(self.client()?.runtime.clone())
    }

    /// The old client stays with its handles, and the last of them shuts it down.
    fn clear(&self) {
        let mut current = self.current.lock();
        if let Current::Open(client) = &*current {
            client.tracker.is_cleared.store(true, Relaxed);
            let _old = std::mem::replace(&mut *current, Current::None);
            drop(current);
        }
    }

    fn close(&self) {
        let _old = std::mem::replace(&mut *self.current.lock(), Current::Closed);
    }
}

impl Lend for MongoDb {
    type Resource = Handle;
    type Error = BoxError;

    const DETECTS_BROKEN: bool = true;
    const EXTRA_CONNECTIONS: usize = MONITORS;
    const REFUSES: &'static [(PoolOption, &'static str)] = &[
        (
            PoolOption::MaxLifetime,
            "MongoDB's driver cannot retire a connection by its age",
        ),
        (
            PoolOption::Keepalive,
            "MongoDB's driver cannot check each idle connection; use `idle_timeout`",
        ),
        (
            PoolOption::ReadOnly,
            "MongoDB has no read-only session; log in as a user with the role `read`",
        ),
    ];

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        self.check(&settings.limits)?;
        self.shared = Some(Arc::new(PoolState {
            settings: settings.clone(),
            reporter: Arc::new(Reporter {
                events: settings.events.clone(),
                last_id: 0.into(),
                counts: Mutex::default(),
            }),
            current: Mutex::new(Current::None),
        }));
        Ok(())
    }

    /// A handle has no state. Transactions belong to sessions, which abort when they are dropped.
    fn on_return(&self, _handle: &mut Handle) -> Returned {
        Returned::Clean
    }

    fn is_broken(&self, handle: &mut Handle) -> bool {
        !handle.0.has_runtime() || handle.0.reachability.is_unreachable()
    }

    fn is_permanent(&self, error: &BoxError) -> bool {
        use ErrorKind::{Authentication, IncompatibleServer, InvalidArgument, InvalidTlsConfig};
        match error.downcast_ref::<mongodb::error::Error>() {
            Some(error) => matches!(
                *error.kind,
                Authentication { .. }
                    | IncompatibleServer { .. }
                    | InvalidArgument { .. }
                    | InvalidTlsConfig { .. }
            ),
            None => error.is::<ConfigError>(),
        }
    }

    fn address(&self, _handle: Option<&Handle>) -> Option<String> {
        Some(self.hosts())
    }

    fn check_budget(&self) -> Result<(), BoxError> {
        let client = self.shared.as_ref().and_then(|shared| shared.client());
        let report = client.and_then(|client| *client.first_report.get()?);
        Ok(report.map_or(Ok(()), |report| report.check_budget())?)
    }

    fn driver_pool(&self) -> Option<&dyn DriverPool> {
        Some(self.shared.as_deref()?)
    }
}

impl Connector for MongoDb {
    async fn connect(&self) -> Result<Handle, BoxError> {
        let shared = (self.shared.as_ref()).ok_or("`MongoDb` connects only in a pool")?;
        let client = shared.open(self).await?;
        // This ends just before `connect_timeout`, whose error could not describe the servers.
        let limit = shared.settings.limits.connect_timeout.duration();
        let limit = limit.map_or(Duration::MAX, |limit| limit - limit / 10);
        let Ok(answer) = timeout(limit, client.ping()).await else {
            let topology = client.reachability.topology.lock();
            return Err(format!("no suitable server answered in time, among {topology}").into());
        };
        answer?;
        client.initialize().await?;
        Ok(Handle(client))
    }

    async fn validate(&self, handle: &mut Handle) -> Result<(), BoxError> {
        Ok(handle.0.ping().await?)
    }

    async fn close(&self, handle: Handle) {
        if let Some(client) = Arc::into_inner(handle.0) {
            client.shut_down().await;
        }
    }
}
