//! Getting a connection for a call, and running the call on it.

use std::fmt;
use std::panic::Location;

use crate::state::admit;
use crate::{AnyPool, Call, Error, ErrorKind, Held, Origin, Request, Session, Source};

/// How many connections one call on a pool may try, while each proves dead before anything ran.
const ATTEMPTS: usize = 4;

/// Where a call runs: on a pool that is borrowed for `'p`, or on a connection borrowed for `'a`.
#[must_use]
pub struct Target<'p, 'a, S> {
    place: Place<'p, 'a, S>,
    pub(crate) request: Request,
}

enum Place<'p, 'a, S> {
    Pool(&'p dyn AnyPool<S>),
    Connection(&'a S),
}

impl<'a, S: Session> Target<'a, 'a, S> {
    /// The pool, loan or transaction that `source` is. Errors name the caller of this function, so
    /// put `#[track_caller]` on the method that calls it.
    #[track_caller]
    pub fn of(source: &'a (impl Source<Resource = S> + ?Sized)) -> Self {
        Self::new(match source.origin() {
            Origin::Pool(pool) => Place::Pool(pool),
            Origin::Resource(session) | Origin::Transaction(session, _) => {
                Place::Connection(session)
            }
        })
    }
}

impl<'p, S: Session> Target<'p, 'static, S> {
    /// A pool, for a stream or a transaction that owns its loan and may outlive `pool`.
    #[track_caller]
    pub fn pool(pool: &'p dyn AnyPool<S>) -> Self {
        Self::new(Place::Pool(pool))
    }
}

impl<'p, 'a, S: Session> Target<'p, 'a, S> {
    #[track_caller]
    fn new(place: Place<'p, 'a, S>) -> Self {
        let request = Request {
            site: Location::caller(),
            blocking: false,
            writes: false,
        };
        Self { place, request }
    }

    /// Sets [`Request::blocking`].
    pub fn blocking(mut self) -> Self {
        self.request.blocking = true;
        self
    }

    /// Sets [`Request::writes`].
    pub fn writing(mut self) -> Self {
        self.request.writes = true;
        self
    }

    /// Makes a call. `work` runs `sql`, and gives the call's value and the number of rows that it
    /// returned or changed, if that is known. Where a call has no single text, `sql` is empty.
    ///
    /// On a pool, `work` is called again with another connection if its error says that it
    /// [never ran](Error::with_never_ran).
    ///
    /// # Errors
    ///
    /// The pool's, that of `work`, or a refusal of the call.
    pub async fn run<T, F>(
        self,
        sql: &str,
        work: impl FnMut(Held<'a, S>) -> F,
    ) -> Result<T, S::Error>
    where
        F: Future<Output = Result<(T, Option<u64>), S::Error>>,
    {
        let is_write = self.request.writes;
        let (output, call) = self.start(sql, is_write, work).await?;
        call.finish(Ok(output))
    }

    /// Like [`run`](Self::run), for a call that goes on after `work`, such as a stream of rows. Its
    /// connection refuses other calls until the [`Call`] is finished or dropped.
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run).
    pub async fn open<T, F>(
        self,
        sql: &str,
        work: impl FnMut(Held<'a, S>) -> F,
    ) -> Result<(T, Call<'a, S>), S::Error>
    where
        F: Future<Output = Result<T, S::Error>>,
    {
        let is_write = self.request.writes;
        let (output, call) = self.start(sql, is_write, work).await?;
        Ok((output, call.into_stream()))
    }

    pub(crate) async fn start<T, F>(
        self,
        sql: &str,
        is_write: bool,
        mut work: impl FnMut(Held<'a, S>) -> F,
    ) -> Result<(T, Call<'a, S>), S::Error>
    where
        F: Future<Output = Result<T, S::Error>>,
    {
        let mut attempt = 1;
        loop {
            let held = self.hold(sql).await?;
            let call = Call::new(held.clone(), is_write);
            let may_retry = held.is_loan() && attempt < ATTEMPTS;
            match work(held).await {
                Ok(output) => return Ok((output, call)),
                Err(error) => {
                    call.complete();
                    if !(may_retry && error.as_ref().never_ran()) {
                        return Err(error);
                    }
                }
            }
            attempt += 1;
        }
    }

    async fn hold(&self, sql: &str) -> Result<Held<'a, S>, S::Error> {
        match self.place {
            Place::Connection(session) => {
                admit(session)?;
                Ok(Held::Given(session))
            }
            Place::Pool(pool) => {
                let loan = S::borrow(pool, self.request).await?;
                if loan.state().resets
                    && let Some(text) = S::refusal_on_pool(sql)
                {
                    return Err(Error::new(ErrorKind::Refused, text).into());
                }
                Ok(Held::Loan(loan))
            }
        }
    }
}

impl<S> fmt::Debug for Target<'_, '_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}
