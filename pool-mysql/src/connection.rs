//! What the pool lends.

use std::fmt;

use mysql_async::Conn;
use pool_sql::State;
use tokio::sync::{Mutex, MutexGuard};

use crate::Error;
use crate::session::{Scope, Session};

/// A session on the server. Its statements are those of [`Query`](crate::Query), and calls made
/// side by side take turns.
pub struct Connection {
    session: Mutex<Session>,
    address: String,
    pub(crate) state: State,
}

impl Connection {
    /// The driver's connection, for row streams, batches and other libraries. Its `Debug` shows
    /// the password.
    ///
    /// # Errors
    ///
    /// If the connection is lost.
    ///
    /// # Cancel safety
    ///
    /// The driver's futures are not cancel safe. After one is dropped, the calls of this loan fail
    /// and the pool replaces the connection.
    pub async fn driver(&mut self) -> Result<&mut Conn, Error> {
        self.session().expose(Scope::Loan).await
    }

    pub(crate) fn new(session: Session, state: State) -> Self {
        Self {
            address: session.host.address.to_string(),
            session: Mutex::new(session),
            state,
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        match self.state.in_transaction() {
            true => Scope::Transaction,
            false => Scope::Loan,
        }
    }

    pub(crate) fn session(&mut self) -> &mut Session {
        self.session.get_mut()
    }

    pub(crate) fn into_session(self) -> Session {
        self.session.into_inner()
    }

    pub(crate) fn address(&self) -> String {
        self.address.clone()
    }

    pub(crate) async fn lock(&self) -> MutexGuard<'_, Session> {
        self.session.lock().await
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, Session>> {
        self.session.try_lock().ok()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
