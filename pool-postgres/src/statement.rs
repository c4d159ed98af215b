//! Starting a statement, from the cache where that gives the same result as preparing it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{Either, maybe_done};
use tokio_postgres::error::SqlState;
use tokio_postgres::{RowStream, Statement};

use crate::cache::{Hit, Stamp, user_types};
use crate::call::Call;
use crate::tap::{CloseCause, Identity, Marker};
use crate::{Connection, Error, Params};

pub(crate) type DriverResult<T> = Result<T, tokio_postgres::Error>;

/// What was known of the session just before a statement was sent to be prepared.
struct Before {
    identity: Option<Identity>,
    identity_changes: u64,
    stamp: Stamp,
}

impl Connection {
    /// Starts a statement. The call is still to be ended.
    pub(crate) async fn start(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<(Call, RowStream), Error> {
        let call = self.begin_call(sql)?;
        let hit = self.look_up(sql);
        let start = pin!(async {
            if let Some(Hit {
                statement,
                needs_renewal,
            }) = hit
            {
                self.announce_types([&statement]);
                // The driver returns before the statement runs, so after an error here it has not.
                let request = pin!(self.send(sql, &statement, params));
                let started = match needs_renewal {
                    false => self.poll_inline(call, request).await,
                    true => {
                        self.poll_inline(call, Box::pin(self.renew(sql, request)).as_mut())
                            .await
                    }
                };
                match started {
                    Err(error) if self.expire_if_stale(&error) => {}
                    started => return started,
                }
            }
            let start_afresh = async {
                let statement = self.prepare(sql).await?;
                self.announce_types([&statement]);
                self.send(sql, &statement, params).await
            };
            self.poll_inline(call, Box::pin(start_afresh).as_mut())
                .await
        });
        Ok((call, self.end_on_error(call, self.awaited(start).await)?))
    }

    pub(crate) fn look_up(&self, sql: &str) -> Option<Hit> {
        let identity = self.identity()?;
        self.cache.lock().get(identity, sql, self.now())
    }

    /// The identity in which the next request will be parsed, if that is known.
    ///
    /// Calls that are made side by side have no order, so they may overlook each other's changes.
    /// But a script, which is sent without being prepared, and a request that nobody awaits come
    /// first, and what they change is not yet known.
    fn identity(&self) -> Option<Identity> {
        let (tap, borrower) = (self.link.tap.lock(), &self.borrower);
        if tap.only_reads() {
            return tap.identity();
        }
        if borrower.awaited.load(Relaxed) == 0 && tap.is_running() {
            borrower.unawaited.fetch_add(1, Relaxed);
        }
        tap.identity().filter(|_| {
            borrower.unawaited.load(Relaxed) == 0 && borrower.scripts.load(Relaxed) == 0
        })
    }

    pub(crate) fn now(&self) -> Stamp {
        Stamp {
            time: Instant::now(),
            schema_version: self.pool.migrations.schema_version(),
        }
    }

    /// Prepares a statement, and offers it to the cache.
    pub(crate) async fn prepare(&self, sql: &str) -> DriverResult<Statement> {
        self.expire_unused_types(false);
        let (unawaited, before) = (self.borrower.unawaited.load(Relaxed), self.before_prepare());
        let statement = self.client.prepare(sql).await?;
        // The server has answered, so it has finished all that was sent earlier.
        let _ = (self.borrower.unawaited).compare_exchange(unawaited, 0, Relaxed, Relaxed);
        self.offer(&before, sql, &statement);
        Ok(statement)
    }

    /// Clears the driver's cache of user-defined types, if a migration may have outdated it.
    pub(crate) fn expire_types(&self, is_forced: bool) {
        let is_forced = is_forced || self.pool.migrations.is_any_under_way();
        if self.cache.lock().expire_types(self.now(), is_forced) {
            self.client.clear_type_cache();
        }
    }

    /// Like [`expire_types`](Self::expire_types), from inside a call. Behind a pooler it does nothing
    /// while another call is open, whose reply may need the types that were announced for it.
    fn expire_unused_types(&self, is_forced: bool) {
        if !self.is_transaction_pooled() || self.borrower.open_calls.load(Relaxed) == 1 {
            self.expire_types(is_forced);
        }
    }

    fn before_prepare(&self) -> Before {
        let tap = self.link.tap.lock();
        let is_certain = tap.only_reads() || self.borrower.unawaited.load(Relaxed) == 0;
        Before {
            identity: tap.identity().filter(|_| is_certain),
            identity_changes: tap.identity_changes(),
            stamp: self.now(),
        }
    }

    fn offer(&self, before: &Before, sql: &str, statement: &Statement) {
        let is_unchanged =
            self.link.tap.lock().identity_changes_at_parse() == before.identity_changes;
        if let (Some(identity), true) = (before.identity, is_unchanged) {
            self.cache
                .lock()
                .offer(identity, sql, statement, before.stamp);
        }
    }

    /// Prepares `sql` again in the same round trip as `request`, so that a statement which is in
    /// constant use never expires.
    async fn renew<T>(&self, sql: &str, request: impl Future<Output = T>) -> T {
        let before = self.before_prepare();
        self.mark(Marker::Pair);
        let (mut prepare, mut request) =
            (pin!(maybe_done(self.client.prepare(sql))), pin!(request));
        // The prepare is not awaited. If it has to look up a new type, that waits behind the rows.
        let started = poll_fn(|context| {
            let _ = prepare.as_mut().poll(context);
            request.as_mut().poll(context)
        })
        .await;
        let _ = prepare.as_mut().now_or_never();
        if let Some(Ok(statement)) = prepare.take_output() {
            self.offer(&before, sql, &statement);
        }
        started
    }

    /// Must come before [`send`](Self::send), and before any chain that the statements are in.
    pub(crate) fn announce_types<'a>(&self, statements: impl IntoIterator<Item = &'a Statement>) {
        if self.is_transaction_pooled() {
            let types = statements.into_iter().flat_map(user_types);
            let ids: Vec<String> = types.map(|it| it.oid().to_string()).collect();
            self.mark(Marker::KnownTypes(&ids.join(" ")));
        }
    }

