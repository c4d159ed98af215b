//! A pool's type is named after its configuration, as in `Loan<DbConfig>`, so the engine reaches the
//! connector through the configuration. Every item here only forwards to that connector.
//!
//! A configuration implements neither `Connector` trait. `Pool::builder` therefore refuses it,
//! and only the derived pool, which applies its limits and hooks, can be built from it.

use std::any::Any;

use super::{Config, ConnectorFailure, Drive, Resource};
use crate::adapter::DriverPool;
use crate::types::drive::Attempt;
use crate::{BoxError, ConfigError, Lend, PoolOption, Returned, SessionValues, Settings};

#[diagnostic::do_not_recommend]
impl<C: Config> Lend for C {
    type Resource = Resource<C>;
    type Error = ConnectorFailure;

    const RESET_UNDOES_SETUP: bool = C::Connector::RESET_UNDOES_SETUP;
    const RESET_IS_SLOW: bool = C::Connector::RESET_IS_SLOW;
    const DETECTS_BROKEN: bool = C::Connector::DETECTS_BROKEN;
    const BRINGS_RESET: bool = C::Connector::BRINGS_RESET;
    const RESET_HOOK_WAITS: bool = C::Connector::RESET_HOOK_WAITS;
    const REFUSES: &'static [(PoolOption, &'static str)] = C::Connector::REFUSES;
    const EXTRA_CONNECTIONS: usize = C::Connector::EXTRA_CONNECTIONS;

    #[inline]
    fn on_return(&self, resource: &mut Resource<C>) -> Returned {
        self.pool_connector().on_return(resource)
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

    fn hook_left_transaction(
        &self,
        resource: &mut Resource<C>,
    ) -> impl Future<Output = Result<bool, BoxError>> + Send {
        self.pool_connector().hook_left_transaction(resource)
    }

    fn apply_session(
        &self,
        resource: &mut Resource<C>,
        values: &SessionValues,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        self.pool_connector().apply_session(resource, values)
    }

    fn is_permanent(&self, error: &ConnectorFailure) -> bool {
        error.permanent
    }

    fn address(&self, resource: Option<&Resource<C>>) -> Option<String> {
        self.pool_connector().address(resource)
    }

    fn check_budget(&self) -> Result<(), ConnectorFailure> {
        self.pool_connector()
            .check_budget()
            .map_err(ConnectorFailure::new)
    }

    #[inline]
    fn driver_pool(&self) -> Option<&dyn DriverPool> {
        self.pool_connector().driver_pool()
    }

    fn as_any(&self) -> &dyn Any {
        self.pool_connector()
    }
}

/// Selects the [`Drive`] impl for configurations.
pub struct Derived;

#[diagnostic::do_not_recommend]
impl<C: Config> Drive<Derived> for C {
    fn drive_connect(&self) -> impl Attempt<C, Resource<C>> {
        self.connect_hook()
    }

    fn drive_validate(&self, resource: &mut Resource<C>) -> impl Attempt<C, ()> {
        async {
            (self.pool_connector().drive_validate(resource).await).map_err(ConnectorFailure::new)
        }
    }

    fn drive_abort_work(&self, resource: &mut Resource<C>) -> impl Attempt<C, ()> {
        async {
            (self.pool_connector().drive_abort_work(resource).await).map_err(ConnectorFailure::new)
        }
    }

    fn drive_reset(&self, resource: &mut Resource<C>) -> impl Attempt<C, ()> {
        async { (self.pool_connector().drive_reset(resource).await).map_err(ConnectorFailure::new) }
    }

    fn drive_close(&self, resource: Resource<C>) -> impl Future<Output = ()> + Send {
        self.pool_connector().drive_close(resource)
    }
}
