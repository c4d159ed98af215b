//! The order in which a pool's writers get the database.
//!
//! SQLite takes one writer at a time and leaves the rest to poll, which starves some. So a
//! connection takes the *turn* before it writes. A caller who has no connection yet waits in the
//! *lobby*, which lets one through at a time, so that waiting writers leave the connections to
//! readers. The order is always lobby, connection, turn, so these waits cannot form a cycle.
//!
//! Each queue is a pool of one token. That brings order of arrival, deadlines, cancel safety, and
//! errors that name the holder.

use std::convert::Infallible;
use std::ops::Deref;
use std::panic::Location;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::future::or;
use pool_core::adapter::acquire_at;
use pool_core::blocking::{Connector, Pool};
use pool_core::{ConfigError, Lend, Lender, Loan, Returned, Settings, TimeLimit, block_on};

use crate::{Connection, Error, Site, Sqlite};

pub(crate) struct Writers {
    lobby: Pool<Token>,
    turn: Pool<Token>,
    /// The limit on each wait.
    pub patience: Duration,
}

/// The right to write.
pub(crate) type Turn = Loan<Token>;

impl Writers {
    pub fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let (label, limits) = (settings.events.label(), &settings.limits);
        let queue = |name: &str| {
            Pool::builder(Token)
                .label(format!("{label}/{name}"))
                .max_size(1)
                .acquire_timeout(limits.acquire_timeout)
                .validate_after(TimeLimit::Never)
                .idle_timeout(TimeLimit::Never)
                .max_lifetime(TimeLimit::Never)
                .keepalive(TimeLimit::Never)
        };
        let lobby = match limits.max_waiters {
            Some(most) => queue("writers").max_waiters(most),
            None => queue("writers"),
        };
        Ok(Self {
            lobby: lobby.build()?,
            turn: queue("write-lock").build()?,
            patience: limits.acquire_timeout.duration().unwrap_or(Duration::MAX),
        })
    }

    pub async fn take_turn(&self, site: Site) -> Result<Turn, Error> {
        Ok(acquire_at(&self.turn, site).await?)
    }
}

/// What a caller means to do with a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    Write,
}

/// A loan for one call or one transaction.
pub(crate) struct Lease<C: Lend> {
    /// Dropped first, so that the next writer finds it idle.
    loan: Loan<C>,
    _pass: Option<Loan<Token>>,
    _stand_back: Option<StandBack>,
}

/// Has a thread that queued for its loan offer its core to others, once the loan is back.
///
/// Where threads outnumber cores, the connections are with threads that are not running. One that
/// asked again at once would queue behind them, and so would each of them, at a context switch for
/// every call. Letting them finish first empties the queue.
struct StandBack;

impl Drop for StandBack {
    fn drop(&mut self) {
        std::thread::yield_now();
    }
}

impl<C: Lend<Resource = Connection> + AsRef<Sqlite>> Lease<C> {
    /// Borrows from `pool`, by way of the lobby if that is to write.
    pub async fn take(pool: &Lender<C>, intent: Intent, site: Site) -> Result<Self, Error> {
        let mut _pass = None;
        if intent == Intent::Write {
            let lobby = &pool.connector().as_ref().database()?.writers.lobby;
            let admitted = async { acquire_at(lobby, site).await.map(Some) };
            let closed = async {
                pool.closed().await;
                Ok(None)
            };
            _pass = or(admitted, closed).await?;
        }
        let loan = acquire_at(pool, site).await?;
        Ok(Self {
            loan,
            _pass,
            _stand_back: None,
        })
    }

    #[track_caller]
    #[inline]
    pub fn take_blocking(pool: &Lender<C>, intent: Intent) -> Result<Self, Error> {
        match intent {
            Intent::Read => {
                let mut asking = pin!(pool.acquire());
                let at_once = (asking.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
                let (loan, _stand_back) = match at_once {
                    Poll::Ready(loan) => (loan?, None),
                    Poll::Pending => (block_on(asking)?, Some(StandBack)),
                };
                Ok(Self {
                    loan,
                    _pass: None,
                    _stand_back,
                })
            }
            Intent::Write => block_on(Self::take(pool, intent, Location::caller())),
        }
    }
}

impl<C: Lend<Resource = Connection>> Deref for Lease<C> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.loan
    }
}

pub(crate) struct Token;

impl Lend for Token {
    type Resource = ();
    type Error = Infallible;

    fn on_return(&self, (): &mut ()) -> Returned {
        Returned::Clean
    }
}

impl Connector for Token {
    fn connect(&self) -> Result<(), Infallible> {
        Ok(())
    }
}
