//! Reports a `connector` field of the wrong type once, without hiding the struct's other errors.
//!
//! The macro names the field's type `T` as `Checked<T, { check_connector::<T>() }>`. If the constant does not
//! compile, the type has an error in it, and the compiler reports nothing for each use of the pool.

use std::marker::PhantomData;

use super::Options;
use crate::Lend;

/// `T`, unless `PROOF` has an error.
pub type Checked<T, const PROOF: usize> = <[(); PROOF] as Pass<T>>::Type;

pub trait Pass<T> {
    type Type;
}

impl<T, const PROOF: usize> Pass<T> for [(); PROOF] {
    type Type = T;
}

/// Compiles only for a connector.
pub const fn check_connector<T: IsConnector>() -> usize {
    0
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot open connections",
    label = "use a connector, such as `Postgres` or `Sqlite`, which parses from a URL",
    note = "for a resource of your own, remove `connector`, and give `resource` and `connect`"
)]
pub trait IsConnector {}

#[diagnostic::do_not_recommend]
impl<T: Lend> IsConnector for T {}

/// The initial options for a `connector` field of type `T`, even if `T` is not a connector.
pub struct OptionsFor<T>(PhantomData<T>);

impl<T: Lend> OptionsFor<T> {
    /// No options set, with the constants of the connector `T`.
    pub const NONE: Options = Options::NONE.for_connector::<T>();
}

/// Supplies [`OptionsFor::NONE`] for a type that is not a connector.
pub trait NoConnector {
    /// Nothing written.
    const NONE: Options = Options::NONE;
}

impl<T> NoConnector for OptionsFor<T> {}
