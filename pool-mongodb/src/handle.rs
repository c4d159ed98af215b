//! What a loan derefs to.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use mongodb::error::Result;
use mongodb::{Client, Collection};

use crate::ServerConnections;
use crate::client::SharedClient;

/// A permit to use the pool's [`Client`], to which it derefs.
///
/// There are as many handles as connections. If every borrower runs one command at a time, and none
/// after its loan has ended, no command has to wait inside the driver for another to finish.
pub struct Handle(pub(crate) Arc<SharedClient>);

impl Handle {
    /// A collection of the connector's database. It borrows the loan, so that the compiler refuses
    /// a command that would run after the loan has ended.
    ///
    /// ```compile_fail,E0716
    /// # use pool_mongodb::{MongoDb, bson::{Document, doc}};
    /// # async fn count(pool: pool_core::Pool<MongoDb>) -> Result<(), pool_core::BoxError> {
    /// let users = pool.acquire().await?.collection::<Document>("users"); // the loan ends here
    /// users.count_documents(doc! {}).await?;
    /// # Ok(()) }
    /// ```
    pub fn collection<'a, T: Send + Sync>(
        &'a self,
        name: &str,
    ) -> impl Deref<Target = Collection<T>> + Send + Sync + use<'a, T> {
        Box::new(self.0.database.collection(name))
    }

    /// Runs the driver's futures on this thread, which needs no runtime of its own.
    ///
    /// # Panics
    ///
    /// Inside async code, where `.await` does the same.
    pub fn block_on<F: IntoFuture>(&self, work: F) -> F::Output {
        self.0.runtime.block_on(work.into_future())
    }

    /// Asks the server how many connections it has, and how many more it would take.
    ///
    /// # Errors
    ///
    /// The driver's, as when the user lacks the privilege `serverStatus`, which the role
    /// `clusterMonitor` has.
    pub async fn server_connections(&self) -> Result<ServerConnections> {
        self.0.report().await
    }
}

impl Deref for Handle {
    type Target = Client;

    #[inline]
    fn deref(&self) -> &Client {
        &self.0.client
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
