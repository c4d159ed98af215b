//! The user's hooks, and their order among the connector's.
//!
//! | when | order |
//! | --- | --- |
//! | connect | the connector's `connect`, **`setup`**, `on_ready` |
//! | checkout | the connector's `is_broken`, **`is_broken`** |
//! | check | the connector's `validate`, **`validate`** |
//! | return | `abort_work`, **`reset`**, `on_return`, the connector's `reset`, **`setup`** again |
//!
//! The user's hooks are in bold. `abort_work` runs only before a `reset` hook that may do I/O, and
//! `setup` runs again only if the connector's reset undoes it.

use std::fmt;
use std::pin::Pin;

use crate::types::drive::Drive;
use crate::{BoxError, Lend, Returned};

/// What a hook returned when it was called.
pub enum Call<'a> {
    /// The result of a plain function.
    Done(Result<(), BoxError>),
    /// The future of an async function.
    Running(Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send + 'a>>),
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn done(result: impl HookResult) -> Self {
        Self::Done(result.into_result())
    }

    pub(crate) fn running(future: impl Future<Output: HookResult> + Send + 'a) -> Self {
        Self::Running(Box::pin(async { future.await.into_result() }))
    }

    async fn finish(self) -> Result<(), BoxError> {
        match self {
            Self::Done(result) => result,
            Self::Running(future) => future.await,
        }
    }
}

/// What a `setup`, `validate` or `reset` hook may return: `()` or `Result<(), E>`.
#[diagnostic::on_unimplemented(
    message = "this hook cannot return `{Self}`",
    label = "must return `()` or `Result<(), E>`, where `E` is an error type",
    note = "for an async hook, use `setup_async`, `validate_async` or `reset_async`"
)]
pub trait HookResult {
    /// Whether the hook succeeded.
    fn into_result(self) -> Result<(), BoxError>;
}

impl HookResult for () {
    #[inline]
    fn into_result(self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<E: Into<BoxError>> HookResult for Result<(), E> {
    #[inline]
    fn into_result(self) -> Result<(), BoxError> {
        self.map_err(Into::into)
    }
}

type HookFn<C> = dyn for<'a> Fn(&'a C, &'a mut <C as Lend>::Resource) -> Call<'a> + Send + Sync;
type BrokenFn<C> = dyn Fn(&C, &mut <C as Lend>::Resource) -> bool + Send + Sync;

/// A user's `setup`, `validate` or `reset`. It is given the connector too, because for a derived
/// pool that is the configuration.
pub(crate) struct Hook<C: Lend> {
    pub is_async: bool,
    pub call: Box<HookFn<C>>,
}

/// All the hooks that a user gave one pool.
pub(crate) struct Hooks<C: Lend> {
    pub setup: Option<Hook<C>>,
    pub validate: Option<Hook<C>>,
    pub reset: Option<Hook<C>>,
    pub is_broken: Option<Box<BrokenFn<C>>>,
    /// Whether `setup` runs again after each of the connector's resets.
    pub repeats_setup: bool,
}

impl<C: Lend> Default for Hooks<C> {
    fn default() -> Self {
        Self {
            setup: None,
            validate: None,
            reset: None,
            is_broken: None,
            repeats_setup: false,
        }
    }
}

impl<C: Lend> Hooks<C> {
    #[inline]
    pub fn is_broken(&self, connector: &C, resource: &mut C::Resource) -> bool {
        connector.is_broken(resource)
            || (self.is_broken.as_ref()).is_some_and(|hook| hook(connector, resource))
    }

    /// The part of a return that runs in the loan's drop. If any hook has to wait, the connector's
    /// `on_return` is left to [`reset`](Self::reset), which needs its answer.
    #[inline]
    pub fn on_return(&self, connector: &C, resource: &mut C::Resource) -> Returned {
        if let Some(hook) = &self.reset {
            if self.waiting_reset().is_some() {
                return Returned::NeedsReset;
            }
            if let Call::Done(Err(error)) = (hook.call)(connector, resource) {
                return Returned::Failed(error);
            }
        }
        if self.repeats_setup {
            return Returned::NeedsReset;
        }
        connector.on_return(resource)
    }

    /// The rest of a return, after [`on_return`](Self::on_return) has asked for it.
    pub async fn reset<F>(&self, connector: &C, resource: &mut C::Resource) -> Result<(), BoxError>
    where
        C: Drive<F>,
    {
        let hook = self.waiting_reset();
        if let Some(hook) = hook {
            (connector.drive_abort_work(resource).await).map_err(Into::into)?;
            (hook.call)(connector, resource).finish().await?;
        }
        let returned = if hook.is_some() || self.repeats_setup {
            connector.on_return(resource)
        } else {
            Returned::NeedsReset
        };
        match returned {
            Returned::Clean => {}
            Returned::NeedsReset => connector.drive_reset(resource).await.map_err(Into::into)?,
            Returned::Failed(error) => return Err(error),
            Returned::Broken => return Err("the resource came back broken".into()),
        }
        if self.repeats_setup {
            self.setup(connector, resource).await?;
        }
        Ok(())
    }

    pub async fn setup(&self, connector: &C, resource: &mut C::Resource) -> Result<(), BoxError> {
        run_before_loan("setup", self.setup.as_ref(), connector, resource).await
    }

    pub async fn validate<F>(
        &self,
        connector: &C,
        resource: &mut C::Resource,
    ) -> Result<(), BoxError>
    where
        C: Drive<F>,
    {
        (connector.drive_validate(resource).await).map_err(Into::into)?;
        run_before_loan("validate", self.validate.as_ref(), connector, resource).await
    }

    /// The user's `reset`, if it cannot run in a loan's drop.
    #[inline]
    fn waiting_reset(&self) -> Option<&Hook<C>> {
        (self.reset.as_ref()).filter(|hook| hook.is_async || C::RESET_HOOK_WAITS)
    }
}

/// Runs a hook that no reset follows. If it left a transaction open, the next borrower's writes
/// would join that transaction and be rolled back with it, so that counts as a failure.
async fn run_before_loan<C: Lend>(
    name: &'static str,
    hook: Option<&Hook<C>>,
    connector: &C,
    resource: &mut C::Resource,
) -> Result<(), BoxError> {
    let Some(hook) = hook else { return Ok(()) };
    (hook.call)(connector, resource).finish().await?;
    if connector.hook_left_transaction(resource).await? {
        return Err(LeftTransactionOpen(name).into());
    }
    Ok(())
}

/// The error of the named hook, which returned with a transaction still open.
#[derive(Debug)]
pub(crate) struct LeftTransactionOpen(&'static str);

impl fmt::Display for LeftTransactionOpen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(hook) = self;
        write!(
            f,
            "the `{hook}` hook left a transaction open; commit it or roll it back before returning"
        )
    }
}

impl std::error::Error for LeftTransactionOpen {}
