//! The stand-in for a connector, where the user's hooks do all the work.

use std::marker::PhantomData;

use crate::{BoxError, Lend, Returned, blocking};

/// A connector of `R` that does nothing.
pub struct Own<R>(PhantomData<fn() -> R>);

impl<R> Own<R> {
    /// The one value. It has no size, so nothing is allocated or leaked.
    #[inline]
    pub fn get<'a>() -> &'a mut Self {
        Box::leak(Box::new(Self(PhantomData)))
    }
}

impl<R: Send + 'static> Lend for Own<R> {
    type Resource = R;
    type Error = BoxError;

    const BRINGS_RESET: bool = false;

    #[inline]
    fn on_return(&self, _resource: &mut R) -> Returned {
        Returned::Clean
    }
}

impl<R: Send + 'static> blocking::Connector for Own<R> {
    fn connect(&self) -> Result<R, BoxError> {
        unreachable!("the derive demands a `connect` hook, which runs in place of this")
    }
}

#[cfg(feature = "tokio")]
impl<R: Send + 'static> crate::Connector for Own<R> {
    async fn connect(&self) -> Result<R, BoxError> {
        blocking::Connector::connect(self)
    }
}
