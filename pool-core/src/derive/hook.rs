//! A user's function, plain or async, in one shape.
//!
//! The two are told apart by what they return. The marker parameters keep the impls from
//! overlapping, and are always inferred. Both impls are blanket ones, as otherwise the compiler would
//! take any wrong type for a future, and say so.

use std::marker::PhantomData;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::flavor::{Connects, Runs};
use super::{Config, Resource};
use crate::BoxError;

/// The error of a derived pool's hooks, whose own error types the macro cannot name.
#[derive(Debug)]
pub struct Failure {
    cause: BoxError,
    pub(super) permanent: bool,
}

impl Failure {
    pub(super) fn new(cause: impl Into<BoxError>) -> Self {
        Self::of_connect(cause, false)
    }

    pub(super) fn of_connect(cause: impl Into<BoxError>, permanent: bool) -> Self {
        let cause = cause.into();
        Self { cause, permanent }
    }
}

/// Gives the hook's own error, so that a caller can downcast to it.
impl From<Failure> for BoxError {
    fn from(failure: Failure) -> Self {
        failure.cause
    }
}

/// A call of `setup`, `validate` or `reset` that has not been made yet. `()` is no hook.
pub trait Hook: Send {
    /// Whether the function is async.
    fn waits(&self) -> bool;

    /// Makes the call.
    fn run(self) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl Hook for () {
    #[inline]
    fn waits(&self) -> bool {
        false
    }

    #[inline]
    async fn run(self) -> Result<(), Failure> {
        Ok(())
    }
}

/// Wraps a call of the user's `setup`, `validate` or `reset`, for a pool of the flavor `F`.
#[inline]
pub fn hook<F, O: Outcome<M> + Send, M: Runs<F>>(call: impl FnOnce() -> O + Send) -> impl Hook {
    Call(call, PhantomData)
}

struct Call<F, M>(F, PhantomData<fn() -> M>);

impl<F: FnOnce() -> O + Send, O: Outcome<M> + Send, M> Hook for Call<F, M> {
    #[inline]
    fn waits(&self) -> bool {
        O::WAITS
    }

    #[inline]
    async fn run(self) -> Result<(), Failure> {
        (self.0)().settle().await
    }
}

/// Marks what a plain function returns.
pub struct Now;

/// Marks what an async function returns.
pub struct Later;

/// What a function that is to give a `T` ends with.
pub trait Answer<T> {
    type Error: Into<BoxError>;

    fn into_result(self) -> Result<T, Self::Error>;
}

impl Answer<()> for () {
    type Error = std::convert::Infallible;

    #[inline]
    fn into_result(self) -> Result<(), Self::Error> {
        Ok(())
    }
}

impl<T, E: Into<BoxError>> Answer<T> for Result<T, E> {
    type Error = E;

    #[inline]
    fn into_result(self) -> Self {
        self
    }
}

/// What `setup`, `validate` and `reset` may return.
#[diagnostic::on_unimplemented(
    message = "this hook cannot return `{Self}`",
    label = "must return `()` or `Result<(), E>`, where `E` is an error type"
)]
pub trait Outcome<Marker> {
    /// Whether this is a future.
    const WAITS: bool = false;

    /// Whether the hook succeeded.
    fn settle(self) -> impl Future<Output = Result<(), Failure>> + Send
    where
        Self: Send;
}

#[diagnostic::do_not_recommend]
impl<T: Answer<()>> Outcome<Now> for T {
    #[inline]
    async fn settle(self) -> Result<(), Failure>
    where
        Self: Send,
    {
        self.into_result().map_err(Failure::new)
    }
}

#[diagnostic::do_not_recommend]
impl<F: Future<Output: Outcome<Now> + Send>> Outcome<Later> for F {
    const WAITS: bool = true;

    async fn settle(self) -> Result<(), Failure>
    where
        Self: Send,
    {
        self.await.settle().await
    }
}

/// The opening of a resource for the configuration `C`.
pub trait Connecting<C: Config>: Future<Output = Result<Resource<C>, Failure>> + Send {}

impl<C: Config, F: Future<Output = Result<Resource<C>, Failure>> + Send> Connecting<C> for F {}

/// Runs the user's `connect`, and has `permanent` judge its error.
pub fn connect<C: Config, F, O: Opening<Resource<C>, M> + Send, M: Runs<F> + Connects<F>>(
    call: impl FnOnce() -> O + Send,
    permanent: impl FnOnce(&O::Error) -> bool + Send,
) -> impl Connecting<C> {
    async {
        call().opened().await.map_err(|error| {
            let permanent = permanent(&error);
            Failure::of_connect(error, permanent)
        })
    }
}

/// What a `connect` for the resource `R` may return.
#[diagnostic::on_unimplemented(
    message = "`connect` cannot return `{Self}`",
    label = "must return `Result<{R}, E>`, where `E` is an error type"
)]
pub trait Opening<R, Marker> {
    /// What `permanent` judges.
    type Error: Into<BoxError>;

    /// The resource, once it is open.
    fn opened(self) -> impl Future<Output = Result<R, Self::Error>> + Send
    where
        Self: Send;
}

#[diagnostic::do_not_recommend]
impl<R, T: Answer<R>> Opening<R, Now> for T {
    type Error = T::Error;

    async fn opened(self) -> Result<R, T::Error>
    where
        Self: Send,
    {
        self.into_result()
    }
}

#[diagnostic::do_not_recommend]
impl<R, E: Into<BoxError>, F: Future<Output = Result<R, E>>> Opening<R, Later> for F {
    type Error = E;

    fn opened(self) -> impl Future<Output = Result<R, E>> + Send
    where
        Self: Send,
    {
        self
    }
}

/// Runs a future that is made of plain functions only.
#[inline]
pub(super) fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a plain function never yields"),
    }
}
