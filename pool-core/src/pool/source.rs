//! One trait for pools and loans, over which an adapter writes its query methods once.

use std::sync::Arc;

use crate::{Lend, Lender, Loan};

/// Where a call gets its resource: from a pool, or from a loan already taken.
///
/// Both pool types, every derived pool and [`Loan`] implement it.
pub trait Source {
    /// The connector of the pool.
    type Connector: Lend;

    /// Which of the two this is.
    fn origin(&self) -> Origin<'_, Self::Connector>;
}

/// What a [`Source`] turned out to be.
#[derive(Debug)]
pub enum Origin<'a, C: Lend> {
    /// Borrow from here, and return when done.
    Pool(&'a Lender<C>),
    /// Use this.
    Loan(&'a Loan<C>),
}

impl<C: Lend> Source for Lender<C> {
    type Connector = C;

    fn origin(&self) -> Origin<'_, C> {
        Origin::Pool(self)
    }
}

impl<C: Lend> Source for Loan<C> {
    type Connector = C;

    fn origin(&self) -> Origin<'_, C> {
        Origin::Loan(self)
    }
}

impl<S: Source + ?Sized> Source for &S {
    type Connector = S::Connector;

    fn origin(&self) -> Origin<'_, S::Connector> {
        S::origin(self)
    }
}

impl<S: Source + ?Sized> Source for Arc<S> {
    type Connector = S::Connector;

    fn origin(&self) -> Origin<'_, S::Connector> {
        S::origin(self)
    }
}
