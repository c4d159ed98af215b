//! Any bb8 manager, as the connector of an async pool.

use bb8::ManageConnection;
use pool_core::{BoxError, Connector};

bridge! {
    /// The connector for a bb8 manager. A loan derefs to the manager's own connection.
    ///
    /// ```
    /// use pinjam::bb8::Bb8;
    /// use pinjam::prelude::*;
    ///
    /// #[derive(Pool)]
    /// #[pool(reset = none)]
    /// struct CacheConfig {
    ///     #[pool(connector)]
    ///     server: Bb8<redis::Client>,
    /// }
    ///
    /// let server = Bb8(redis::Client::open("redis://localhost")?);
    /// let cache = CachePool::new(CacheConfig { server })?;
    /// # Ok::<(), pinjam::BoxError>(())
    /// ```
    ///
    /// Without a word on `reset`, it does not compile:
    ///
    /// ```compile_fail,E0080
    /// # use pinjam::{bb8::Bb8, prelude::*};
    /// #[derive(Pool)]
    /// struct CacheConfig {
    ///     #[pool(connector)]
    ///     server: Bb8<redis::Client>,
    /// }
    /// ```
    Bb8, ManageConnection, reset_hook_waits: false
}

impl<M: ManageConnection> Connector for Bb8<M> {
    async fn connect(&self) -> Result<M::Connection, BoxError> {
        self.0.connect().await.map_err(describe)
    }

    async fn validate(&self, connection: &mut M::Connection) -> Result<(), BoxError> {
        self.0.is_valid(connection).await.map_err(describe)
    }
}

/// `Debug` is all that bb8 asks of an error.
fn describe(error: impl std::fmt::Debug) -> BoxError {
    format!("{error:?}").into()
}
