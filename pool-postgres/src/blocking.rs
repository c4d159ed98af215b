//! The blocking forms of PostgreSQL's statements.

use bytes::Bytes;
use pool_core::adapter::{IsPool, ServerLimits};
use pool_core::{Lend, block_on};
use tokio_postgres::Row;

use crate::{
    Blocking, Connection, CopyIn, CopyOut, Error, Params, PostgresPool, Query, Rows, Transaction,
};

impl<Q: Query> Blocking<Q> {
    /// See [`Query::query`].
    #[track_caller]
    pub fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, Error> {
        block_on(self.0.query(sql, params))
    }

    /// See [`Query::query_one`].
    #[track_caller]
    pub fn query_one(&self, sql: &str, params: &Params<'_>) -> Result<Row, Error> {
        block_on(self.0.query_one(sql, params))
    }

    /// See [`Query::query_opt`].
    #[track_caller]
    pub fn query_opt(&self, sql: &str, params: &Params<'_>) -> Result<Option<Row>, Error> {
        block_on(self.0.query_opt(sql, params))
    }

    /// See [`Query::execute`].
    #[track_caller]
    pub fn execute(&self, sql: &str, params: &Params<'_>) -> Result<u64, Error> {
        block_on(self.0.execute(sql, params))
    }

    /// See [`Query::batch_execute`].
    #[track_caller]
    pub fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        block_on(self.0.batch_execute(sql))
    }

    /// See [`Query::server_limits`].
    #[track_caller]
    pub fn server_limits(&self) -> Result<ServerLimits, Error> {
        block_on(self.0.server_limits())
    }
}

impl<'a, Q: Query + ?Sized> Blocking<&'a Q> {
    /// See [`Query::query_stream`].
    #[track_caller]
    pub fn query_stream(self, sql: &str, params: &Params<'_>) -> Result<Blocking<Rows<'a>>, Error> {
        block_on(self.0.query_stream(sql, params)).map(Blocking)
    }

    /// See [`Query::copy_in`].
    #[track_caller]
    pub fn copy_in(self, sql: &str) -> Result<Blocking<CopyIn<'a>>, Error> {
        block_on(self.0.copy_in(sql)).map(Blocking)
    }

    /// See [`Query::copy_out`].
    #[track_caller]
    pub fn copy_out(self, sql: &str) -> Result<Blocking<CopyOut<'a>>, Error> {
        block_on(self.0.copy_out(sql)).map(Blocking)
    }
}

impl<P: IsPool<Lends: Lend<Resource = Connection>>> Blocking<&P> {
    /// See [`PostgresPool::query_stream_owned`].
    #[track_caller]
    pub fn query_stream_owned(
        self,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<Blocking<Rows<'static>>, Error> {
        block_on(self.0.lender().query_stream_owned(sql, params)).map(Blocking)
    }

    /// See [`PostgresPool::copy_out_owned`].
    #[track_caller]
    pub fn copy_out_owned(self, sql: &str) -> Result<Blocking<CopyOut<'static>>, Error> {
        block_on(self.0.lender().copy_out_owned(sql)).map(Blocking)
    }

    /// See [`PostgresPool::copy_in_owned`].
    #[track_caller]
    pub fn copy_in_owned(self, sql: &str) -> Result<Blocking<CopyIn<'static>>, Error> {
        block_on(self.0.lender().copy_in_owned(sql)).map(Blocking)
    }
}

impl Blocking<Transaction<'_>> {
    /// See [`Query::query_stream`].
    pub fn query_stream(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<Blocking<Rows<'_>>, Error> {
        self.0.blocking().query_stream(sql, params)
    }

    /// See [`Query::copy_in`].
    pub fn copy_in(&self, sql: &str) -> Result<Blocking<CopyIn<'_>>, Error> {
        self.0.blocking().copy_in(sql)
    }

    /// See [`Query::copy_out`].
    pub fn copy_out(&self, sql: &str) -> Result<Blocking<CopyOut<'_>>, Error> {
        self.0.blocking().copy_out(sql)
    }
}

impl Blocking<CopyIn<'_>> {
    /// See [`CopyIn::send`].
    pub fn send(&mut self, data: impl Into<Bytes>) -> Result<(), Error> {
        block_on(self.0.send(data))
    }

    /// See [`CopyIn::finish`].
    pub fn finish(self) -> Result<u64, Error> {
        block_on(self.0.finish())
    }
}
