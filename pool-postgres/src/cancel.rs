//! Stopping work on the server: a borrower's own, and what one left behind.
//!
//! A cancel request names a session, not a query, and may arrive late. So a connection that one
//! was sent for is lent again only if the request was seen to strike.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::dial::Canceller;
use crate::error::Cause;
use crate::tap::{Activity, Death};
use crate::{Connection, Error, ErrorKind};

/// How long abandoned work may take to end by itself. A cancel costs the server a process.
const GRACE: Duration = Duration::from_millis(50);
/// How long a cancel may take to show, before it is taken to have missed.
const EFFECT: Duration = Duration::from_millis(200);
/// How long a server may say nothing to one who hangs up, before it is taken to be gone.
const SILENCE: Duration = Duration::from_secs(1);
/// How long cancels are sent to a session that will not end.
const PERSISTENCE: Duration = Duration::from_secs(2);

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

/// Which loan's handles work, and whether one of them has been used.
#[derive(Default)]
pub(crate) struct CancelRights(Mutex<(u64, bool)>);

impl CancelRights {
    /// Voids the loan's handles, and says whether one was used.
    pub fn end_loan(&self) -> bool {
        let (loan, used) = &mut *self.0.lock();
        *loan += 1;
        *used
    }

    fn exercise(&self, of_loan: u64) -> bool {
        let (loan, used) = &mut *self.0.lock();
        *used |= *loan == of_loan;
        *loan == of_loan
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
        if !self.rights.exercise(self.loan) {
            return Ok(());
        }
        let canceller = self.canceller.clone();
        let send = async move { timeout(5 * SILENCE, canceller.cancel()).await? };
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

impl Connection {
    /// A handle that can cancel this loan's statements, and never those of a later loan.
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle {
            rights: Arc::clone(&self.cancel_rights),
            loan: self.cancel_rights.0.lock().0,
            canceller: self.server.canceller.clone(),
            runtime: self.task.runtime.clone(),
        }
    }

    /// Waits until all that the borrower sent has ended, and stops what is slow to.
    pub(crate) async fn settle(&self) -> Result<(), Error> {
        let call = self.begin_call("")?;
        let mut ended =
            pin!(async { self.end(call, self.client.batch_execute(&self.marker).await) });
        let (start, patience) = (Instant::now(), self.pool.patience.unwrap_or(Duration::MAX));
        loop {
            if let Ok(result) = timeout(GRACE, &mut ended).await {
                return result;
            }
            let mut tap = self.link.tap.lock();
            match tap.activity() {
                Activity::Working => break,
                Activity::Quiet if start.elapsed() > patience => {
                    tap.die(Death::Silent);
                    return Err(Error::new(ErrorKind::Connection, "the server fell silent"));
                }
                Activity::Quiet | Activity::Committing => {}
            }
        }
        self.link.tap.lock().seen.cancelled = false;
        let delivered = send_cancel(&self.server.canceller).await;
        let stopped = delivered && matches!(timeout(EFFECT, ended).await, Ok(Ok(())));
        if stopped && self.link.tap.lock().seen.cancelled {
            return Ok(());
        }
        let text = "an abandoned statement was not seen to stop at its cancel request";
        Err(Error::new(ErrorKind::Connection, text))
    }

    /// Ends when the server has ended the session, or has stopped answering. Closing the socket
    /// would not do: the server notices only when it has finished what it runs.
    pub(crate) async fn hang_up(self) {
        self.task.abort.abort();
        let Ok(mut socket) = self.task.remains.await else {
            return;
        };
        let (activity, farewell) = {
            let mut tap = self.link.tap.lock();
            if tap.seen.death == Some(Death::Silent) && tap.activity() == Activity::Quiet {
                return;
            }
            (tap.activity(), tap.hang_up())
        };
        let mut gone = pin!(async {
            let (mut replies, mut requests) = tokio::io::split(&mut socket);
            let say = async {
                requests.write_all(&farewell).await?;
                requests.flush().await
            };
            let _ = futures_util::future::join(say, copy(&mut replies, &mut sink())).await;
        });
        match activity {
            Activity::Committing => gone.await,
            Activity::Quiet => drop(timeout(SILENCE, gone).await),
            // The cancel comes first, as a pooler forgets a client that has said farewell.
            Activity::Working => {
                let start = Instant::now();
                while start.elapsed() < PERSISTENCE {
                    let delivered = send_cancel(&self.server.canceller).await;
                    if timeout(EFFECT, &mut gone).await.is_ok() || !delivered {
                        return;
                    }
                }
            }
        }
    }
}

async fn send_cancel(canceller: &Canceller) -> bool {
    matches!(timeout(SILENCE, canceller.cancel()).await, Ok(Ok(())))
}
