//! Any r2d2 manager, as the connector of a blocking pool.

use pool_core::adapter::Chain;
use pool_core::{BoxError, blocking};
use r2d2::ManageConnection;

bridge! {
    /// The connector for an r2d2 manager. A loan derefs to the manager's own connection.
    ///
    /// The pool's `reset` hook runs on one of the pool's threads, so it may talk to the server.
    ///
    /// ```
    /// use pinjam::prelude::*;
    /// use pinjam::r2d2::R2d2;
    ///
    /// #[derive(Pool)]
    /// #[pool(blocking, reset = none)]
    /// struct CacheConfig {
    ///     #[pool(connector)]
    ///     server: R2d2<redis::Client>,
    /// }
    ///
    /// let server = R2d2(redis::Client::open("redis://localhost")?);
    /// let cache = CachePool::new(CacheConfig { server })?;
    /// # Ok::<(), pinjam::BoxError>(())
    /// ```
    R2d2, ManageConnection, reset_hook_waits: true
}

impl<M: ManageConnection> blocking::Connector for R2d2<M> {
    fn connect(&self) -> Result<M::Connection, BoxError> {
        self.0.connect().map_err(describe)
    }

    fn validate(&self, connection: &mut M::Connection) -> Result<(), BoxError> {
        self.0.is_valid(connection).map_err(describe)
    }
}

fn describe(error: impl std::error::Error + 'static) -> BoxError {
    Chain(&error).to_string().into()
}
