//! The user's `connect` function, plain or async, and its error.

use super::flavor::{Connects, Runs};
use super::hook::{IsAsync, IsPlain};
use super::{Config, Resource};
use crate::BoxError;

/// The error of a derived pool's connector, whose own error type the macro cannot name.
#[derive(Debug)]
pub struct ConnectorFailure {
    cause: BoxError,
    pub(super) permanent: bool,
}

impl ConnectorFailure {
    pub(super) fn new(cause: impl Into<BoxError>) -> Self {
        Self::of_connect(cause, false)
    }

    pub(super) fn of_connect(cause: impl Into<BoxError>, permanent: bool) -> Self {
        let cause = cause.into();
        Self { cause, permanent }
    }
}

/// Gives the hook's own error, so that a caller can downcast to it.
impl From<ConnectorFailure> for BoxError {
    fn from(failure: ConnectorFailure) -> Self {
        failure.cause
    }
}

/// The opening of a resource for the configuration `C`.
pub trait Connecting<C: Config>:
    Future<Output = Result<Resource<C>, ConnectorFailure>> + Send
{
}

impl<C: Config, F: Future<Output = Result<Resource<C>, ConnectorFailure>> + Send> Connecting<C>
    for F
{
}

/// Runs the user's `connect`, and passes its error to `permanent`.
pub fn connect<C: Config, F, O: Opening<Resource<C>, M> + Send, M: Runs<F> + Connects<F>>(
    call: impl FnOnce() -> O + Send,
    permanent: impl FnOnce(&O::Error) -> bool + Send,
) -> impl Connecting<C> {
    async {
        call().opened().await.map_err(|error| {
            let permanent = permanent(&error);
            ConnectorFailure::of_connect(error, permanent)
        })
    }
}

/// What a `connect` for the resource `R` may return.
#[diagnostic::on_unimplemented(
    message = "`connect` cannot return `{Self}`",
    label = "must return `Result<{R}, E>`, where `E` is an error type"
)]
pub trait Opening<R, Marker> {
    /// The error that `permanent` is given.
    type Error: Into<BoxError>;

    /// The resource, once it is open.
    fn opened(self) -> impl Future<Output = Result<R, Self::Error>> + Send
    where
        Self: Send;
}

#[diagnostic::do_not_recommend]
impl<R, T: IsResult<R>> Opening<R, IsPlain> for T {
    type Error = T::Error;

    async fn opened(self) -> Result<R, T::Error>
    where
        Self: Send,
    {
        self.into_result()
    }
}

#[diagnostic::do_not_recommend]
impl<R, E: Into<BoxError>, F: Future<Output = Result<R, E>>> Opening<R, IsAsync> for F {
    type Error = E;

    fn opened(self) -> impl Future<Output = Result<R, E>> + Send
    where
        Self: Send,
    {
        self
    }
}

/// `Result<R, E>`. With an impl on `Result` itself, the compiler would take any wrong type for a
/// future, and say so.
pub trait IsResult<R> {
    type Error: Into<BoxError>;

    fn into_result(self) -> Result<R, Self::Error>;
}

impl<R, E: Into<BoxError>> IsResult<R> for Result<R, E> {
    type Error = E;

    fn into_result(self) -> Self {
        self
    }
}
