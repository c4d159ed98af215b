//! What the database adapters share.
//!
//! Each adapter re-exports the items that its users name, so only the author of a new adapter
//! needs this module.

mod is_pool;
mod password;
mod pool_option;
mod server_limits;
mod source;
mod unquote;

pub use crate::pool::scope::{Permit, Semaphore};
pub use crate::runtime::runner::WorkerPool;
pub use crate::runtime::{Timer, withdraw};
pub use crate::types::driver_pool::{Connections, DriverPool};
pub use crate::types::error::Chain;
pub use is_pool::IsPool;
pub use password::{Password, Secret};
pub use pool_option::refuse_pool_option;
pub use server_limits::{OverBudget, ServerLimits};
pub use source::{AnyLoan, AnyPool, Origin, Source};
pub use unquote::unquote;

/// [`acquire`](crate::Lender::acquire) on behalf of the user's call at `site`, for use inside a
/// future, where `#[track_caller]` no longer sees that call.
pub fn acquire_at<'a, C: crate::Lend>(
    pool: &'a crate::Lender<C>,
    site: &'static std::panic::Location<'static>,
) -> impl Future<Output = Result<crate::Loan<C>, crate::Error>> + Send + 'a {
    pool.acquire_at(site, pool.engine().acquire_timeout)
}
