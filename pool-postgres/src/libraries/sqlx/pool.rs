//! A pool, in the forms in which sqlx takes one.

use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::time::Instant;
use std::{fmt, io};

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use pool_core::adapter::{AnyPool, acquire_at};
use pool_core::{ErrorKind, Lend, Lender, Loan};
use sqlx_core::acquire::Acquire;
use sqlx_core::describe::Describe;
use sqlx_core::executor::{Execute, Executor as SqlxExecutor};
use sqlx_core::ext::async_stream::TryAsyncStream;
use sqlx_core::sql_str::SqlStr;
use sqlx_core::transaction::{Transaction as SqlxTransaction, TransactionManager};
use sqlx_core::{Either, Error, Result};
use sqlx_postgres::{
    PgConnection, PgQueryResult, PgRow, PgStatement, PgTransactionManager, PgTypeInfo, Postgres,
};

use super::Connection;
use super::query::LoneQuery;

/// Adds sqlx's calls to a pool of sqlx connections, and to its scopes. It is in the prelude.
pub trait PoolExt<C: Lend<Resource = Connection>> {
    /// The pool as a sqlx `Executor`, which borrows a connection for each query.
    fn executor(&self) -> Executor<'_, C>;

    /// Borrows a connection and begins a transaction on it.
    ///
    /// # Errors
    ///
    /// Those of [`Executor::acquire`], or the server's.
    #[track_caller]
    fn begin(&self) -> impl Future<Output = Result<Transaction<C>>> + Send {
        self.executor().begin()
    }
}

impl<C: Lend<Resource = Connection>> PoolExt<C> for Lender<C> {
    #[track_caller]
    fn executor(&self) -> Executor<'_, C> {
        Executor {
            pool: self,
            site: Location::caller(),
        }
    }
}

/// A pool as a sqlx `Executor` and `Acquire`. Each query borrows a connection, runs, and returns it.
///
/// A pool's error arrives as `PoolTimedOut`, as `PoolClosed`, or else as an `Io` error that holds the
/// [`pinjam::Error`](pool_core::Error). A statement that outlasts a scope's `timeout` fails with an
/// `Io` error of the kind `TimedOut`. One that only changes the session, such as a `SET`, fails with
/// `InvalidArgument`, because the reset would undo it at once.
pub struct Executor<'p, C: Lend> {
    pool: &'p Lender<C>,
    site: &'static Location<'static>,
}

impl<C: Lend<Resource = Connection>> Executor<'_, C> {
    /// Borrows a connection, like the pool's own `acquire` but with sqlx's error type.
    ///
    /// # Errors
    ///
    /// The pool's, in the forms that [`Executor`] describes.
    pub async fn acquire(self) -> Result<Pooled<C>> {
        match acquire_at(self.pool, self.site).await {
            Ok(loan) => Ok(Pooled(loan)),
            Err(error) => Err(match error.kind() {
                ErrorKind::TimedOut => Error::PoolTimedOut,
                ErrorKind::Closed => Error::PoolClosed,
                _ => Error::Io(io::Error::other(error)),
            }),
        }
    }

    /// Borrows a connection and begins a transaction on it.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire), or the server's.
    pub async fn begin(self) -> Result<Transaction<C>> {
        let mut connection = self.acquire().await?;
        PgTransactionManager::begin(&mut connection, None).await?;
        Ok(Transaction(connection))
    }

    /// Borrows a connection for `call`, and fits both into the scope's timeout.
    async fn run<T, F>(self, call: impl FnOnce(Pooled<C>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let Some(limit) = AnyPool::timeout(self.pool) else {
            return call(self.acquire().await?).await;
        };
        let started = Instant::now();
        let call = call(self.acquire().await?);
        let time_left = limit.saturating_sub(started.elapsed());
        let late = || {
            let text =
                format!("the statement did not finish within its scope's timeout of {limit:?}");
            Err(io::Error::new(io::ErrorKind::TimedOut, text).into())
        };
        (AnyPool::timer(self.pool).timeout(time_left, call).await?).unwrap_or_else(late)
    }
}

