//! Stopping work on the server: a borrower's own, and what a borrower abandoned.
//!
//! A cancel request names a session, not a query, and may arrive late. So after one is sent, the
//! connection is lent again only if the server reported that it cancelled a statement.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{Either, join, select};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::dial::Canceller;
use crate::driver::Driver;
use crate::error::Cause;
use crate::tap::{Activity, CloseCause, Marker};
use crate::{Connection, Error, ErrorKind};

/// How long abandoned work may take to end by itself. A cancel request costs the server a process.
const GRACE_PERIOD: Duration = Duration::from_millis(50);
/// How long the server has to report a cancelled statement, before the request counts as missed.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(200);
/// How often the tap is asked for that report.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(5);
/// How long the delivery of one of the pool's own cancel requests may take.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the delivery of a user's cancel request may take.
const USER_SEND_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a close waits for a session that is not known to be running anything.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause between the cancel requests for a session that is being closed.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);
/// A close gives up on a session that sends nothing after this many delivered cancel requests.
const UNANSWERED_CANCELS: u32 = 20;

/// Cancels the statement that one loan is running, from any task or thread.
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let conn = db.acquire().await?;
/// let handle = conn.cancel_handle();
/// tokio::spawn(async move {
///     tokio::time::sleep(std::time::Duration::from_secs(1)).await;
///     handle.cancel().await
/// });
/// let error = conn.execute("select pg_sleep(60)", &[]).await.unwrap_err();
/// assert_eq!(error.code(), Some(&SqlState::QUERY_CANCELED));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct CancelHandle {
    rights: Arc<CancelRights>,
    loan: u64,
    canceller: Canceller,
    runtime: Handle,
}

/// Which loan's handles work, and whether a cancel request could still reach the session.
#[derive(Default)]
pub(crate) struct CancelRights(Mutex<Rights>);

#[derive(Default)]
struct Rights {
    loan: u64,
    /// The cancel requests that were sent, and not seen to stop a statement.
    unconfirmed: usize,
}

impl CancelRights {
    /// Disables the loan's handles. Returns true if a cancel request could hit the next loan.
    pub fn end_loan(&self) -> bool {
        let mut rights = self.0.lock();
        rights.loan += 1;
        rights.unconfirmed > 0
    }

    /// Counts a cancel request for `loan`. Returns false if that loan has ended.
    fn begin_request(&self, loan: u64) -> bool {
        let mut rights = self.0.lock();
        let is_current = rights.loan == loan;
        rights.unconfirmed += usize::from(is_current);
        is_current
    }
}

impl CancelHandle {
    /// Asks the server to stop what the loan is running, if anything. The connection is closed
    /// when the loan ends. After that this does nothing.
    ///
    /// # Errors
    ///
    /// If the request could not be delivered within five seconds.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the request is sent even if the future is dropped.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.send(USER_SEND_TIMEOUT).await
    }

    async fn send(&self, limit: Duration) -> Result<(), Error> {
        if !self.rights.begin_request(self.loan) {
            return Ok(());
        }
        let canceller = self.canceller.clone();
        let send = async move { timeout(limit, canceller.cancel()).await? };
        let sent = self.runtime.spawn(send).await;
        (sent.unwrap_or_else(|lost| Err(lost.into())))
            .map_err(|error| Error::caused_by(Cause::Cancel(error)))
    }
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelHandle").finish_non_exhaustive()
    }
}

