//! What the shared SQL layer needs of a connection: its status, and the commands of transactions.

use std::ops::DerefMut;

use mysql_async::Conn;
use pool_sql::{Command, Dialect, State, Status, Step};
use tokio::sync::MutexGuard;

use crate::session::{COMMIT, ROLLBACK, Scope};
use crate::{Connection, Error, Isolation, Modes, Transaction};

impl pool_sql::Session for Connection {
    type Error = Error;

    const SYSTEM: &'static str = "mysql";
    const DIALECT: Dialect = Dialect::MySql;

    fn state(&self) -> &State {
        &self.state
    }

    fn status(&self) -> Status {
        (self.try_lock()).map_or(Status::Unknown, |session| session.status())
    }

    fn send(&self, command: Command) -> impl Future<Output = Result<(), Error>> + Send {
        let mut unsent = Unsent(Some((self, command)));
        async move {
            let mut session = self.lock().await;
            if let (Step::Begin(modes), 1) = (command.step, command.depth) {
                return (session.begin(&begin_sql(modes)).await).map_err(Error::unsent);
            }
            session.enter(Scope::Transaction).await?;
            unsent.defuse();
            match command.step {
                Step::Rollback => session.roll_back(sql(command)).await,
                Step::Begin(_) | Step::Commit => session.batch(&sql(command)).await,
            }
        }
    }
}

/// The driver's connection, inside a transaction.
pub trait TransactionExt {
    /// See [`Connection::driver`].
    fn driver(
        &mut self,
    ) -> impl Future<Output = Result<impl DerefMut<Target = Conn> + Send, Error>> + Send;
}

impl TransactionExt for Transaction<'_> {
    async fn driver(&mut self) -> Result<impl DerefMut<Target = Conn> + Send, Error> {
        let mut session = self.lock().await;
        session.expose(Scope::Transaction).await?;
        Ok(MutexGuard::map(session, |session| {
            session.conn().expect("it was exposed just above")
        }))
    }
}

fn begin_sql(modes: Modes) -> String {
    let access = if modes.read_only { " READ ONLY" } else { "" };
    match modes.isolation.map(Isolation::as_sql) {
        Some(level) => {
            format!("SET TRANSACTION ISOLATION LEVEL {level}; START TRANSACTION{access}")
        }
        None => format!("START TRANSACTION{access}"),
    }
}

fn sql(command: Command) -> String {
    match (command.step, command.depth) {
        (Step::Commit, 1) => COMMIT.into(),
        (Step::Rollback, 1) => ROLLBACK.into(),
        _ => command.sql(),
    }
}

/// Rolls back if the future of a commit or rollback is dropped before it has sent anything.
struct Unsent<'a>(Option<(&'a Connection, Command)>);

impl Unsent<'_> {
    fn defuse(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        // Only a call that was leaked can hold the lock, and then the loan's return rolls back.
        if let Some((connection, mut command)) = self.0
            && matches!(command.step, Step::Commit | Step::Rollback)
            && let Some(mut session) = connection.try_lock()
        {
            command.step = Step::Rollback;
            session.undo(sql(command));
        }
    }
}
