//! Where an adapter's call gets its resource. The pool's type is erased, so that an adapter's calls
//! are compiled once, and can be used behind `dyn`.

use std::any::Any;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::{Semaphore, Timer};
use crate::{Error, Lend, Lender, Limits, Loan, SessionValues};

/// Something that a call can run on: a pool, a loan, a transaction, or a pointer to one of them.
///
/// An adapter's `Query` trait is implemented for every `Source` of its connections. To have a type
/// of your own accepted as one, return the origin of the pool, loan or transaction inside it.
pub trait Source {
    /// The type of the resource that calls run on.
    type Resource;

    /// Where the next call gets its resource.
    fn origin(&self) -> Origin<'_, Self::Resource>;
}

/// Where a call gets its resource.
pub enum Origin<'a, R> {
    /// The call borrows a resource from this pool, and returns it afterwards.
    Pool(&'a dyn AnyPool<R>),
    /// The call uses this resource.
    Resource(&'a R),
    /// The call uses this resource, in the transaction at this depth. The outermost has depth 1.
    Transaction(&'a R, usize),
    /// It runs in a transaction that may still move to another resource. Only the layer that made
    /// the transaction knows this value's type.
    Movable(&'a (dyn Any + Sync)),
}

/// A loan from any pool of `R`. It ends when the last clone is dropped.
pub type AnyLoan<R> = Arc<dyn Deref<Target = R> + Send + Sync>;

/// Any pool of `R`.
pub trait AnyPool<R>: Sync {
    /// [`Lender::acquire`], on behalf of the user's call at `site`.
    fn borrow(
        &self,
        site: &'static Location<'static>,
    ) -> Pin<Box<dyn Future<Output = Result<AnyLoan<R>, Error>> + Send + '_>>
    where
        R: Sync;

    /// Like [`borrow`](Self::borrow), but first waits for a permit of `semaphore`, which the loan
    /// then holds. It is the last wait before the pool's own queue, and shares that deadline.
    fn borrow_behind(
        &self,
        semaphore: &Arc<Semaphore>,
        site: &'static Location<'static>,
    ) -> Pin<Box<dyn Future<Output = Result<AnyLoan<R>, Error>> + Send + '_>>
    where
        R: Sync;

    /// Another handle to this pool or scope.
    fn clone_handle(&self) -> Box<dyn AnyPool<R> + Send>;

    /// The pool's label.
    fn label(&self) -> &str;

    /// The connector that opens the resources, for an adapter to downcast to its own.
    fn connector(&self) -> &dyn Any;

    /// The limits that the pool was built with.
    fn limits(&self) -> &Limits;

    /// The [`timeout`](crate::Scope::timeout) of the scope that this handle is. `borrow` already
    /// obeys it. A call that borrows, runs and returns must fit all of that into it.
    fn timeout(&self) -> Option<Duration>;

    /// The session values of the scope that this handle is, if it has any. `borrow` applies them.
    fn session_values(&self) -> Option<&SessionValues>;

    /// A number that is the same for the handles that are under the same `max_loans` limits, for as
    /// long as one of them lives. It is `None` for a handle that is under none.
    fn loan_limit_id(&self) -> Option<usize>;

    /// The timer that keeps the pool's deadlines. It needs no runtime.
    fn timer(&self) -> &Timer;
}

impl<C: Lend> AnyPool<C::Resource> for Lender<C> {
    fn borrow(
        &self,
        site: &'static Location<'static>,
    ) -> Pin<Box<dyn Future<Output = Result<AnyLoan<C::Resource>, Error>> + Send + '_>>
    where
        C::Resource: Sync,
    {
        Box::pin(async move { Ok(Arc::new(super::acquire_at(self, site).await?) as _) })
    }

    fn borrow_behind(
        &self,
        semaphore: &Arc<Semaphore>,
        site: &'static Location<'static>,
    ) -> Pin<Box<dyn Future<Output = Result<AnyLoan<C::Resource>, Error>> + Send + '_>>
    where
        C::Resource: Sync,
    {
        let scope = self.scope().outermost_limit(Arc::clone(semaphore));
        Box::pin(async move { scope.borrow(site).await })
    }

    fn clone_handle(&self) -> Box<dyn AnyPool<C::Resource> + Send> {
        Box::new(self.clone())
    }

    fn label(&self) -> &str {
        self.label()
    }

    fn connector(&self) -> &dyn Any {
        self.connector().as_any()
    }

    fn limits(&self) -> &Limits {
        self.limits()
    }

    fn timeout(&self) -> Option<Duration> {
        self.conditions.as_ref()?.timeout
    }

    fn session_values(&self) -> Option<&SessionValues> {
        Some(&self.conditions.as_ref()?.session).filter(|values| !values.is_empty())
    }

    fn loan_limit_id(&self) -> Option<usize> {
        // Scopes that share their innermost limit share all the outer ones too.
        Some(Arc::as_ptr(self.conditions.as_ref()?.limits.last()?).addr())
    }

    fn timer(&self) -> &Timer {
        &self.engine().timer
    }
}

macro_rules! pools {
    ($($pool:ty),*) => {$(
        impl<C: Lend> Source for $pool {
            type Resource = C::Resource;

            fn origin(&self) -> Origin<'_, C::Resource> {
                let lender: &Lender<C> = self;
                Origin::Pool(lender)
            }
        }
    )*};
}

pools!(Lender<C>, crate::Scope<C>, crate::blocking::Pool<C>);
#[cfg(feature = "tokio")]
pools!(crate::Pool<C>);

impl<C: Lend> Source for Loan<C> {
    type Resource = C::Resource;

    fn origin(&self) -> Origin<'_, C::Resource> {
        Origin::Resource(self)
    }
}

macro_rules! through_pointers {
    ($($pointer:ty),*) => {$(
        impl<S: Source + ?Sized> Source for $pointer {
            type Resource = S::Resource;

            fn origin(&self) -> Origin<'_, S::Resource> {
                S::origin(self)
            }
        }
    )*};
}

through_pointers!(&S, &mut S, Arc<S>, Box<S>);
