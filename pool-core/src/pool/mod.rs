//! What a user holds: pools, builders, scopes and loans. Each call is passed on to the engine.

mod acquire;
pub(crate) mod builder;
pub(crate) mod lender;
pub(crate) mod loan;
pub(crate) mod pool_types;
pub(crate) mod scope;
pub(crate) mod writable;
