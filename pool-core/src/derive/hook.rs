//! Turning the function that an attribute names into a builder's hook.
//!
//! The macro sees only a path, so traits work out whether the function takes the configuration, and
//! whether it is async. The marker parameters keep the impls from overlapping, and are inferred.

use std::marker::PhantomData;

use super::flavor::Runs;
use super::{Assemble, Builder, Config, PoolOption, Resource};
use crate::runtime::hooks::{Call, HookResult};

/// Marks a plain function.
pub struct IsPlain;

/// Marks an async function.
pub struct IsAsync;

pub trait Marker {
    const IS_ASYNC: bool;
}

impl Marker for IsPlain {
    const IS_ASYNC: bool = false;
}

impl Marker for IsAsync {
    const IS_ASYNC: bool = true;
}

/// A function of the resource (`ARITY` 1), or of the configuration and the resource (`ARITY` 2).
#[diagnostic::on_unimplemented(
    message = "this function cannot be a hook",
    label = "must take the resource, or `&self` and the resource"
)]
pub trait HookFn<C, R, const ARITY: usize> {
    type Output;

    fn call(self, config: C, resource: R) -> Self::Output;
}

#[diagnostic::do_not_recommend]
impl<C, R, O, H: FnOnce(R) -> O> HookFn<C, R, 1> for H {
    type Output = O;

    #[inline]
    fn call(self, _: C, resource: R) -> O {
        self(resource)
    }
}

#[diagnostic::do_not_recommend]
impl<C, R, O, H: FnOnce(C, R) -> O> HookFn<C, R, 2> for H {
    type Output = O;

    #[inline]
    fn call(self, config: C, resource: R) -> O {
        self(config, resource)
    }
}

/// Calls a user's function. `R` is inferred from its signature, so `resource` coerces as it would
/// in a direct call, such as from `&mut Vec<u8>` to `&[u8]`.
#[inline]
pub fn call_hook<C, R, H: HookFn<C, R, ARITY>, const ARITY: usize>(
    hook: H,
    config: C,
    resource: R,
) -> H::Output {
    hook.call(config, resource)
}

/// What `setup`, `validate` and `reset` may return. Both impls are blanket ones, as otherwise the
/// compiler would take any wrong type for a future, and say so.
#[diagnostic::on_unimplemented(
    message = "this hook cannot return `{Self}`",
    label = "must return `()` or `Result<(), E>`, where `E` is an error type"
)]
pub trait Outcome<M> {
    fn into_call<'a>(self) -> Call<'a>
    where
        Self: Send + 'a;
}

#[diagnostic::do_not_recommend]
impl<T: HookResult> Outcome<IsPlain> for T {
    #[inline]
    fn into_call<'a>(self) -> Call<'a>
    where
        Self: Send + 'a,
    {
        Call::done(self)
    }
}

#[diagnostic::do_not_recommend]
impl<F: Future<Output: HookResult>> Outcome<IsAsync> for F {
    fn into_call<'a>(self) -> Call<'a>
    where
        Self: Send + 'a,
    {
        Call::running(self)
    }
}

/// A [`Call`] whose type says whether the function was async.
pub struct Started<'a, M>(Call<'a>, PhantomData<M>);

/// Wraps what a hook returned, in a pool of the flavor `F`.
#[inline]
pub fn start_hook<'a, F, O: Outcome<M> + Send + 'a, M: Runs<F>>(outcome: O) -> Started<'a, M> {
    Started(outcome.into_call(), PhantomData)
}

/// The public setters are refused on a derived pool's builder, so the macro calls these.
#[doc(hidden)]
impl<C: Config, P: Assemble<Connector = C>> Builder<P> {
    pub fn __hook<M: Marker>(
        self,
        option: PoolOption,
        hook: impl for<'a> Fn(&'a C, &'a mut Resource<C>) -> Started<'a, M> + Send + Sync + 'static,
    ) -> Self {
        self.hook(option, M::IS_ASYNC, move |config, resource| {
            hook(config, resource).0
        })
    }

    pub fn __is_broken(
        mut self,
        hook: impl Fn(&C, &mut Resource<C>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.hooks.is_broken = Some(Box::new(hook));
        self
    }
}
