//! The order in which a pool's writers get the database.
//!
//! SQLite takes one writer at a time and leaves the rest to poll, which starves some. So a
//! connection takes the *turn* before it writes. A caller who has no connection yet waits in the
//! *lobby*, which lets one through at a time, so that waiting writers leave the connections to
//! readers. The order is always lobby, connection, turn, so these waits cannot form a cycle.
//!
//! Each queue is a pool of one token. That brings order of arrival, deadlines, cancel safety, and
//! errors that name the holder. All the waits of one statement share one `acquire_timeout`.

use std::convert::Infallible;
use std::ops::Deref;
use std::panic::Location;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use pool_core::adapter::{acquire_at, acquire_within_at, unobserved};
use pool_core::blocking::{Connector, Pool};
use pool_core::{
    CheckoutFailure, ConfigError, EventKind, Events, Lend, Lender, Loan, Returned, Settings,
    TimeLimit, block_on,
};

use crate::{Connection, Error, Site, Sqlite};

pub(crate) struct Writers {
    lobby: Pool<Token>,
    turn: Pool<Token>,
    patience: Duration,
    /// Those of the user's pool.
    events: Events,
}

/// The right to write.
pub(crate) type Turn = Loan<Token>;

impl Writers {
    pub fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let (label, limits) = (settings.events.label(), &settings.limits);
        let queue = |name: &str| {
            unobserved(Pool::builder(Token))
                .label(format!("{label}/{name}"))
                .max_size(1)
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
            events: settings.events.clone(),
        })
    }

    /// How much longer one may wait who has waited `since` then.
    pub fn time_left(&self, since: Instant) -> Duration {
        self.patience.saturating_sub(since.elapsed())
    }

    pub async fn take_turn(&self, since: Instant, site: Site) -> Result<Turn, Error> {
        self.pass(&self.turn, since, site).await
    }

    /// Waits in one queue. A failure is reported as a checkout of the user's pool.
    async fn pass(
        &self,
        queue: &Pool<Token>,
        since: Instant,
        site: Site,
    ) -> Result<Loan<Token>, Error> {
        let passed = acquire_within_at(queue, self.time_left(since), site).await;
        if let Err(error) = &passed {
            let (reason, duration) = (CheckoutFailure::Error(error.kind()), since.elapsed());
            (self.events).emit(None, EventKind::CheckoutStarted { site });
            (self.events).emit(
                None,
                EventKind::CheckoutFailed {
                    reason,
                    site,
                    duration,
                },
            );
        }
        Ok(passed?)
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
}

impl<C: Lend<Resource = Connection> + AsRef<Sqlite>> Lease<C> {
    /// Borrows from `pool`, by way of the lobby if that is to write.
    pub async fn take(pool: &Lender<C>, intent: Intent, site: Site) -> Result<Self, Error> {
        if intent == Intent::Read {
            let loan = acquire_at(pool, site).await?;
            return Ok(Self { loan, _pass: None });
        }
        let (writers, since) = (
            &pool.connector().as_ref().database()?.writers,
            Instant::now(),
        );
        let admitted = async { writers.pass(&writers.lobby, since, site).await.map(Some) };
        let closed = async {
            pool.closed().await;
            Ok(None)
        };
        let _pass = or(admitted, closed).await?;
        let loan = acquire_within_at(pool, writers.time_left(since), site).await?;
        loan.control.set_waited(since.elapsed());
        Ok(Self { loan, _pass })
    }

    #[track_caller]
    #[inline]
    pub fn take_blocking(pool: &Lender<C>, intent: Intent) -> Result<Self, Error> {
        match intent {
            Intent::Read => Ok(Self {
                loan: pool.pinjam()?,
                _pass: None,
            }),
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
