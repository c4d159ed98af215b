//! Choosing a server for a library that opens its own connections.

use std::net::IpAddr;

use pool_core::BoxError;
use pool_core::adapter::Secret;

use super::{Deadline, Dialer};
use crate::config::{Endpoint, Host, Pooler, ResolvedConfig};
use crate::reset::Reset;

/// A server that accepted a login and is of the kind that the pool wants.
#[derive(Clone)]
pub(crate) struct Route {
    pub host: Host,
    /// The address that answered, if the host is on the network.
    pub ip: Option<IpAddr>,
    pub pooler: Option<Pooler>,
    /// Whether it accepted the pool's settings at login.
    takes_settings: bool,
}

impl Route {
    /// The same host, whose name is to be looked up again.
    pub(crate) fn by_name(&self) -> Self {
        let ip = match self.host.endpoint {
            Endpoint::Network { address, .. } => address,
            Endpoint::Directory(_) | Endpoint::Unix(_) => None,
        };
        Self { ip, ..self.clone() }
    }
}

impl Dialer {
    pub(crate) fn config(&self) -> &ResolvedConfig {
        &self.config
    }

    /// Logs in as the native connector does, and logs out again. Says where that succeeded and, if
    /// the pool `resets` and can, how a session there is reset.
    pub(crate) async fn find_route(
        &self,
        resets: bool,
    ) -> Result<(Route, Option<Reset>), BoxError> {
        let dialed = self.dial(|socket| (socket, ())).await?;
        let (client, pooler) = (dialed.client, dialed.pooler);
        let discover = async move {
            match resets && pooler != Some(Pooler::Transaction) {
                true => Reset::discover(&client, pooler.is_some()).await.map(Some),
                false => Ok(None),
            }
        };
        // Once `discover` has dropped the client, the driver says goodbye to the server and ends.
        let (reset, _) = tokio::join!(discover, dialed.connection);
        let route = Route {
            host: dialed.address.host,
            ip: dialed.address.ip.map(|address| address.ip()),
            pooler,
            takes_settings: dialed.sent_settings,
        };
        Ok((route, reset?))
    }

    /// The startup packet's `options`. The pool's settings are left out for a pooler that refused
    /// them. [`find_route`](Self::find_route) has checked that they are in force there all the same.
    pub(crate) fn options_for(&self, route: &Route) -> &str {
        match route.takes_settings {
            true => &self.options,
            false => &self.config.options,
        }
    }

    /// The password from the configuration, its provider or the password file, or an empty one.
    pub(crate) async fn password_for(&self, route: &Route) -> Result<Secret, BoxError> {
        match self.password(Deadline::for_connect(self.timeout)).await? {
            Some(password) => Ok(password),
            None => Ok((self.password_on_file(&route.host).await).unwrap_or_default()),
        }
    }
}
