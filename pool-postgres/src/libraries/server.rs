//! What the connections of one sqlx or diesel pool share.
//!
//! Neither library can tell a pooler from a server, and diesel gives a failed login only as text. So
//! the native dialer logs in first. It chooses the host, detects a pooler, reads the server's limits
//! and classifies any failure. The library then connects to the server that it found.

use std::sync::Arc;

use parking_lot::Mutex;
use pool_core::{BoxError, ConfigError, Settings};

use super::Library;
use super::script::Script;
use crate::config::{TargetAttrs, TlsFile};
use crate::dial::{Dialer, Route};
use crate::{DialError, Error, ErrorKind, Postgres};

pub(super) struct Server {
    pub dialer: Dialer,
    pub script: Script,
    /// The route of the latest connect, if that succeeded and the pool has no other to choose.
    only_route: Mutex<Option<Route>>,
}

impl Server {
    /// `extra` is the number of connections that the pool may hold beside its `max_size`.
    pub fn new(
        native: &Postgres,
        settings: &Settings,
        library: &'static Library,
        extra: usize,
    ) -> Result<Self, ConfigError> {
        library.check(&native.resolve()?)?;
        let mut settings = settings.clone();
        settings.limits.max_size += extra;
        Ok(Self {
            dialer: Dialer::new(native, &settings)?,
            script: Script::new(settings.reset, library),
            only_route: Mutex::new(None),
        })
    }

    /// Where to open the next connection. Call [`connected`](Self::connected) once it is open.
    /// Otherwise the next connect logs in natively first, which classifies a lasting failure.
    pub async fn route(&self) -> Result<Route, BoxError> {
        let known = self.only_route.lock().take();
        if let Some(route) = known {
            return Ok(route);
        }
        let (route, reset) = self.dialer.find_route(self.script.resets).await?;
        self.script.adapt_to(route.pooler, reset);
        Ok(route)
    }

    pub fn connected(&self, route: &Route) {
        let config = self.dialer.config();
        if config.hosts.len() == 1 && config.target == TargetAttrs::Any && !config.shuffle_hosts {
            *self.only_route.lock() = Some(route.by_name());
        }
    }
}

/// The server of a connector that a pool has configured.
pub(super) fn configured(server: &Option<Arc<Server>>) -> Result<&Arc<Server>, BoxError> {
    Ok(server
        .as_ref()
        .ok_or("only a pool can use this connector")?)
}

/// Whether the user has given this file, or it exists at its default path.
pub(super) fn is_in_use(file: &TlsFile) -> bool {
    match file {
        TlsFile::Named(_) | TlsFile::Memory(_) => true,
        TlsFile::Default(path) => path.as_ref().is_some_and(|path| path.exists()),
    }
}

pub(super) fn is_permanent(error: &BoxError) -> bool {
    let is_refused = |error: &Error| error.kind() == ErrorKind::Refused;
    error.downcast_ref().is_some_and(DialError::is_permanent)
        || error.downcast_ref().is_some_and(is_refused)
}
