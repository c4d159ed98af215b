//! The pool's hooks.

use std::sync::Arc;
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
    /// No client is dropped under this lock: that emits events, and a listener may call the pool.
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
                let dead = std::mem::replace(&mut *current, Current::Open(Arc::clone(&client)));
                drop(current);
                drop(dead);
                Ok(client)
            }
        }
    }

    /// Leaves the present client to its handles, the last of which shuts it down.
    fn replace_client(&self, next: Current) {
        let mut current = self.current.lock();
        if !matches!(*current, Current::Closed) {
            let before = std::mem::replace(&mut *current, next);
            if let (Current::Open(client), Current::None) = (&before, &*current) {
                client.mark_cleared();
            }
            drop(current);
        }
    }
}

impl DriverPool for PoolState {
    fn connections(&self) -> Connections {
        self.reporter.counts()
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

    fn clear(&self) {
        self.replace_client(Current::None);
    }

    fn close(&self) {
        self.replace_client(Current::Closed);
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
            reporter: Arc::new(Reporter::new(settings.events.clone())),
            current: Mutex::new(Current::None),
        }));
        Ok(())
    }

    /// A handle has no state. Transactions belong to sessions, which abort when they are dropped.
    #[inline]
    fn on_return(&self, _handle: &mut Handle) -> Returned {
        Returned::Clean
    }

    #[inline]
    fn is_broken(&self, handle: &mut Handle) -> bool {
        !handle.0.is_usable()
    }

    fn is_permanent(&self, error: &BoxError) -> bool {
        let kind = error
            .downcast_ref::<mongodb::error::Error>()
            .map(|error| &*error.kind);
        error.is::<ConfigError>()
            || matches!(
                kind,
                Some(
                    ErrorKind::Authentication { .. }
                        | ErrorKind::IncompatibleServer { .. }
                        | ErrorKind::InvalidArgument { .. }
                        | ErrorKind::InvalidTlsConfig { .. }
                )
            )
    }

    fn address(&self, _handle: Option<&Handle>) -> Option<String> {
        Some(self.hosts())
    }

    fn check_budget(&self) -> Result<(), BoxError> {
        let client = self.shared.as_ref().and_then(|shared| shared.client());
        match client.and_then(|client| client.first_report()) {
            Some(report) => Ok(report.check_budget()?),
            None => Ok(()),
        }
    }

    fn driver_pool(&self) -> Option<&dyn DriverPool> {
        Some(self.shared.as_deref()?)
    }
}

impl Connector for MongoDb {
    async fn connect(&self) -> Result<Handle, BoxError> {
        let shared = self
            .shared
            .as_ref()
            .ok_or("`MongoDb` connects only in a pool")?;
        let client = shared.open(self).await?;
        // Just ahead of the pool's own deadline, whose error could not say that there is no primary.
        let limit = shared.settings.limits.connect_timeout.duration();
        let ping_timeout = limit.map_or(Duration::MAX, |limit| limit - limit / 10);
        let unanswered = |_| {
            format!(
                "no suitable server answered in time, among {}",
                client.topology()
            )
        };
        timeout(ping_timeout, client.ping())
            .await
            .map_err(unanswered)??;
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
