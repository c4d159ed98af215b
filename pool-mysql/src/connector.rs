//! The hooks by which the pool opens, checks, resets and closes a connection.

use std::sync::Arc;

use pool_core::{ConfigError, Connector, Lend, Returned, Settings};
use pool_sql::{Session as _, State, Status};

use crate::dial::{Dialer, KILL_SESSIONS};
use crate::error::Failure;
use crate::{Connection, Error, ErrorKind, MySql};

impl MySql {
    fn dialer(&self) -> Result<&Arc<Dialer>, pool_sql::Error> {
        let refusal =
            || pool_sql::Error::new(ErrorKind::Refused, "only a pool can use this connector");
        self.dialer.as_ref().ok_or_else(refusal)
    }
}

impl Lend for MySql {
    type Resource = Connection;
    type Error = Error;

    const DETECTS_BROKEN: bool = true;
    const RESET_UNDOES_SETUP: bool = true;
    const RESET_IS_SLOW: bool = true;
    const EXTRA_CONNECTIONS: usize = KILL_SESSIONS;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        // This may be a clone of another pool's connector.
        self.dialer = None;
        self.dialer = Some(Arc::new(Dialer::new(self.clone(), settings)?));
        Ok(())
    }

    fn on_return(&self, connection: &mut Connection) -> Returned {
        connection.state.end_loan();
        connection.session.get_mut().on_return()
    }

    fn is_broken(&self, connection: &mut Connection) -> bool {
        connection.runtime.is_closed() || connection.session.get_mut().is_broken()
    }

    fn in_transaction(&self, connection: &Connection) -> bool {
        connection.status() == Status::Open
    }

    fn is_permanent(&self, error: &Error) -> bool {
        error.is_permanent()
    }

    fn address(&self, connection: Option<&Connection>) -> Option<String> {
        Some(connection.map_or_else(|| self.addresses(), |it| it.address.clone()))
    }

    fn check_budget(&self) -> Result<(), Error> {
        self.dialer()?
            .check_budget()
            .map_err(|over| Error::over_budget(&over))
    }
}

impl Connector for MySql {
    async fn connect(&self) -> Result<Connection, Error> {
        let dialer = self.dialer()?;
        let session = dialer.dial().await;
        let session = session.map_err(|why| pool_sql::Error::new(ErrorKind::Connection, why))?;
        let (address, state) = (session.address(), State::new(&dialer.settings));
        let state = match address.tls_name() {
            Some(name) => state.with_server(name, Some(address.host.port)),
            None => state.with_server(address.to_string(), None),
        };
        Ok(match &*self.database {
            "" => Connection::new(session, state),
            database => Connection::new(session, state.with_database(database)),
        })
    }

    async fn validate(&self, connection: &mut Connection) -> Result<(), Error> {
        connection
            .session
            .get_mut()
            .validate()
            .await
            .map_err(to_error)
    }

    async fn abort_work(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.state.end_loan();
        connection
            .session
            .get_mut()
            .abort_work()
            .await
            .map_err(to_error)
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.session.get_mut().reset().await.map_err(to_error)
    }

    async fn close(&self, connection: Connection) {
        let runaway = connection.session.into_inner().close().await;
        if let (Some(runaway), Ok(dialer)) = (runaway, self.dialer()) {
            // If this fails, the statement runs until the server notices the closed socket.
            let _ = dialer.kill(runaway).await;
        }
    }
}

fn to_error(failure: Failure) -> Error {
    pool_sql::Error::from(failure).into()
}
