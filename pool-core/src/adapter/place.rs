//! Where an adapter's call runs, with the pool's type erased so that each call is compiled once.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;

use crate::types::record::Site;
use crate::{Error, Lend, Lender, Origin, Source};

/// The borrows that one call on a pool may make, while each resource proves dead beforehand.
const ATTEMPTS: usize = 4;

/// A pool of `R`, or one `R`.
pub struct Place<'a, R>(Kind<'a, R>);

enum Kind<'a, R> {
    Pool(&'a dyn AnyPool<R>),
    Given(&'a R),
}

/// A resource, for the length of one call, stream or transaction.
pub enum Held<'a, R> {
    /// Borrowed for it, and returned after it.
    Loan(Box<dyn Deref<Target = R> + Send + Sync>),
    /// The caller's own.
    Given(&'a R),
}

/// The error of a call that [`Place::run`] may make again.
pub trait CallError: From<Error> {
    /// Whether the resource proved dead before anything ran on it.
    fn never_ran(&self) -> bool;
}

type Borrow<'a, R> = Pin<Box<dyn Future<Output = Result<Held<'a, R>, Error>> + Send + 'a>>;

trait AnyPool<R>: Sync {
    fn borrow(&self, site: Site) -> Borrow<'_, R>;
}

impl<C: Lend<Resource: Sync>> AnyPool<C::Resource> for Lender<C> {
    fn borrow(&self, site: Site) -> Borrow<'_, C::Resource> {
        Box::pin(async move {
            let loan = super::acquire_at(self, site).await?;
            Ok(Held::Loan(Box::new(loan)))
        })
    }
}

impl<'a, R: Sync> Place<'a, R> {
    /// The pool or the loan that `source` is.
    pub fn of(source: &'a (impl Source<Connector: Lend<Resource = R>> + ?Sized)) -> Self {
        match source.origin() {
            Origin::Pool(pool) => Self(Kind::Pool(pool)),
            Origin::Loan(loan) => Self::given(loan),
        }
    }

    /// This one resource.
    pub fn given(resource: &'a R) -> Self {
        Self(Kind::Given(resource))
    }

    /// Makes a call for the user's code at `site`. On a pool it is made again, a few times at most,
    /// while it [never ran](CallError::never_ran).
    ///
    /// # Errors
    ///
    /// The pool's, or the call's.
    pub async fn run<T, E: CallError, F>(
        self,
        site: Site,
        call: impl Fn(Held<'a, R>) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut attempts = 1;
        loop {
            let (held, may_retry) = match self.0 {
                Kind::Pool(pool) => (pool.borrow(site).await?, attempts < ATTEMPTS),
                Kind::Given(resource) => (Held::Given(resource), false),
            };
            match call(held).await {
                Err(error) if may_retry && error.never_ran() => attempts += 1,
                result => return result,
            }
        }
    }
}

impl<R> Held<'_, R> {
    /// Whether the resource goes back to its pool when this is dropped.
    pub fn is_loan(&self) -> bool {
        matches!(self, Self::Loan(_))
    }

    /// Keeps a loan for longer than its pool is borrowed.
    pub fn into_loan<'b>(self) -> Option<Held<'b, R>> {
        match self {
            Self::Loan(loan) => Some(Held::Loan(loan)),
            Self::Given(_) => None,
        }
    }
}

impl<R> Deref for Held<'_, R> {
    type Target = R;

    fn deref(&self) -> &R {
        match self {
            Self::Loan(loan) => loan,
            Self::Given(resource) => resource,
        }
    }
}

impl<R> Clone for Place<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Place<'_, R> {}

impl<R> Clone for Kind<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Kind<'_, R> {}

impl<R: fmt::Debug> fmt::Debug for Place<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Pool(_) => f.write_str("Pool"),
            Kind::Given(resource) => resource.fmt(f),
        }
    }
}