impl<D: Driver> Connection<D> {
    /// A handle that can cancel this loan's statements, and never those of a later loan.
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle {
            rights: Arc::clone(&self.cancel_rights),
            loan: self.cancel_rights.0.lock().loan,
            canceller: self.server.canceller.clone(),
            runtime: self.task.runtime.clone(),
        }
    }

    /// Stops the statements that the borrower abandoned, so that a rollback need not wait for them.
    pub(crate) async fn stop_abandoned(&self) -> Result<(), Error> {
        if self.borrower.open_calls.load(Relaxed) == 0
            && self.link.tap.lock().activity() != Activity::Working
        {
            return Ok(());
        }
        self.cancel_all().await
    }

    /// Stops what the last borrower left running, and rolls back its transaction.
    pub(crate) async fn abort_work(&self) -> Result<(), Error> {
        if !self.borrower.has_no_pending_requests() {
            self.cancel_all().await?;
        }
        if self.link.tap.lock().leave_read_mode() {
            self.mark(Marker::Wake);
        }
        if self.in_transaction() {
            D::run(self, "ROLLBACK").await?;
        }
        Ok(())
    }

    /// Waits until all that was sent has ended, and cancels what is slow to end. Only a ping is sent
    /// meanwhile, because a cancel request could hit anything else.
    async fn cancel_all(&self) -> Result<(), Error> {
        let mut ping = pin!(self.ping());
        while !self.cancel_until(&mut ping).await? {}
        Ok(())
    }

    /// Waits until all that the last borrower sent has ended, and cancels what is slow to end.
    pub(crate) async fn settle(&self) -> Result<(), Error> {
        if self
            .cancel_until(pin!(D::run(self, &self.marker_secret)))
            .await?
        {
            return Ok(());
        }
        let text = "an abandoned statement was not seen to stop at its cancel request";
        Err(Error::new(ErrorKind::Connection, text))
    }

    /// Cancels each slow statement in front of `request`, and returns true when that has ended.
    /// Returns false as soon as a cancel request misses.
    async fn cancel_until(
        &self,
        mut request: impl Future<Output = Result<(), Error>> + Unpin,
    ) -> Result<bool, Error> {
        // Sleeps are added up, so that a pause of this process does not count as silence.
        let mut silence = Duration::ZERO;
        loop {
            if let Either::Left((result, _)) = select(&mut request, self.sleep(GRACE_PERIOD)).await
            {
                return result.map(|()| true);
            }
            let activity = self.link.tap.lock().activity();
            match activity {
                Activity::Working if !self.cancel_statement().await => return Ok(false),
                Activity::Working | Activity::Committing => {}
                Activity::Quiet => silence += GRACE_PERIOD,
            }
            if self.pool.reply_timeout.is_some_and(|limit| silence > limit) {
                self.link.tap.lock().close(CloseCause::Silent);
                return Err(Error::new(ErrorKind::Connection, "the server fell silent"));
            }
        }
    }

    /// Sends one cancel request. Returns true if the server reports that it stopped a statement.
    async fn cancel_statement(&self) -> bool {
        self.link.tap.lock().session.cancelled = false;
        if self.cancel_handle().send(SEND_TIMEOUT).await.is_err() {
            return false;
        }
        let start = Instant::now();
        while !self.link.tap.lock().session.cancelled {
            if start.elapsed() > CONFIRM_TIMEOUT {
                return false;
            }
            let _ = self.sleep(CONFIRM_INTERVAL).await;
        }
        self.cancel_rights.0.lock().unconfirmed -= 1;
        true
    }

    /// Sleeps on the connection's runtime, since the caller may have none.
    fn sleep(&self, length: Duration) -> JoinHandle<()> {
        self.task.runtime.spawn(async move { sleep(length).await })
    }

    /// Closes the connection, and returns when the server has ended the session. Closing the socket
    /// is not enough, because the server notices that only after it has run all that it was sent.
    ///
    /// While the session commits, keeps answering, or cannot be sent a cancel request, this has no
    /// time limit of its own. The pool gives it `reset_timeout`, and keeps the slot for that long.
    pub(crate) async fn terminate(self) {
        self.task.abort.abort();
        let Ok(mut socket) = self.task.socket.await else {
            return;
        };
        let (activity, is_silent, last_bytes) = {
            let mut tap = self.link.tap.lock();
            let is_silent = tap.session.close_cause == Some(CloseCause::Silent);
            (tap.activity(), is_silent, tap.terminate())
        };
        let unanswered = AtomicU32::new(0);
        let mut ended = pin!(async {
            let (mut replies, mut requests) = tokio::io::split(&mut socket);
            let terminate = async {
                requests.write_all(&last_bytes).await?;
                requests.flush().await
            };
            let discard_replies = async {
                let mut buffer = vec![0; 8 * 1024];
                while let Ok(1..) = replies.read(&mut buffer).await {
                    unanswered.store(0, Relaxed);
                }
            };
            let _ = join(terminate, discard_replies).await;
        });
        match activity {
            Activity::Committing => ended.await,
            Activity::Quiet if is_silent => {}
            Activity::Quiet => drop(timeout(CLOSE_TIMEOUT, ended).await),
            Activity::Working => {
                while unanswered.load(Relaxed) < UNANSWERED_CANCELS {
                    // The cancel comes first, because a pooler forgets a client that has terminated.
                    let sent = timeout(SEND_TIMEOUT, self.server.canceller.cancel()).await;
                    unanswered.fetch_add(matches!(sent, Ok(Ok(()))).into(), Relaxed);
                    if timeout(CANCEL_INTERVAL, &mut ended).await.is_ok() || is_silent {
                        return;
                    }
                }
            }
        }
    }
}
