//! The stand-in for a connector, where the user's hooks do all the work.

use std::marker::PhantomData;

use super::Config;
use crate::{BoxError, Lend, Returned, blocking};

/// A connector that does nothing, for the configuration `C`.
pub struct NoopConnector<C>(PhantomData<fn() -> C>);

impl<C> NoopConnector<C> {
    /// The one value. It has no size, so nothing is allocated or leaked.
    #[inline]
    pub fn get<'a>() -> &'a mut Self {
        Box::leak(Box::new(Self(PhantomData)))
    }
}

#[diagnostic::do_not_recommend]
impl<C: Config> Lend for NoopConnector<C> {
    type Resource = C::OwnResource;
    type Error = BoxError;

    #[inline]
    fn on_return(&self, _resource: &mut C::OwnResource) -> Returned {
        Returned::Clean
    }
}

#[diagnostic::do_not_recommend]
impl<C: Config> blocking::Connector for NoopConnector<C> {
    fn connect(&self) -> Result<C::OwnResource, BoxError> {
        unreachable!("the derive demands a `connect` hook, which runs in place of this")
    }
}

#[cfg(feature = "tokio")]
#[diagnostic::do_not_recommend]
impl<C: Config> crate::Connector for NoopConnector<C> {
    async fn connect(&self) -> Result<C::OwnResource, BoxError> {
        blocking::Connector::connect(self)
    }
}
