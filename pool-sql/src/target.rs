//! Getting a connection for a call, and running the call on it.

use std::fmt;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::time::Instant;

use pool_core::adapter::Timer;

use crate::call::Kind;
use crate::movable::Movable;
use crate::observe::{Observation, Outcome};
use crate::{AnyLoan, AnyPool, Call, Error, ErrorKind, Held, Origin, Request, Session, Source};

/// How many connections one call on a pool may try, while each proves dead before anything ran.
const ATTEMPTS: usize = 4;

/// A loan has no way to its pool's timer.
pub(crate) static TIMER: LazyLock<Timer> = LazyLock::new(Timer::default);

/// Where a call runs: on a pool that is borrowed for `'p`, or on a connection borrowed for `'a`.
#[must_use]
pub struct Target<'p, 'a, S> {
    destination: Destination<'p, 'a, S>,
    pub(crate) request: Request,
}

enum Destination<'p, 'a, S> {
    Pool(&'p dyn AnyPool<S>),
    /// A connection, and the depth of the transaction that the call is made on, if any.
    Connection(&'a S, Option<usize>),
    /// An outermost transaction that may not have reached the server yet.
    Movable(&'a Movable<S>),
}

impl<'a, S: Session> Target<'a, 'a, S> {
    /// The pool, loan or transaction that `source` is. Errors name the caller of this function, so
    /// put `#[track_caller]` on the method that calls it.
    #[track_caller]
    pub fn of(source: &'a (impl Source<Resource = S> + ?Sized)) -> Self {
        Self::new(match source.origin() {
            Origin::Pool(pool) => Destination::Pool(pool),
            Origin::Resource(session) => Destination::Connection(session, None),
            Origin::Transaction(session, depth) => Destination::Connection(session, Some(depth)),
            Origin::Movable(movable) => {
                let movable: &dyn std::any::Any = movable;
                Destination::Movable(movable.downcast_ref().expect("only this crate makes one"))
            }
        })
    }
}

impl<'p, S: Session> Target<'p, 'static, S> {
    /// A pool, for a stream or a transaction that owns its loan and may outlive `pool`.
    #[track_caller]
    pub fn pool(pool: &'p dyn AnyPool<S>) -> Self {
        Self::new(Destination::Pool(pool))
    }
}

impl<'p, 'a, S: Session> Target<'p, 'a, S> {
    #[track_caller]
    fn new(destination: Destination<'p, 'a, S>) -> Self {
        let request = Request {
            site: Location::caller(),
            blocking: false,
            writes: false,
            deadline: None,
        };
        Self {
            destination,
            request,
        }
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
        mut work: impl FnMut(Held<'a, S>) -> F,
    ) -> Result<T, S::Error>
    where
        F: Future<Output = Result<(T, Option<u64>), S::Error>>,
    {
        let (output, call) = self.start(sql, self.kind(), |held, _| work(held)).await?;
        call.finish(Ok(output))
    }

    /// Like [`run`](Self::run), with `borrow` in place of [`Session::borrow`]. That is for calls
    /// which get their loans in another way, as PostgreSQL's reads share theirs.
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run).
    pub async fn run_with<T, B, F>(
        self,
        sql: &str,
        borrow: impl FnMut(&'p dyn AnyPool<S>, Request) -> B,
        mut work: impl FnMut(Held<'a, S>) -> F,
    ) -> Result<T, S::Error>
    where
        B: Future<Output = Result<AnyLoan<S>, S::Error>>,
        F: Future<Output = Result<(T, Option<u64>), S::Error>>,
    {
        let start = self.start_with(sql, self.kind(), borrow, |held, _| work(held));
        let (output, call) = start.await?;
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
        mut work: impl FnMut(Held<'a, S>) -> F,
    ) -> Result<(T, Call<'a, S>), S::Error>
    where
        F: Future<Output = Result<T, S::Error>>,
    {
        let (output, call) = self.start(sql, self.kind(), |held, _| work(held)).await?;
        Ok((output, call.into_stream()))
    }

    /// Whether the call is made on a loan or a connection, and not on a pool or a transaction.
    pub(crate) fn is_connection(&self) -> bool {
        matches!(self.destination, Destination::Connection(_, None))
    }

    pub(crate) fn as_pool(&self) -> Option<&'p dyn AnyPool<S>> {
        match self.destination {
            Destination::Pool(pool) => Some(pool),
            _ => None,
        }
    }

    /// When the scope's `timeout` would end a call that starts now.
    pub(crate) fn new_deadline(&self) -> Option<Instant> {
        let timeout = self.as_pool()?.timeout()?;
        Instant::now().checked_add(timeout)
    }

    fn kind(&self) -> Kind {
        match self.request.writes {
            true => Kind::Write,
            false => Kind::Harmless,
        }
    }

    /// Gets a connection and runs `work` on it. Gives the call, which is still to be ended.
    pub(crate) fn start<T, F>(
        self,
        sql: &str,
        kind: Kind,
        work: impl FnMut(Held<'a, S>, Request) -> F,
    ) -> impl Future<Output = Result<(T, Call<'a, S>), S::Error>>
    where
        F: Future<Output = Result<T, S::Error>>,
    {
        self.start_with(sql, kind, S::borrow, work)
    }

    async fn start_with<T, B, F>(
        mut self,
        sql: &str,
        kind: Kind,
        mut borrow: impl FnMut(&'p dyn AnyPool<S>, Request) -> B,
        mut work: impl FnMut(Held<'a, S>, Request) -> F,
    ) -> Result<(T, Call<'a, S>), S::Error>
    where
        B: Future<Output = Result<AnyLoan<S>, S::Error>>,
        F: Future<Output = Result<T, S::Error>>,
    {
        // A later attempt of a `transact` has the deadline of the first.
        let is_repeated = self.request.deadline.is_some();
        self.request.deadline = self.request.deadline.or_else(|| self.new_deadline());
        if let Destination::Movable(movable) = self.destination
            && !movable.is_first_call()
        {
            self.destination = Destination::Connection(movable.pin(), Some(1));
        }
        let mut attempt = 1;
        loop {
            let mut observation = Observation::start::<S>(sql, self.request);
            let waiting = Waiting(&observation, self.as_pool());
            let held = match is_repeated || attempt > 1 {
                false => self.hold(sql, &mut borrow).await,
                true => Box::pin(self.hold_again(sql, &mut borrow)).await,
            };
            std::mem::forget(waiting);
            let held = match held {
                Ok(held) => held,
                Err(error) => {
                    observation.end_wait(self.label(), Outcome::Failed(error.as_ref()));
                    return Err(error);
                }
            };
            let running = observation.run(&*held, sql);
            let call = Call::new(held.clone(), kind, observation);
            let error = match self
                .within(held.deadline(), pin!(work(held.clone(), self.request)))
                .await
            {
                Some(Ok(output)) => return Ok((output, call)),
                Some(Err(error)) => error,
                None => Error::timed_out().into(),
            };
            call.complete(Outcome::Failed(error.as_ref()));
            drop(running);
            drop(held);
            let may_retry = error.as_ref().never_ran()
                && attempt < ATTEMPTS
                && match self.destination {
                    Destination::Pool(_) => true,
                    Destination::Connection(..) => false,
                    Destination::Movable(movable) => Box::pin(movable.move_on()).await?,
                };
            if !may_retry {
                return Err(error);
            }
            attempt += 1;
        }
    }

    /// Gets the connection, if the call may use it, and counts the call as under way.
    async fn hold<B: Future<Output = Result<AnyLoan<S>, S::Error>>>(
        &self,
        sql: &str,
        borrow: impl FnOnce(&'p dyn AnyPool<S>, Request) -> B,
    ) -> Result<Held<'a, S>, S::Error> {
        let (held, depth) = match self.destination {
            Destination::Connection(session, depth) => (Held::given(session), depth),
            Destination::Movable(movable) => (Held::shared(movable.current()), Some(1)),
            Destination::Pool(pool) => {
                let loan = borrow(pool, self.request).await?;
                if loan.state().resets
                    && let Some(text) = S::refusal_on_pool(sql)
                {
                    return Err(Error::new(ErrorKind::Refused, text).into());
                }
                (Held::loan(loan), None)
            }
        };
        let mut loan = held.state().lock();
        loan.admit(&*held, depth)?;
        loan.calls += 1;
        let deadline = self.request.deadline.or(loan.deadline);
        drop(loan);
        Ok(held.with_deadline(deadline))
    }

    /// Like `hold`, in the time that earlier attempts have left. The pool would wait for the whole
    /// `timeout` again.
    async fn hold_again<B: Future<Output = Result<AnyLoan<S>, S::Error>>>(
        &self,
        sql: &str,
        borrow: impl FnOnce(&'p dyn AnyPool<S>, Request) -> B,
    ) -> Result<Held<'a, S>, S::Error> {
        let hold = pin!(self.hold(sql, borrow));
        let held = self.within(self.request.deadline, hold);
        held.await.unwrap_or_else(|| Err(Error::too_late().into()))
    }

    /// Gives `None` if the deadline passes first. If this owned `work`, its future would have room for
    /// three copies of it.
    async fn within<F: Future>(
        &self,
        deadline: Option<Instant>,
        work: Pin<&mut F>,
    ) -> Option<F::Output> {
        let Some(deadline) = deadline else {
            return Some(work.await);
        };
        let time_left = deadline.saturating_duration_since(Instant::now());
        let timer = self.as_pool().map_or_else(|| &*TIMER, AnyPool::timer);
        // A timer that cannot start its thread cannot keep the deadline, so that ends the call too.
        timer.timeout(time_left, work).await.ok()?
    }

    fn label(&self) -> &str {
        match self.destination {
            Destination::Pool(pool) => pool.label(),
            Destination::Connection(session, _) => &session.state().labels.pool,
            Destination::Movable(movable) => &movable.pin().state().labels.pool,
        }
    }
}

/// Reports a call that is dropped while it waits for a loan of this pool.
struct Waiting<'a, S>(&'a Observation, Option<&'a dyn AnyPool<S>>);

impl<S> Drop for Waiting<'_, S> {
    fn drop(&mut self) {
        if let Some(pool) = self.1 {
            self.0.end_wait(pool.label(), Outcome::Abandoned);
        }
    }
}

impl<S> Clone for Target<'_, '_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Target<'_, '_, S> {}

impl<S> Clone for Destination<'_, '_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Destination<'_, '_, S> {}

impl<S> fmt::Debug for Target<'_, '_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}
