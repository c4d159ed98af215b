//! What the database adapters share.
//!
//! Each adapter re-exports the items that its users name, so only the author of a new adapter
//! needs this module.

mod isolation;
mod password;
mod pool_option;
mod server_limits;

pub use isolation::Isolation;
pub use password::{Password, Secret};
pub use pool_option::refuse_pool_option;
pub use server_limits::{OverBudget, ServerLimits};
