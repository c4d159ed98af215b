//! The two kinds of derived pool, and which hooks each takes.

use super::hook::{IsAsync, IsPlain};
#[cfg(feature = "tokio")]
use crate::types::drive::Async;
use crate::types::drive::Plain;

/// Implemented for the kinds of function, plain or async, that a pool of the flavor `F` can run.
#[diagnostic::on_unimplemented(
    message = "a blocking pool needs a plain `fn`",
    label = "this one is async",
    note = "remove `async` from the function, or `blocking` from the pool"
)]
pub trait Runs<F> {}

/// Implemented for the kinds of `connect` that do not block a runtime in a pool of the flavor `F`.
#[diagnostic::on_unimplemented(
    message = "`connect` must be an `async fn`, or it would hold up the runtime",
    label = "this one is plain",
    note = "for a plain function, add `blocking` to `#[pool(..)]`"
)]
pub trait Connects<F> {}

#[diagnostic::do_not_recommend]
impl<F> Runs<F> for IsPlain {}
#[diagnostic::do_not_recommend]
impl<F> Connects<F> for IsAsync {}
#[diagnostic::do_not_recommend]
impl Connects<Plain> for IsPlain {}

#[cfg(feature = "tokio")]
#[diagnostic::do_not_recommend]
impl Runs<Async> for IsAsync {}
