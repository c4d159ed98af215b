//! What `#[derive(Pool)]` expands to calls of. None of it is for users, or stable.
//!
//! The macro implements [`Config`], which gives the declared options as a constant, and passes the
//! user's hooks to the builder. The engine runs them as it does those of any other pool.

mod checked;
mod connect;
mod environment;
mod field;
mod flavor;
mod fleet;
mod hook;
mod lend;
mod noop;
#[cfg(feature = "serde")]
mod parsed;

#[cfg(feature = "tokio")]
pub use crate::types::drive::Async;
pub use crate::types::drive::{Drive, Plain};
pub use checked::{Checked, NoConnector, OptionsFor, check_connector};
pub use connect::{Connecting, ConnectorFailure, connect};
pub use environment::{Environment, FromVariable};
pub use field::{Field, Time, count_field, time_field};
pub use hook::{call_hook, start_hook};
pub use lend::Derived;
pub use noop::NoopConnector;
#[cfg(feature = "serde")]
pub use {parsed::Parsed, serde};

use crate::Lend;
pub use crate::adapter;
pub use crate::config::{Options, PoolOption, Provenance, Value};
pub use crate::pool::builder::Assemble;
pub use crate::runtime::runner::AnyRunner;
pub use crate::{Builder, ConfigError, Lender, TimeLimit, Writable};

/// What a pool with the configuration `C` lends.
pub type Resource<C> = <<C as Config>::Connector as Lend>::Resource;

/// The error of the connector inside the configuration `C`.
pub type ConnectorError<C> = <<C as Config>::Connector as Lend>::Error;

/// A struct that derives `Pool`. The names keep clear of those that its own methods may have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a pool configuration",
    note = "name the struct that has `#[derive(Pool)]`"
)]
pub trait Config: Send + Sync + Sized + 'static {
    /// Whether the hooks are async or plain.
    type Flavor;

    /// The field marked `connector`, or else [`NoopConnector`].
    type Connector: Drive<Self::Flavor>;

    /// The user's `resource`, or `()` beside a connector.
    type OwnResource: Send + 'static;

    /// The struct's name.
    const CONFIG_NAME: &'static str;

    /// What the attributes say. A field's `default` stands in for the field.
    const POOL_OPTIONS: Options;

    /// What the attributes and the fields say.
    fn pool_options(&self) -> Options {
        Self::POOL_OPTIONS
    }

    /// The connector.
    fn pool_connector(&self) -> &Self::Connector;

    /// The connector, to configure.
    fn pool_connector_mut(&mut self) -> &mut Self::Connector;

    /// The user's `connect`, or else the connector's.
    fn connect_hook(&self) -> impl Connecting<Self> {
        async {
            let connector = self.pool_connector();
            (connector.drive_connect().await).map_err(|error| {
                let permanent = connector.is_permanent(&error) || Self::permanent_hook(&error);
                ConnectorFailure::of_connect(error, permanent)
            })
        }
    }

    /// The user's `permanent`, beside a connector.
    fn permanent_hook(_error: &ConnectorError<Self>) -> bool {
        false
    }

    /// Gives the builder the user's `setup`, `validate`, `reset` and `is_broken`.
    fn with_pool_hooks<P: Assemble<Connector = Self>>(builder: Builder<P>) -> Builder<P> {
        builder
    }
}

/// The builder of a derived pool.
pub fn builder<P: Assemble<Connector: Config>>(config: P::Connector, label: &str) -> Builder<P> {
    let options = config.pool_options();
    P::Connector::with_pool_hooks(Builder::with_options(config, options, label))
}

/// Has a `FromStr` type deserialize from a string, if the `serde` feature is on. The feature is
/// this crate's, so an adapter needs none of its own.
#[cfg(feature = "serde")]
#[doc(hidden)]
#[macro_export]
macro_rules! deserialize_from_str {
    ($type:ty, $expected:literal) => {
        impl<'de> $crate::derive::serde::Deserialize<'de> for $type {
            fn deserialize<D: $crate::derive::serde::Deserializer<'de>>(
                deserializer: D,
            ) -> ::core::result::Result<Self, D::Error> {
                deserializer.deserialize_str($crate::derive::Parsed::expecting($expected))
            }
        }
    };
}

#[cfg(not(feature = "serde"))]
#[doc(hidden)]
#[macro_export]
macro_rules! deserialize_from_str {
    ($type:ty, $expected:literal) => {};
}

deserialize_from_str!(
    TimeLimit,
    "a duration with its unit, such as \"30s\", or \"never\""
);
