//! The mark of a pool that is not `read_only`.

use std::sync::Arc;

use crate::{Lend, Lender, Loan};

/// A derived configuration that is not `read_only`, its pool, or one of its loans.
///
/// A function that writes can demand it, so that passing a replica does not compile. A pool made by
/// the builder is not `Writable`, as its type does not say whether it is. Nor is a transaction:
/// put the bound on the function that begins it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is read-only, or is no derived pool or loan",
    label = "this needs a pool that can write",
    note = "a derived pool is `Writable` unless it has `#[pool(read_only)]`",
    note = "a transaction never is: put the bound on the function that begins it"
)]
pub trait Writable {}

#[diagnostic::do_not_recommend]
impl<C: Lend + Writable> Writable for Lender<C> {}

#[diagnostic::do_not_recommend]
impl<C: Lend + Writable> Writable for Loan<C> {}

#[diagnostic::do_not_recommend]
impl<W: Writable + ?Sized> Writable for &W {}

#[diagnostic::do_not_recommend]
impl<W: Writable + ?Sized> Writable for Arc<W> {}
