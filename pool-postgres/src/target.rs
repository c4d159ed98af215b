//! Where a call runs.

use std::panic::Location;

use pool_core::adapter::{self, CallError, Place};

use crate::{Connection, Error, ErrorKind};

/// Where the calls of a [`Query`](crate::Query) go: to a pool, or to one connection.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a>(pub(crate) Place<'a, Connection>);

pub(crate) type Held<'a> = adapter::Held<'a, Connection>;
pub(crate) type Site = &'static Location<'static>;

impl<'a> Target<'a> {
    /// Makes a call. On a pool it is made again if its connection died before anything ran.
    #[track_caller]
    pub(crate) fn run<T, F>(
        self,
        call: impl Fn(Held<'a>) -> F,
    ) -> impl Future<Output = Result<T, Error>>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.0.run(Location::caller(), call)
    }
}

impl CallError for Error {
    fn never_ran(&self) -> bool {
        self.never_ran
    }
}

/// Refuses a call on a pool whose only effect the reset would undo at once.
pub(crate) fn check_lasting(held: &Held<'_>, sql: &str) -> Result<(), Error> {
    if held.is_loan()
        && held.pool.resets
        && let Some(refusal) = crate::sql::refusal_on_pool(sql)
    {
        return Err(Error::new(ErrorKind::Refused, refusal));
    }
    Ok(())
}

/// Fails a call that succeeded, if returning its loan will undo it.
pub(crate) fn check_committed(held: &Held<'_>) -> Result<(), Error> {
    if held.is_loan() && held.in_transaction() {
        let text = "the call left a transaction open, which was rolled back; \
                    each call on a pool has its own loan, so use `begin`";
        return Err(Error::new(ErrorKind::TransactionLeftOpen, text));
    }
    Ok(())
}
