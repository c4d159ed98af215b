//! What the pool lends.

use std::fmt;

use pool_sql::{Command, Dialect, State, Status};
use tokio::sync::{Mutex, MutexGuard, oneshot};

use crate::Error;
use crate::session::Session;

/// A session on the server. Its statements are those of [`Query`](crate::Query), and calls that are
/// made side by side take turns.
pub struct Connection {
    pub(crate) session: Mutex<Session>,
    pub(crate) state: State,
    pub(crate) address: String,
    /// Its receiver is a task on the runtime that serves the socket. That task shows when the
    /// runtime has shut down, and keeps the pool's own runtime going for a detached connection.
    pub(crate) runtime: oneshot::Sender<()>,
}

impl Connection {
    pub(crate) fn new(session: Session, state: State) -> Self {
        let (runtime, receiver) = oneshot::channel();
        tokio::spawn(receiver);
        Self {
            address: session.address().to_string(),
            session: Mutex::new(session),
            state,
            runtime,
        }
    }

    /// Waits for the calls before this one. If there are none it never yields, so a call sends its
    /// request on its first poll.
    pub(crate) async fn lock(&self) -> MutexGuard<'_, Session> {
        match self.session.try_lock() {
            Ok(session) => session,
            Err(_) => self.session.lock().await,
        }
    }
}

impl pool_sql::Session for Connection {
    type Error = Error;

    const SYSTEM: &'static str = "mysql";
    const DIALECT: Dialect = Dialect::MySql;

    fn state(&self) -> &State {
        &self.state
    }

    fn status(&self) -> Status {
        (self.session.try_lock()).map_or(Status::Unknown, |session| session.status())
    }

    fn send(&self, command: Command) -> impl Future<Output = Result<(), Error>> + Send {
        // When a transaction ends, only a leaked call can hold the lock. The loan's return then
        // rolls back.
        if let Ok(mut session) = self.session.try_lock() {
            session.announce(command);
        }
        async move { Ok(self.lock().await.run_command(command).await?) }
    }

    fn refusal_on_pool(sql: &str) -> Option<String> {
        crate::sql::refusal_on_pool(sql)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
