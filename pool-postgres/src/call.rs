//! The start and the end of each call on a connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;

use scopeguard::{ScopeGuard, defer, guard};

use crate::sql::{Class, Outline};
use crate::tap::{CloseCause, ENDS_SCOPE};
use crate::{Connection, Error, ErrorKind, sql};

/// A call under way, to be given to [`Connection::end`].
#[derive(Clone, Copy)]
pub(crate) struct Call {
    runs_before: u64,
    /// Calls made side by side leave their requests to the task, to share a write.
    pub polls_inline: bool,
}

impl Connection {
    /// Awaits the first reply to a call. If this is dropped, the request may be anywhere between
    /// the driver's queue and the server.
    pub(crate) async fn awaited<T>(&self, request: impl Future<Output = T>) -> T {
        self.borrower.awaited.fetch_add(1, Relaxed);
        defer! { self.borrower.awaited.fetch_sub(1, Relaxed); }
        let if_dropped = guard(&self.borrower.unawaited, |unawaited| {
            unawaited.fetch_add(1, Relaxed);
        });
        let reply = request.await;
        ScopeGuard::into_inner(if_dropped);
        reply
    }

    /// Awaits a part of a call, and polls the connection's task inline if that is quicker. Every
    /// request is made through this, as its lock keeps the request out of another thread's batch.
    pub(crate) fn poll_inline<F: Future>(
        &self,
        call: Call,
        mut part: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let _inline_poll = call
                .polls_inline
                .then(|| self.task.driver_task.poll_inline());
            let _queue = self.borrower.queue.lock();
            part.as_mut().poll(context)
        })
    }

    /// Refuses SQL that would change a session which a pooler gives to others.
    pub(crate) fn check_pooled(&self, sql: &str) -> Result<(), Error> {
        if self.is_transaction_pooled()
            && let Some((what, remedy)) = sql::session_change(sql)
        {
            let text = format!(
                "{what} would reach other clients through the pooler, which is taken to be in \
                 transaction mode; use {remedy}, or declare the pooler to be in session mode"
            );
            return Err(Error::new(ErrorKind::Refused, text));
        }
        Ok(())
    }

    pub(crate) fn begin_call(&self, sql: &str) -> Result<Call, Error> {
        self.check_pooled(sql)?;
        let tap = self.link.tap.lock();
        // The commands of a `Transaction` are exactly these.
        if tap.has_local_scope()
            && !matches!(sql, "COMMIT" | "ROLLBACK")
            && Outline::of(sql.as_bytes()).class >= Class::Begin
        {
            return Err(Error::new(ErrorKind::Refused, ENDS_SCOPE));
        }
        let is_alone = self.borrower.open_calls.fetch_add(1, Relaxed) == 0;
        self.borrower.is_ending_transaction.store(false, Relaxed);
        Ok(Call {
            runs_before: tap.session.runs,
            polls_inline: is_alone && !self.task.is_on_worker_thread(),
        })
    }

    /// Ends a call with its result.
    pub(crate) fn end<T>(
        &self,
        call: Call,
        result: Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        self.borrower.open_calls.fetch_sub(1, Relaxed);
        result.map_err(|error| self.explain(call, error))
    }

    /// Ends a call if its first step failed.
    pub(crate) fn end_on_error<T>(
        &self,
        call: Call,
        result: Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        result.or_else(|error| self.end(call, Err(error)))
    }

    #[cold]
    fn explain(&self, call: Call, error: tokio_postgres::Error) -> Error {
        if error.as_db_error().is_none() {
            // The driver gave up by itself, so the server may still be at work.
            self.borrower.has_unwatched_requests.store(true, Relaxed);
        }
        let error = self.link.explain(error);
        let session = &self.link.tap.lock().session;
        let lost = |text: &str| Error::new(ErrorKind::Connection, text);
        let error = match &session.close_cause {
            Some(CloseCause::ResetFailed(why)) => lost(&format!(
                "the connection was closed, as its reset failed: {why}"
            )),
            Some(CloseCause::Silent) => {
                lost("the connection was closed, as the server fell silent")
            }
            Some(CloseCause::ProtocolViolation) => {
                lost("the connection was closed, as it broke the protocol")
            }
            Some(CloseCause::Rejected) => return error,
            Some(CloseCause::Closed) | None => error,
        };
        let is_lost = session.close_cause.is_some() || self.client.is_closed();
        error.with_never_ran(is_lost && session.runs <= call.runs_before)
    }

    pub(crate) async fn run_script(&self, sql: &str) -> Result<(), Error> {
        self.end_with_script(self.begin_call(sql)?, sql).await
    }

    /// Runs the statements for which `call` was begun, and ends it.
    pub(crate) async fn end_with_script(&self, call: Call, sql: &str) -> Result<(), Error> {
        self.borrower.scripts.fetch_add(1, Relaxed);
        defer! { self.borrower.scripts.fetch_sub(1, Relaxed); }
        let request = pin!(self.client.batch_execute(sql));
        self.end(call, self.awaited(self.poll_inline(call, request)).await)
    }
}
