//! The two kinds of derived pool, and which connectors and hooks each takes.

use std::marker::PhantomData;

use super::hook::{Call, Now};
use super::{Assemble, Config, Failure, Hook, Opening, Outcome, Parts};
use crate::{Lend, Lender, blocking};

/// A pool with `blocking`.
pub struct Plain;

/// A pool without `blocking`.
#[cfg(feature = "tokio")]
pub struct Async;

/// The slow hooks of a connector that suits the flavor `F`, as futures.
#[allow(missing_docs)]
pub trait Drive<F>: Lend {
    fn drive_connect(&self) -> impl Future<Output = Result<Self::Resource, Self::Error>> + Send;
    fn drive_validate(&self, resource: &mut Self::Resource) -> impl Done<Self>;
    fn drive_reset(&self, resource: &mut Self::Resource) -> impl Done<Self>;
    fn drive_close(&self, resource: Self::Resource) -> impl Future<Output = ()> + Send;
}

pub trait Done<C: Lend + ?Sized>: Future<Output = Result<(), C::Error>> + Send {}

impl<C: Lend + ?Sized, F: Future<Output = Result<(), C::Error>> + Send> Done<C> for F {}

#[diagnostic::on_unimplemented(
    message = "a blocking pool needs a plain `fn`",
    label = "this one is async",
    note = "remove `async` from the function, or `blocking` from the pool"
)]
pub trait Immediate {}

#[diagnostic::do_not_recommend]
impl<M: sealed::IsNow> Immediate for M {}

#[cfg(feature = "tokio")]
#[diagnostic::on_unimplemented(
    message = "`connect` must be an `async fn`, or it would hold up the runtime",
    label = "this one is plain",
    note = "for a plain function, add `blocking` to `#[pool(..)]`"
)]
pub trait Deferred {}

#[cfg(feature = "tokio")]
#[diagnostic::do_not_recommend]
impl<M: sealed::IsLater> Deferred for M {}

/// With an impl for one marker alone, the compiler would infer that marker, and blame the
/// function's return type instead.
mod sealed {
    pub trait IsNow {}
    impl IsNow for super::Now {}
    impl IsNow for () {}

    #[cfg(feature = "tokio")]
    pub trait IsLater {}
    #[cfg(feature = "tokio")]
    impl IsLater for crate::derive::hook::Later {}
    #[cfg(feature = "tokio")]
    impl IsLater for () {}
}

macro_rules! flavor {
    ($flavor:ident: $pool:ty, $connector:path, connect: $connect:ident, hook: $hook:ident, $($await:tt)*) => {
        impl $flavor {
            /// Starts the pool.
            pub fn start<C: Config<Flavor = Self>>(parts: Parts<C>) -> Lender<C> {
                Lender::clone(&<$pool>::assemble(parts))
            }

            /// Runs the user's `connect`, and has `permanent` judge its error.
            pub async fn connect<R, O: Opening<R, M> + Send, M: $connect>(
                call: impl FnOnce() -> O,
                permanent: impl FnOnce(&O::Error) -> bool,
            ) -> Result<R, Failure> {
                call().opened().await.map_err(|error| {
                    let permanent = permanent(&error);
                    Failure::of_connect(error, permanent)
                })
            }

            /// Wraps a call of the user's `setup`, `validate` or `reset`.
            #[inline]
            pub fn hook<O: Outcome<M> + Send, M: $hook>(
                call: impl FnOnce() -> O + Send,
            ) -> impl Hook {
                Call(call, PhantomData)
            }
        }

        impl<C: $connector> Drive<$flavor> for C {
            async fn drive_connect(&self) -> Result<C::Resource, C::Error> {
                self.connect()$($await)*
            }

            fn drive_validate(&self, resource: &mut C::Resource) -> impl Done<C> {
                async { self.validate(resource)$($await)* }
            }

            fn drive_reset(&self, resource: &mut C::Resource) -> impl Done<C> {
                async { self.reset(resource)$($await)* }
            }

            async fn drive_close(&self, resource: C::Resource) {
                self.close(resource)$($await)*;
            }
        }
    };
}

flavor!(Plain: blocking::Pool<C>, blocking::Connector, connect: Immediate, hook: Immediate,);
#[cfg(feature = "tokio")]
flavor!(Async: crate::Pool<C>, crate::Connector, connect: Deferred, hook: Sized, .await);