    /// Sends a prepared statement when first polled.
    pub(crate) fn send<'a>(
        &'a self,
        sql: &'a str,
        statement: &'a Statement,
        params: &'a Params<'_>,
    ) -> impl Future<Output = DriverResult<RowStream>> {
        let types = statement.params();
        if self.is_transaction_pooled() && params.len() == types.len() {
            // The server parses the SQL again, so the columns have to come from its reply.
            let typed = params.iter().copied().zip(types.iter().cloned());
            return Either::Left(Box::pin(self.client.query_typed_raw(sql, typed)));
        }
        Either::Right(self.client.query_raw(statement, params.iter().copied()))
    }

    /// If a migration can explain a cached statement's error, expires the pool's statements.
    /// Returns true if it is then worth preparing again, which it is not in a failed transaction.
    #[cold]
    pub(crate) fn expire_if_stale(&self, error: &tokio_postgres::Error) -> bool {
        // The error may be that of a scope's value. It must not give way to "connection closed".
        if self.link.tap.lock().session.close_cause == Some(CloseCause::Rejected) {
            return false;
        }
        match error.code() {
            Some(code) if may_be_stale(code) => {
                self.pool.migrations.expire_statements();
                !self.in_transaction()
            }
            // A parameter did not fit its type, which may have changed since.
            None if !error.is_closed() => {
                self.expire_unused_types(true);
                true
            }
            _ => false,
        }
    }
}

/// The classes are those of a changed result type, a lost statement, a name or type that no longer
/// resolves, and a type that was dropped.
fn may_be_stale(code: &SqlState) -> bool {
    let class = |class| code.code().starts_with(class);
    ["0A", "26", "42", "XX000"].into_iter().any(class) && *code != SqlState::INSUFFICIENT_PRIVILEGE
}
