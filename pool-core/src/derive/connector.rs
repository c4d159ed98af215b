//! A configuration is its pool's connector: the one inside it, with the user's hooks around.

use super::hook::at_once;
use super::{Config, Drive, Failure, Hook, Plain, Resource};
use crate::adapter::DriverPool;
use crate::{ConfigError, Lend, PoolOption, Returned, Settings, blocking};

#[diagnostic::do_not_recommend]
impl<C: Config> Lend for C {
    type Resource = Resource<C>;
    type Error = Failure;

    const RESET_UNDOES_SETUP: bool = C::Connector::RESET_UNDOES_SETUP;
    const RESET_IS_SLOW: bool = C::Connector::RESET_IS_SLOW;
    const DETECTS_BROKEN: bool = C::Connector::DETECTS_BROKEN;
    const BRINGS_RESET: bool = C::Connector::BRINGS_RESET;
    const RESET_HOOK_WAITS: bool = C::Connector::RESET_HOOK_WAITS;
    const REFUSES: &'static [(PoolOption, &'static str)] = C::Connector::REFUSES;
    const EXTRA_CONNECTIONS: usize = C::Connector::EXTRA_CONNECTIONS;

    // Whatever cannot be done here is all left to `reset`, the connector's own `on_return`
    // included, as there is nowhere to keep its answer.
    #[inline]
    fn on_return(&self, resource: &mut Resource<C>) -> Returned {
        let hook = C::reset_hook(resource);
        if waits::<C>(&hook) {
            return Returned::NeedsReset;
        }
        if let Err(failure) = at_once(hook.run()) {
            Returned::Failed(failure.into())
        } else if const { sets_up_again::<C>() } {
            Returned::NeedsReset
        } else {
            self.pool_connector().on_return(resource)
        }
    }

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        self.pool_connector_mut().configure(settings)
    }

    fn on_ready(&self, resource: &mut Resource<C>) {
        self.pool_connector().on_ready(resource);
    }

    #[inline]
    fn is_broken(&self, resource: &mut Resource<C>) -> bool {
        self.pool_connector().is_broken(resource)
    }

    #[inline]
    fn in_transaction(&self, resource: &Resource<C>) -> bool {
        self.pool_connector().in_transaction(resource)
    }

    fn is_permanent(&self, error: &Failure) -> bool {
        error.permanent
    }

    fn address(&self, resource: Option<&Resource<C>>) -> Option<String> {
        self.pool_connector().address(resource)
    }

    fn check_budget(&self) -> Result<(), Failure> {
        self.pool_connector().check_budget().map_err(Failure::new)
    }

    #[inline]
    fn driver_pool(&self) -> Option<&dyn DriverPool> {
        self.pool_connector().driver_pool()
    }
}

#[inline]
fn waits<C: Config>(reset_hook: &impl Hook) -> bool {
    let has_hook = const { matches!(C::POOL_OPTIONS.switch(PoolOption::Reset), Some(true)) };
    reset_hook.waits() || (has_hook && C::Connector::RESET_HOOK_WAITS)
}

const fn sets_up_again<C: Config>() -> bool {
    let has_setup = C::POOL_OPTIONS.switch(PoolOption::Setup).is_some();
    let resets = !matches!(C::POOL_OPTIONS.switch(PoolOption::Reset), Some(false));
    C::Connector::RESET_UNDOES_SETUP && has_setup && resets
}

async fn connect<C: Config>(config: &C) -> Result<Resource<C>, Failure> {
    let mut resource = config.connect_hook().await?;
    if let Err(failure) = C::setup_hook(&mut resource).run().await {
        config.pool_connector().drive_close(resource).await;
        return Err(failure);
    }
    Ok(resource)
}

async fn validate<C: Config>(config: &C, resource: &mut Resource<C>) -> Result<(), Failure> {
    (config.pool_connector().drive_validate(resource).await).map_err(Failure::new)?;
    C::validate_hook(resource).run().await
}

async fn reset<C: Config>(config: &C, resource: &mut Resource<C>) -> Result<(), Failure> {
    let (connector, set_up) = (config.pool_connector(), const { sets_up_again::<C>() });
    let hook_waits = waits::<C>(&C::reset_hook(resource));
    if hook_waits {
        C::reset_hook(resource).run().await?;
    }
    let returned = if hook_waits || set_up {
        connector.on_return(resource)
    } else {
        Returned::NeedsReset
    };
    match returned {
        Returned::Clean => {}
        Returned::NeedsReset => (connector.drive_reset(resource).await).map_err(Failure::new)?,
        Returned::Failed(error) => return Err(Failure::new(error)),
        Returned::Broken => return Err(Failure::new("the resource came back broken")),
    }
    if set_up {
        C::setup_hook(resource).run().await?;
    }
    Ok(())
}

#[diagnostic::do_not_recommend]
impl<C: Config<Flavor = Plain>> blocking::Connector for C {
    fn connect(&self) -> Result<Resource<C>, Failure> {
        at_once(connect(self))
    }

    fn validate(&self, resource: &mut Resource<C>) -> Result<(), Failure> {
        at_once(validate(self, resource))
    }

    fn reset(&self, resource: &mut Resource<C>) -> Result<(), Failure> {
        at_once(reset(self, resource))
    }

    fn close(&self, resource: Resource<C>) {
        at_once(self.pool_connector().drive_close(resource));
    }
}

#[cfg(feature = "tokio")]
#[diagnostic::do_not_recommend]
impl<C: Config<Flavor = super::Async>> crate::Connector for C {
    async fn connect(&self) -> Result<Resource<C>, Failure> {
        connect(self).await
    }

    async fn validate(&self, resource: &mut Resource<C>) -> Result<(), Failure> {
        validate(self, resource).await
    }

    async fn reset(&self, resource: &mut Resource<C>) -> Result<(), Failure> {
        reset(self, resource).await
    }

    async fn close(&self, resource: Resource<C>) {
        self.pool_connector().drive_close(resource).await;
    }
}
