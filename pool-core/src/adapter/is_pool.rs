//! A trait bound that accepts pools and not loans.

use std::ops::Deref;

use crate::{Lend, Lender};

/// Any pool, or a pointer to one. It bounds the calls that would be wrong on a shared loan.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a pool",
    note = "on a loan, begin a transaction with `transaction_blocking`"
)]
pub trait IsPool {
    /// The pool's connector.
    type Lends: Lend;

    /// The pool's methods.
    fn lender(&self) -> &Lender<Self::Lends>;
}

impl<C: Lend> IsPool for Lender<C> {
    type Lends = C;

    fn lender(&self) -> &Self {
        self
    }
}

impl<P: Deref<Target: IsPool>> IsPool for P {
    type Lends = <P::Target as IsPool>::Lends;

    fn lender(&self) -> &Lender<Self::Lends> {
        (**self).lender()
    }
}
