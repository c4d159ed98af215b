//! What the database adapters share.
//!
//! Each adapter re-exports the items that its users name, so only the author of a new adapter
//! needs this module.

mod driver_pool;
mod isolation;
mod password;
mod pool_option;
mod server_limits;

pub use driver_pool::{Connections, DriverPool};
pub(crate) use driver_pool::{HANDLE_ID, hide_handle};
pub use isolation::Isolation;
pub use password::{Password, Secret};
pub use pool_option::refuse_pool_option;
pub use server_limits::{OverBudget, ServerLimits};
