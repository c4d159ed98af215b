//! Statements on a pool, a loan or a transaction, for threads.

use std::ops::Deref;

use rusqlite::{Params, Row};

use crate::writers::Intent;
use crate::{Error, Query, Session};

/// The calls of [`Query`], run on this thread. They need no runtime, and can borrow their
/// parameters. Their errors are the same.
#[derive(Clone, Copy, Debug)]
#[must_use = "this does nothing by itself, and a transaction rolls back when it is dropped"]
pub struct Blocking<Q>(pub(crate) Q);

#[allow(clippy::missing_errors_doc, reason = "the type's page has them")]
impl<Q: Deref<Target: Query>> Blocking<Q> {
    /// Runs a closure on one connection.
    ///
    /// # Panics
    ///
    /// If the closure calls the loan or transaction that runs it, which could never answer.
    #[track_caller]
    pub fn run<T>(&self, work: impl FnOnce(&mut Session) -> Result<T, Error>) -> Result<T, Error> {
        self.0.target().run_blocking(Intent::Read, work)
    }

    /// Runs one statement, and gives the number of rows that it changed.
    #[track_caller]
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<u64, Error> {
        (self.0.target()).run_blocking(Intent::Write, |it| it.execute(sql, params))
    }

    /// Runs one statement, and gives what `map` makes of each row.
    #[track_caller]
    pub fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        self.run(|it| it.query(sql, params, map))
    }

    /// Runs one statement that must give exactly one row.
    #[track_caller]
    pub fn query_one<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        self.run(|it| it.query_one(sql, params, map))
    }

    /// Runs one statement that must give one row or none.
    #[track_caller]
    pub fn query_opt<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        self.run(|it| it.query_opt(sql, params, map))
    }

    /// Runs statements that are separated by semicolons, up to the first that fails.
    #[track_caller]
    pub fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        (self.0.target()).run_blocking(Intent::Write, |it| it.batch_execute(sql))
    }
}
