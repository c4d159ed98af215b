//! The pool's hooks.

use std::sync::Arc;

use pool_core::{ConfigError, Connector, Lend, Returned, Settings};

use crate::dial::{Dialer, STOPPERS};
use crate::{Connection, Error, MySql};

impl MySql {
    fn dialer(&self) -> &Dialer {
        (self.dialer.as_ref()).expect("a pool configures its connector before it uses it")
    }
}

impl Lend for MySql {
    type Resource = Connection;
    type Error = Error;

    const DETECTS_BROKEN: bool = true;
    const RESET_UNDOES_SETUP: bool = true;
    const RESET_IS_SLOW: bool = true;
    const EXTRA_CONNECTIONS: usize = STOPPERS;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        // This may be a clone of another pool's connector.
        self.dialer = None;
        self.dialer = Some(Arc::new(Dialer::new(self.clone(), settings)?));
        Ok(())
    }

    fn on_return(&self, connection: &mut Connection) -> Returned {
        connection.state.end_loan();
        connection.session().judge(self.dialer().resets)
    }

    fn is_broken(&self, connection: &mut Connection) -> bool {
        !connection.session().is_trusted()
    }

    fn in_transaction(&self, connection: &Connection) -> bool {
        (connection.try_lock()).is_some_and(|session| session.in_transaction())
    }

    fn is_permanent(&self, error: &Error) -> bool {
        error.is_permanent()
    }

    fn address(&self, connection: Option<&Connection>) -> Option<String> {
        Some(connection.map_or_else(|| self.addresses(), Connection::address))
    }

    fn check_budget(&self) -> Result<(), Error> {
        self.dialer().check_budget()
    }
}

impl Connector for MySql {
    async fn connect(&self) -> Result<Connection, Error> {
        let state = pool_sql::State::new(&self.dialer().pool);
        Ok(Connection::new(self.dialer().dial().await?, state))
    }

    async fn validate(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.session().validate().await
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.session().clean(self.dialer().resets).await
    }

    async fn close(&self, connection: Connection) {
        if let Some(runaway) = connection.into_session().close().await {
            // Nobody is left to tell. The server stops it anyway once it finds the socket closed.
            let _ = self.dialer().stop(runaway).await;
        }
    }
}
