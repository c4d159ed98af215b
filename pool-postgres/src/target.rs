//! Where a call runs, with the pool's type erased so that each call is compiled once.

use std::fmt;
use std::ops::Deref;
use std::panic::Location;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pool_core::adapter::acquire_at;
use pool_core::{Lend, Lender};

use crate::{Connection, Error, ErrorKind};

/// The borrows that one call on a pool may make, while each connection proves dead beforehand.
const ATTEMPTS: usize = 4;

pub(crate) type Site = &'static Location<'static>;

/// Where the calls of a [`Query`](crate::Query) go: to a pool, or to one connection.
#[derive(Clone, Copy)]
pub struct Target<'a>(Place<'a>);

#[derive(Clone, Copy)]
enum Place<'a> {
    Pool(&'a dyn AnyPool),
    Connection(&'a Connection),
}

trait AnyPool: Sync {
    fn borrow(&self, site: Site) -> BoxFuture<'_, Result<Held<'_>, Error>>;
}

impl<C: Lend<Resource = Connection>> AnyPool for Lender<C> {
    fn borrow(&self, site: Site) -> BoxFuture<'_, Result<Held<'_>, Error>> {
        Box::pin(acquire_at(self, site).map(|loan| Ok(Held::Loan(Box::new(loan?)))))
    }
}

/// A connection for the length of one call, stream or transaction.
pub(crate) enum Held<'a> {
    /// Borrowed for it, and returned after it.
    Loan(Box<dyn Deref<Target = Connection> + Send + Sync>),
    Given(&'a Connection),
}

impl<'a> Target<'a> {
    pub(crate) fn pool<C: Lend<Resource = Connection>>(pool: &'a Lender<C>) -> Self {
        Self(Place::Pool(pool))
    }

    pub(crate) fn connection(connection: &'a Connection) -> Self {
        Self(Place::Connection(connection))
    }

    /// Makes a call. On a pool it is made again if its connection died before anything ran.
    #[track_caller]
    pub(crate) fn run<T, F>(
        self,
        call: impl Fn(Held<'a>) -> F,
    ) -> impl Future<Output = Result<T, Error>>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let site = Location::caller();
        async move {
            let mut attempts = ATTEMPTS;
            loop {
                let held;
                (held, attempts) = match self.0 {
                    Place::Pool(pool) => (pool.borrow(site).await?, attempts - 1),
                    Place::Connection(connection) => (Held::Given(connection), 0),
                };
                match call(held).await {
                    Err(error) if error.never_ran && attempts > 0 => {}
                    result => return result,
                }
            }
        }
    }
}

impl Held<'_> {
    /// Fails a call that succeeded, if returning its loan will undo it.
    pub fn check_committed(&self) -> Result<(), Error> {
        if matches!(self, Self::Loan(_)) && self.in_transaction() {
            let text = "the call left a transaction open, which was rolled back; \
                        each call on a pool has its own loan, so use `begin`";
            return Err(Error::new(ErrorKind::TransactionLeftOpen, text));
        }
        Ok(())
    }

    /// Keeps a loan for longer than its pool is borrowed.
    pub fn into_loan(self) -> Option<Held<'static>> {
        match self {
            Self::Loan(loan) => Some(Held::Loan(loan)),
            Self::Given(_) => None,
        }
    }
}

impl Deref for Held<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        match self {
            Self::Loan(loan) => loan,
            Self::Given(connection) => connection,
        }
    }
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Place::Pool(_) => f.write_str("Pool"),
            Place::Connection(connection) => connection.fmt(f),
        }
    }
}