impl<'p, C: Lend<Resource = Connection>> SqlxExecutor<'p> for Executor<'p, C> {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(
        self,
        query: E,
    ) -> BoxStream<'e, Result<Either<PgQueryResult, PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        Box::pin(TryAsyncStream::new(move |stream| {
            self.run(move |mut connection| async move {
                let query = LoneQuery::new(query, &connection.0)?;
                let mut items = (&mut *connection.0).fetch_many(query);
                while let Some(item) = items.try_next().await? {
                    stream.r#yield(item).await;
                }
                Ok(())
            })
        }))
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        Box::pin(self.run(move |mut it| async move {
            let query = LoneQuery::new(query, &it.0)?;
            (&mut *it.0).fetch_optional(query).await
        }))
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        types: &'e [PgTypeInfo],
    ) -> BoxFuture<'e, Result<PgStatement>>
    where
        'p: 'e,
    {
        Box::pin(self.run(move |mut it| async move { it.prepare_with(sql, types).await }))
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<Describe<Postgres>>>
    where
        'p: 'e,
    {
        Box::pin(self.run(move |mut it| async move { it.describe(sql).await }))
    }
}

impl<'p, C: Lend<Resource = Connection>> Acquire<'p> for Executor<'p, C> {
    type Database = Postgres;
    type Connection = Pooled<C>;

    fn acquire(self) -> BoxFuture<'p, Result<Pooled<C>>> {
        Box::pin(Executor::acquire(self))
    }

    /// Always fails, because sqlx's `Transaction` can own a connection only from sqlx's own pool.
    fn begin(self) -> BoxFuture<'p, Result<SqlxTransaction<'p, Postgres>>> {
        let text = "`Acquire::begin` cannot take its connection from a pinjam pool; call \
                    `db.begin()`, or pass `&mut *db.acquire().await?` in place of `db.executor()`";
        Box::pin(std::future::ready(Err(Error::InvalidArgument(text.into()))))
    }
}

impl<C: Lend> Clone for Executor<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C: Lend> Copy for Executor<'_, C> {}

impl<C: Lend> fmt::Debug for Executor<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.fmt(f)
    }
}

/// A loan that derefs straight to its `PgConnection`, as sqlx's `Acquire` requires.
pub struct Pooled<C: Lend>(Loan<C>);

/// A transaction that owns its loan. Pass `&mut *tx` to a query. Dropping it rolls it back.
#[must_use = "a transaction is rolled back when it is dropped"]
pub struct Transaction<C: Lend<Resource = Connection>>(Pooled<C>);

impl<C: Lend<Resource = Connection>> Transaction<C> {
    /// Commits, and returns the connection to its pool.
    ///
    /// # Errors
    ///
    /// The server's or the connection's.
    pub async fn commit(mut self) -> Result<()> {
        PgTransactionManager::commit(&mut self).await?;
        self.0.0.is_settled = true;
        Ok(())
    }

    /// Rolls back, and returns the connection to its pool.
    ///
    /// # Errors
    ///
    /// The server's or the connection's.
    pub async fn rollback(mut self) -> Result<()> {
        PgTransactionManager::rollback(&mut self).await
    }
}

impl<C: Lend<Resource = Connection>> Drop for Transaction<C> {
    fn drop(&mut self) {
        if PgTransactionManager::get_transaction_depth(self) > 0 {
            PgTransactionManager::start_rollback(self);
        }
    }
}

macro_rules! acts_as_connection {
    ($($type:ident),*) => {$(
        impl<C: Lend<Resource = Connection>> Deref for $type<C> {
            type Target = PgConnection;

            fn deref(&self) -> &PgConnection {
                &self.0
            }
        }

        impl<C: Lend<Resource = Connection>> DerefMut for $type<C> {
            fn deref_mut(&mut self) -> &mut PgConnection {
                &mut self.0
            }
        }

        impl<'c, C: Lend<Resource = Connection>> Acquire<'c> for &'c mut $type<C> {
            type Database = Postgres;
            type Connection = &'c mut PgConnection;

            fn acquire(self) -> BoxFuture<'c, Result<&'c mut PgConnection>> {
                Acquire::acquire(&mut **self)
            }

            fn begin(self) -> BoxFuture<'c, Result<SqlxTransaction<'c, Postgres>>> {
                Acquire::begin(&mut **self)
            }
        }

        impl<C: Lend<Resource = Connection>> fmt::Debug for $type<C> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($type)).field(&self.0).finish()
            }
        }
    )*};
}

acts_as_connection!(Pooled, Transaction);
