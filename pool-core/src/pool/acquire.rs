//! The future of an acquire.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::runtime::Request;
use crate::types::record::Site;
use crate::types::time::Nanos;
use crate::{Error, Lend, Lender, Loan};

pub(crate) enum Acquire<'a, C: Lend> {
    /// Not yet polled. It holds the timeout.
    New(&'a Lender<C>, Site, Nanos),
    /// The thread cache had nothing to lend.
    Requested(Request<'a, C>),
    /// A scope has more to do than borrow from the pool.
    Scoped(Pin<Box<dyn Future<Output = Result<Loan<C>, Error>> + Send + 'a>>),
}

impl<C: Lend> Acquire<'_, C> {
    #[inline(never)]
    fn poll_past_cache(&mut self, context: &mut Context<'_>) -> Poll<Result<Loan<C>, Error>> {
        if let Self::New(pool, site, timeout) = *self {
            *self = match &pool.conditions {
                None => Self::Requested(Request::new(pool.engine(), site, timeout)),
                Some(scope) => Self::Scoped(Box::pin(scope.acquire(pool, site, timeout.into()))),
            };
        }
        match self {
            Self::Requested(request) => Pin::new(request).poll(context).map_ok(Loan::new),
            Self::Scoped(acquire) => acquire.as_mut().poll(context),
            Self::New(..) => unreachable!("it has just been replaced"),
        }
    }
}

impl<C: Lend> Future for Acquire<'_, C> {
    type Output = Result<Loan<C>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Self::New(pool, site, _) = *self
            && let Some(loan) = pool.take_cached(site)
        {
            return Poll::Ready(Ok(loan));
        }
        self.poll_past_cache(context)
    }
}
