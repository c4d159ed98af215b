//! The two pool types. They differ only in where their connector's hooks run.

use crate::pool::builder::{Assemble, Tunable};
use crate::runtime::runner::AnyRunner;
use crate::{Builder, Lend, Lender};

macro_rules! pool_type {
    ($(#[$doc:meta])* $connector:path, $flavor:ty) => {
        $(#[$doc])*
        pub struct Pool<C: Lend>(Lender<C>);

        impl<C: $connector> Pool<C> {
            /// Starts a pool with the default limits. Building it does no I/O.
            pub fn builder(connector: C) -> Builder<Self> {
                Builder::new(connector)
            }
        }

        impl<C: $connector> Assemble for Pool<C> {
            type Connector = C;

            fn runner() -> AnyRunner<C> {
                <$flavor>::runner::<$flavor, C>()
            }

            fn assemble(lender: Lender<C>) -> Self {
                Self(lender)
            }
        }

        impl<C: $connector> Tunable for Pool<C> {}

        impl<C: Lend> std::ops::Deref for Pool<C> {
            type Target = Lender<C>;

            #[inline]
            fn deref(&self) -> &Lender<C> {
                &self.0
            }
        }

        impl<C: Lend> Clone for Pool<C> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<C: Lend> std::fmt::Debug for Pool<C> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

#[cfg(feature = "tokio")]
pool_type! {
    /// A pool whose [`Connector`](crate::Connector) is async. Its methods are those of [`Lender`].
    ///
    /// Hooks run on the caller's runtime if that is multi-threaded, and otherwise on a background
    /// runtime of the pool's own. Deadlines are kept by a plain thread, so they hold whatever a
    /// runtime does, and `tokio::time::pause` does not move them.
    ///
    /// ```
    /// # use pool_core::{self as pinjam, Lend, Returned};
    /// # struct Buffers;
    /// # impl Lend for Buffers {
    /// #     type Resource = Vec<u8>;
    /// #     type Error = pinjam::BoxError;
    /// #     fn on_return(&self, it: &mut Vec<u8>) -> Returned { it.clear(); Returned::Clean }
    /// # }
    /// impl pinjam::Connector for Buffers {
    ///     async fn connect(&self) -> Result<Vec<u8>, Self::Error> {
    ///         Ok(Vec::with_capacity(4096))
    ///     }
    /// }
    ///
    /// let pool = pinjam::Pool::builder(Buffers).build()?;
    /// # pinjam::block_on(async {
    /// pool.acquire().await?.extend(b"from a task");
    /// # Ok::<(), pinjam::Error>(()) })?;
    /// pool.pinjam()?.extend(b"from a thread");
    /// # Ok::<(), pinjam::BoxError>(())
    /// ```
    crate::Connector,
    crate::types::drive::Async
}

pub(crate) mod plain {
    use super::{AnyRunner, Assemble, Builder, Lend, Lender, Tunable};

    pool_type! {
        /// A pool whose [`Connector`](crate::blocking::Connector) is plain functions, which run on
        /// threads of the pool's own. It needs no runtime. Its methods are those of [`Lender`], so
        /// tasks can borrow from it too.
        ///
        /// ```
        /// # use pool_core as pinjam;
        /// use pinjam::{Lend, Returned, blocking};
        ///
        /// struct Buffers;
        ///
        /// impl Lend for Buffers {
        ///     type Resource = Vec<u8>;
        ///     type Error = std::io::Error;
        ///
        ///     fn on_return(&self, buffer: &mut Vec<u8>) -> Returned {
        ///         buffer.clear();
        ///         Returned::Clean
        ///     }
        /// }
        ///
        /// impl blocking::Connector for Buffers {
        ///     fn connect(&self) -> std::io::Result<Vec<u8>> {
        ///         Ok(Vec::with_capacity(4096))
        ///     }
        /// }
        ///
        /// let pool = blocking::Pool::builder(Buffers).build()?;
        /// pool.pinjam()?.extend(b"a secret");
        /// assert!(pool.pinjam()?.is_empty());
        /// # Ok::<(), pinjam::BoxError>(())
        /// ```
        crate::blocking::Connector,
        crate::types::drive::Plain
    }
}
