//! What the pool lends.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, poll_fn};
use sqlx_core::acquire::Acquire;
use sqlx_core::describe::Describe;
use sqlx_core::executor::{Execute, Executor};
use sqlx_core::sql_str::SqlStr;
use sqlx_core::transaction::Transaction;
use sqlx_core::{Either, Result};
use sqlx_postgres::{PgConnection, PgQueryResult, PgRow, PgStatement, PgTypeInfo, Postgres};

use super::cancel::Backend;

/// sqlx's `PgConnection`, with what the pool needs to stop its statements.
///
/// It derefs to the `PgConnection`. A `&mut` reference to it is an `Executor` and an `Acquire`, so
/// `&mut *loan` works wherever sqlx takes a connection.
pub struct Connection {
    /// `None` while another thread reads what a borrower left unread, and after that has failed.
    pub(super) inner: Option<PgConnection>,
    pub(super) backend: Backend,
    /// Whether the latest statement was seen to end, so that no rows can still be on their way.
    pub(super) is_settled: bool,
    /// Whether its pool resets the session after each loan.
    pub(super) resets: bool,
}

const IS_PRESENT: &str = "a connection that lost its socket is closed, and never lent";

impl Connection {
    /// Gives the `PgConnection` itself. Call it on what a loan's `detach` returns.
    pub fn into_inner(self) -> PgConnection {
        self.inner.expect(IS_PRESENT)
    }

    /// The connection for a statement, and the flag to set when that has ended.
    fn start_statement(&mut self) -> (&mut PgConnection, &mut bool) {
        self.is_settled = false;
        (self.inner.as_mut().expect(IS_PRESENT), &mut self.is_settled)
    }
}

impl crate::Scoped for Connection {}

impl Deref for Connection {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.inner.as_ref().expect(IS_PRESENT)
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.start_statement().0
    }
}

impl AsMut<PgConnection> for Connection {
    fn as_mut(&mut self) -> &mut PgConnection {
        self.start_statement().0
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<'c> Executor<'c> for &'c mut Connection {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(
        self,
        query: E,
    ) -> BoxStream<'e, Result<Either<PgQueryResult, PgRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        let (inner, is_settled) = self.start_statement();
        let mut items = inner.fetch_many(query);
        Box::pin(poll_fn(move |context| {
            let item = items.as_mut().poll_next(context);
            *is_settled = matches!(item, Poll::Ready(None));
            item
        }))
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<PgRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        let (inner, is_settled) = self.start_statement();
        Box::pin(inner.fetch_optional(query).inspect(|_| *is_settled = true))
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        types: &'e [PgTypeInfo],
    ) -> BoxFuture<'e, Result<PgStatement>>
    where
        'c: 'e,
    {
        (**self).prepare_with(sql, types)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<Describe<Postgres>>>
    where
        'c: 'e,
    {
        (**self).describe(sql)
    }
}

impl<'c> Acquire<'c> for &'c mut Connection {
    type Database = Postgres;
    type Connection = &'c mut PgConnection;

    fn acquire(self) -> BoxFuture<'c, Result<&'c mut PgConnection>> {
        (**self).acquire()
    }

    fn begin(self) -> BoxFuture<'c, Result<Transaction<'c, Postgres>>> {
        Acquire::begin(&mut **self)
    }
}
