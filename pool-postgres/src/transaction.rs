//! What the shared SQL layer needs of a connection: its status, and the commands of transactions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pool_sql::{AnyLoan, AnyPool, Command, Dialect, Request, Session, State, Status, Step};
use scopeguard::{ScopeGuard, guard};
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Config, NoTls};

use crate::cache::Cache;
use crate::connection::{Borrower, Task};
use crate::tap::Marker;
use crate::{Connection, Error, ErrorKind, Isolation, Modes, sql};

impl Session for Connection {
    type Error = Error;

    const SYSTEM: &'static str = "postgresql";
    const DIALECT: Dialect = Dialect::Postgres;
    const DEFERS_BEGIN: bool = true;

    fn state(&self) -> &State {
        &self.state
    }

    fn status(&self) -> Status {
        if self.in_transaction() {
            Status::Open
        } else {
            Status::Idle
        }
    }

    fn send(&self, command: Command) -> impl Future<Output = Result<(), Error>> + Send {
        let unsent = guard(command, |command| self.roll_back_unsent(command));
        async move {
            match command.step {
                Step::Begin(modes) => return self.begin(command, modes).await,
                Step::Rollback => self.stop_abandoned().await?,
                Step::Commit => {}
            }
            let sql = command.sql();
            let call = self.begin_call(&sql)?;
            ScopeGuard::into_inner(unsent);
            self.note_end(command);
            self.end_with_script(call, &sql).await.map_err(|error| {
                let is_failed = error.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION);
                match is_failed {
                    true => Error(error.0.with_kind(ErrorKind::RolledBack)),
                    false => error,
                }
            })
        }
    }

    fn refusal_on_pool(sql: &str) -> Option<String> {
        sql::refusal_on_pool(sql)
    }

    fn saw_conflict(&self) -> bool {
        self.link.tap.lock().session.had_conflict
    }

    fn closed_copy(&self) -> Option<Self> {
        // The driver makes a client only by logging in, so it is given a fixed reply to a login.
        const LOGGED_IN: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";
        let (stream, mut config) = (tokio::io::join(LOGGED_IN, tokio::io::sink()), Config::new());
        let login = config
            .user("closed")
            .ssl_mode(SslMode::Disable)
            .connect_raw(stream, NoTls);
        let (client, _closed) = unconstrained(login).now_or_never()?.ok()?;
        let copy = Self {
            client,
            link: Arc::clone(&self.link),
            pool: Arc::clone(&self.pool),
            server: self.server.clone(),
            task: Task {
                runtime: self.task.runtime.clone(),
                abort: self.task.abort.clone(),
                driver_task: Arc::clone(&self.task.driver_task),
                socket: oneshot::channel().1,
            },
            marker_secret: self.marker_secret.clone(),
            cache: Mutex::new(Cache::new(0, self.now())),
            borrower: Borrower::default(),
            state: State::new(&self.pool.settings),
            cancel_rights: Arc::default(),
        };
        // Its transaction stays open, so that each call reports the lost connection.
        copy.borrower.deferred_begins.store(usize::MAX, Relaxed);
        Some(copy)
    }

    async fn borrow(pool: &dyn AnyPool<Self>, request: Request) -> Result<AnyLoan<Self>, Error> {
        let loan = pool.borrow(request.site).await?;
        // A loan that the layer takes serves one call, unless that call begins a transaction.
        loan.link.tap.lock().set_last_call(true);
        Ok(loan)
    }
}

impl Connection {
    async fn begin(&self, command: Command, modes: Modes) -> Result<(), Error> {
        if command.depth > 1 {
            return self.run_script(&command.sql()).await;
        }
        let mut tap = self.link.tap.lock();
        tap.set_last_call(false);
        tap.session.had_conflict = false;
        drop(tap);
        self.mark(Marker::Begin(&begin_sql(modes)));
        self.borrower.deferred_begins.fetch_add(1, Relaxed);
        self.borrower.is_ending_transaction.store(false, Relaxed);
        Ok(())
    }

    /// Rolls back in place of a commit or rollback whose future was dropped before it sent anything.
    fn roll_back_unsent(&self, mut command: Command) {
        // A commit that failed has ended its transaction, and the server would warn of a rollback.
        if matches!(command.step, Step::Commit | Step::Rollback) && self.in_transaction() {
            command.step = Step::Rollback;
            // Calling `client` records that a request was made which nobody waits for.
            self.client();
            self.enqueue(&command.sql());
            self.note_end(command);
        }
    }

    /// Notes that a commit or rollback is on its way.
    fn note_end(&self, command: Command) {
        if command.depth == 1 {
            self.link.tap.lock().set_last_call(command.owns_loan);
            self.borrower.is_ending_transaction.store(true, Relaxed);
        }
    }
}

fn begin_sql(modes: Modes) -> String {
    let words = [
        Some("BEGIN"),
        modes.isolation.map(|_| "ISOLATION LEVEL"),
        modes.isolation.map(Isolation::as_sql),
        modes.read_only.then_some("READ ONLY"),
        modes.deferrable.then_some("DEFERRABLE"),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
